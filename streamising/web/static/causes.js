// The panel beside the timeline: the causes of a flip or a flood, or else what is worth selecting.

import { createAction, createTextButton, html, renderParagraph, renderPanelHeading } from "./dom.js";
import { formatCount, formatDelay, formatPercentage, formatRounded } from "./formatting.js";
import { formatRunTime } from "./incidents.js";
import { renderPaged } from "./paging.js";
import { MAX_SURPRISING_FLIPS } from "./tuning.js";

const LINK_LABELS = {
  confirmed: ["muted", "by a confirmed link"],
  likely: ["warning", "by an unconfirmed link"],
  unseen: ["warning", "by no known link: only rarity and timing suggest it"],
  same_site: ["muted", "as the end of a brief state"],
};

export function renderCauses(incidents, view, { chain, flood }, pageCounts) {
  const describeFlip = (flip) => (flip < 0
    ? "a flip before this timeline"
    : `${incidents.getSiteName(flip)} ${view.signed ? `turned ${incidents.isOn(flip) ? "on" : "off"}` : "flipped"}`);
  const formatFlipTime = (flip) => formatRunTime(incidents, incidents.getRun(flip), incidents.getTime(flip), view.formatTime);
  const renderFlip = (flip) => (flip < 0 ? describeFlip(flip) : createTextButton(createAction("zoomToFlip", { flip }),
    html("strong", {}, describeFlip(flip)), html("span", { class: "muted" }, ` at ${formatFlipTime(flip)}`)));
  const context = { incidents, view, describeFlip, formatFlipTime, renderFlip, pageCounts };
  if (flood) return renderFlood(context, flood);
  return chain ? renderChain(context, chain) : [renderPrediction(context), renderFloodList(context), renderSurprises(context)];
}

function renderPrediction({ incidents: { prediction, siteNames }, view }) {
  return prediction && html("div", { id: "prediction" },
    html("h2", {}, "Likely to flip next"),
    renderParagraph(`The probability of a flip within ${formatDelay(prediction.horizon)} of the timeline's end.`, "muted"),
    html("ul", {}, prediction.sites.map(([site, probability, turnsOn]) => html("li", { class: "toolbar" },
      createTextButton(createAction("select", [siteNames[site]]), siteNames[site], view.signed && ` turns ${turnsOn ? "on" : "off"}`),
      html("span", {}, formatPercentage(probability))))),
    !prediction.sites.length && renderParagraph("No site is likely to flip."));
}

function renderFloodList({ incidents: { floods, hasMoreFloods }, describeFlip, formatFlipTime, pageCounts }) {
  const renderItem = ({ alarms, rootCauses, consequenceCount }) => html("li", {},
    createTextButton(createAction("zoomToFlip", { flip: alarms[0], isFlood: true }),
      html("strong", {}, formatCount(alarms.length, "alarm")), ` from ${formatFlipTime(alarms[0])}.`,
      consequenceCount > 0 && ` Likely root: ${describeFlip(rootCauses[0][0])}.`));
  return floods.length > 0 && html("div", { id: "floods" }, html("h2", {}, hasMoreFloods ? `The latest ${floods.length} floods` : "Floods"),
    renderPaged("floods", floods, pageCounts, (items) => html("ul", {}, items.map(renderItem))));
}

function renderSurprises({ incidents, renderFlip }) {
  const flipsBySite = Map.groupBy(incidents.explanations, ({ flip }) => incidents.getSiteName(flip));
  return html("div", { id: "surprises" },
    html("h2", {}, "Most surprising flips"),
    renderParagraph("At most one for each site. Select one to see its causes.", "muted"),
    html("ul", {}, [...flipsBySite.values()].slice(0, MAX_SURPRISING_FLIPS).map(([{ flip }]) => html("li", {}, renderFlip(flip)))));
}

function renderRootCauses({ renderFlip }, rootCauses, meaning) {
  return [
    html("h3", {}, "Root causes"),
    renderParagraph(`${meaning} This is a ranking, not a test.`, "muted"),
    html("ul", { id: "root-causes" }, rootCauses.map(([flip, probability]) =>
      html("li", { class: "toolbar" }, renderFlip(flip), html("span", {}, formatPercentage(probability))))),
  ];
}

function renderChain(context, { steps, rootCauses, isTruncated, surprise }) {
  const { incidents, describeFlip, formatFlipTime, renderFlip } = context;
  const { flip } = steps.at(-1);
  const renderStep = (step, index) => {
    if (!index) return html("li", {}, renderFlip(step.flip));
    const [className, label] = LINK_LABELS[step.link];
    const delay = (incidents.getTime(step.flip) - incidents.getTime(steps[index - 1].flip)) * incidents.getRun(flip).secondsPerUnit;
    const fractionText = step.percentage ? `, which accounts for ${formatPercentage(step.percentage / 100)} of the rate of this flip` : "";
    return html("li", {}, renderParagraph(`↓ ${formatDelay(delay)} later, ${label}${fractionText}`, className), renderFlip(step.flip));
  };
  return [
    renderPanelHeading(describeFlip(flip), createAction("selectFlip")),
    renderParagraph([`At ${formatFlipTime(flip)}.`, surprise !== undefined && ` Its surprise is ${formatRounded(surprise)} bits, where 0 means fully expected.`]),
    renderNavigation(incidents, flip),
    html("h3", {}, "Likeliest chain of causes"),
    isTruncated && renderParagraph("The chain has earlier steps, which are not shown.", "muted"),
    steps.length > 1 && html("ul", { id: "chain" }, steps.map(renderStep)),
    steps.length === 1 && !isTruncated &&
      renderParagraph(rootCauses ? "It most likely has no reported cause." : "No earlier flip accounts for most of its rate."),
    rootCauses && renderRootCauses(context, rootCauses, "The probability that the chain starts at each site."),
  ];
}

function renderNavigation(incidents, flip) {
  const flips = incidents.getSiteEvents(incidents.getSiteName(flip)).flatMap((event) => event.flip ?? []);
  const renderButton = (label, action, isEnabled = true) => html("button", { class: "button", ...action, disabled: isEnabled ? null : "" }, label);
  const renderStepButton = (label, target) => renderButton(label, createAction("selectFlip", target), target !== undefined);
  return html("p", { class: "buttons" },
    renderStepButton("Previous flip", flips[flips.indexOf(flip) - 1]), renderStepButton("Next flip", flips[flips.indexOf(flip) + 1]),
    renderButton("Zoom to chain", createAction("zoomToFlip", { flip })));
}

function renderFlood(context, { alarms, rootCauses, consequenceCount }) {
  const { describeFlip, formatFlipTime, renderFlip, pageCounts } = context;
  const rootText = consequenceCount
    ? `Likely root: ${describeFlip(rootCauses[0][0])}, which more likely than not led to ${formatCount(consequenceCount, "alarm")}.`
    : "No flip is likely to have caused others.";
  return [
    renderPanelHeading(`A flood of ${formatCount(alarms.length, "alarm")}`, createAction("selectFlip")),
    renderParagraph(`From ${formatFlipTime(alarms[0])}.`),
    renderParagraph(rootCauses ? rootText : "The page does not explain this flood. The command streamising explain does.", "lead"),
    rootCauses && renderRootCauses(context, rootCauses, "The expected fraction of the alarms that each led to."),
    html("h3", {}, "The first raise of each site"),
    renderPaged("alarms", alarms, pageCounts, (items) => html("ul", {}, items.map((flip) => html("li", {}, renderFlip(flip))))),
  ];
}
