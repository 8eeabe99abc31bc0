// The list of changes and anomalies, newest first.

import { renderEventChart } from "./charts.js";
import { createAction, createTextButton, html } from "./dom.js";
import { formatInteger } from "./formatting.js";
import { renderPaged } from "./paging.js";

const EVENT_STYLES = {
  changed: { label: "● Change", className: "" },
  anomaly: { label: "▲ Sensor fault", className: "error" },
  recovered: { label: "✓ Fault ended", className: "ok" },
};

export function renderTimeline({ view, matchingSites }, { pageCounts }) {
  const isDiff = view.kind === "diff";
  const events = view.events.filter(({ sites }) => !matchingSites || sites.some((site) => matchingSites.has(site)));
  const renderEvent = ({ kind, time, run, sentence, sites }) => html("li", {},
    time && html("p", {}, html("strong", { class: EVENT_STYLES[kind].className }, EVENT_STYLES[kind].label),
      html("span", { class: "muted" }, ` detected at ${view.formatTime(time)}${run && view.runCount > 1 ? ` in run ${run}` : ""}`)),
    createTextButton(createAction("select", sites.map((site) => view.sites[site].name)), sentence));
  return [
    html("h2", {}, isDiff ? "Changed sites" : "Changes and anomalies"),
    events.length < view.events.length && html("p", { class: "muted" },
      `The search hides ${formatInteger(view.events.length - events.length)} of ${formatInteger(view.events.length)}.`),
    !view.events.length && html("p", { class: "muted" }, isDiff
      ? "No site's field changed."
      : "None detected. This section lists sensor faults, and links that break, appear or change."),
    events.length > 0 && [
      // The times of several runs can overlap.
      view.runCount === 1 && renderEventChart(events, view.formatTime),
      renderPaged("events", [...events].reverse(), pageCounts, (items) => html("ul", {}, items.map(renderEvent))),
    ],
  ];
}
