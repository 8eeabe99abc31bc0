// The four summary tiles at the top of the page. Each has a CSS class, a headline and an explanation.

import { html } from "./dom.js";
import { classifyStrength, formatAlpha, formatCount, formatInteger } from "./formatting.js";
import { summarizeHealth } from "./health.js";

// Keyed by the strength of the strongest link that could be missing.
const COMPLETENESS = {
  weak: ["", "Nearly complete", "Only weak"],
  moderate: ["", "Fairly complete", "Moderate"],
  strong: ["warning", "Needs more data", "Even strong"],
};

const renderTile = (targetId, title, [className, headline, explanation]) => html("a", { class: "tile", href: `#${targetId}` },
  html("span", { class: "muted" }, title),
  html("strong", { class: className }, headline),
  html("span", { title: explanation }, explanation));

function summarizeLinks({ kind, sites, confirmedCount, likelyCount }) {
  const likelyText = likelyCount ? `, and ${formatInteger(likelyCount)} more likely but unconfirmed` : "";
  const headline = formatCount(confirmedCount, kind === "diff" ? "changed link" : "confirmed link");
  return ["", headline, `among ${formatCount(sites.length, "site")}${likelyText}`];
}

function summarizeCompleteness(view) {
  if (view.isMostlyDirected) {
    return ["", "Not estimated", `Rare or weak arrows may be missing. Risk of any false positive: ${formatAlpha(view)}.`];
  }
  const noun = view.kind === "diff" ? "changes" : "links";
  const [className, headline, strength] = COMPLETENESS[classifyStrength(view.hiding ?? Infinity)];
  const undersampledText = view.undersampledCount ? `, and any at ${formatCount(view.undersampledCount, "undersampled site")}` : "";
  const missingText = `${strength} ${noun} may be missing${className ? "" : undersampledText}.`;
  return [className, headline, view.confirmedCount ? `${missingText} Risk of any false positive: ${formatAlpha(view)}.` : missingText];
}

function summarizeEvents({ kind, events }) {
  if (!events.length) return ["", "None detected", kind === "diff" ? "No site's field changed." : "No change and no sensor fault."];
  const countEvents = (eventKind) => events.filter((event) => event.kind === eventKind).length;
  const counts = [[countEvents("changed"), "change"], [countEvents("anomaly"), "fault"]].filter(([count]) => count);
  const headline = counts.map(([count, noun]) => formatCount(count, noun)).join(", ") || "Faults ended";
  return ["warning", headline, `${kind === "diff" ? "" : "Latest: "}${events.at(-1).sentence}`];
}

export function renderSummary(view, status) {
  return [
    renderTile("links", "Links", summarizeLinks(view)),
    renderTile("health", "Completeness", summarizeCompleteness(view)),
    renderTile("timeline", view.kind === "diff" ? "Site changes" : "Changes and anomalies", summarizeEvents(view)),
    renderTile("health", "Data health", summarizeHealth(view, status)),
  ];
}
