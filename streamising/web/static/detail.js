// The detail panel: the selected link or site, or the strongest links if nothing is selected.

import { renderChangeChart } from "./charts.js";
import { createAction, createTextButton, html, renderPanelHeading, renderParagraph } from "./dom.js";
import { renderHistograms, renderHistory } from "./evidence.js";
import {
  classifyStrength, describeLink, describeOdds, formatAlpha, formatCount, formatInteger,
  formatEstimate, formatInterval, formatPair, formatValue, isArrow, isTrigger, sortByStrength,
} from "./formatting.js";
import { renderSwatch } from "./legend.js";
import { renderNeighbourLists } from "./neighbours.js";

const OVERVIEW_LINK_COUNT = 7;
const CYCLE_MESSAGES = {
  agree: "The cycle statistics agree with this estimate.",
  disagree: "The cycle statistics disagree with this estimate, so treat it as approximate.",
};

const renderHeading = (text) => renderPanelHeading(text, createAction("select"));

const renderLinkList = (links) => html("ul", {}, links.map((link) => html("li", {},
  createTextButton(createAction("select", link.names), renderSwatch(link), describeLink(link), " ",
    html("span", { class: "muted" }, `(${classifyStrength(link.size)}${link.confirmed ? "" : ", unconfirmed"})`)))));

export function renderDetail(scene, evidence) {
  const { view, selection } = scene;
  if (!selection) return renderOverview(scene);
  if (selection.sites.length === 1) return renderSiteDetail(scene, selection.sites[0]);
  if (selection.link) return renderLinkDetail(view, selection.link, evidence);
  return [
    renderHeading(selection.names.join(" – ")),
    renderParagraph("The current graph has no link between these sites.", "lead"),
    renderEvents(view, selection.sites),
    evidence && renderHistory(view, selection.sites, null, evidence),
  ];
}

function renderOverview({ view, matchingLinks }) {
  const isDiff = view.kind === "diff";
  const linkMeaning = isDiff ? "a direct link that changed" : "a direct link, which no other site explains";
  return [
    html("h2", {}, isDiff ? "Largest changes" : "Strongest links"),
    renderParagraph(`A site is one on/off signal. A line is ${linkMeaning}. Click either for details.`, "muted"),
    renderLinkList(sortByStrength(matchingLinks).slice(0, OVERVIEW_LINK_COUNT)),
  ];
}

function renderLinkDetail(view, link, evidence) {
  const estimateText = link.estimate !== null && `${formatValue(link, link.estimate)} (interval ${formatInterval(link)})`;
  if (view.kind === "diff") {
    return [
      renderHeading(formatPair(link)),
      renderParagraph(describeLink(link), "lead"),
      renderParagraph(`Confirmed. The change is ${estimateText}, which is ${formatInteger(link.evidence)} times its standard error.`),
      renderChangeChart(link),
    ];
  }
  const effects = link.arrows.flatMap((arrow) => arrow.effects.map((text) => [text, arrow.confirmed])).slice(isArrow(link) ? 1 : 0);
  const valueText = isTrigger(link) ? "" : `: ${formatEstimate(link)} (interval ${formatInterval(link)})`;
  return [
    renderHeading(formatPair(link)),
    link.isBroken && renderParagraph("✕ This link has broken, wholly or for one trigger. Its changes are listed below.", "error"),
    renderParagraph([describeLink(link), " ", link.unit === "coupling" && link.sign !== 0 && describeOdds(link)], "lead"),
    renderParagraph([
      html("strong", {}, link.confirmed ? "Confirmed" : "Likely"),
      estimateText ? `, and ${classifyStrength(link.size)}${valueText}.` : ".",
      !link.confirmed && " This link is not confirmed, and may disappear with more data.",
    ]),
    renderParagraph(CYCLE_MESSAGES[link.cycles]),
    renderEvents(view, [link.a, link.b]),
    effects.length > 0 && [
      html("h3", {}, isArrow(link) ? "Other effects" : "Directed effects"),
      effects.map(([text, isConfirmed]) => renderParagraph(`${text}${isConfirmed ? "" : " (unconfirmed)"}.`)),
    ],
    evidence && [renderHistograms(view, link, evidence), renderHistory(view, [link.a, link.b], link, evidence)],
    renderParagraph(`The probability that any confirmed link is false is limited to ${formatAlpha(view)}.`, "muted"),
  ];
}

function renderSiteDetail(scene, siteIndex) {
  const { view } = scene;
  const site = view.sites[siteIndex];
  const isIncident = ({ a, b }) => a === siteIndex || b === siteIndex;
  const links = scene.links.filter(isIncident);
  const hiddenCount = view.links.filter(isIncident).length - links.length;
  const noun = view.kind === "diff" ? "changed link" : "link";
  return [
    renderHeading(site.name),
    site.anomaly && renderParagraph(`▲ Its sensor appears to be ${site.anomaly}.`, "error"),
    renderParagraph([
      `It has ${formatCount(links.length, noun)}${hiddenCount ? `, and ${formatCount(hiddenCount, "hidden likely link")}` : ""}.`,
      site.flipCount !== undefined && ` Its estimates are based on ${formatCount(site.flipCount, "flip")}.`,
      site.state && ` Its last state is ${site.state}.`,
    ]),
    view.kind === "diff" ? renderLinkList(sortByStrength(links)) : renderNeighbourLists(scene, siteIndex),
    renderEvents(view, [siteIndex]),
  ];
}

function renderEvents(view, siteIndices) {
  const events = view.events.filter((event) => siteIndices.every((index) => event.sites.includes(index)));
  return events.length > 0 && [
    html("h3", {}, "Changes and anomalies"),
    events.slice(-5).reverse().map((event) => renderParagraph(event.sentence)),
  ];
}
