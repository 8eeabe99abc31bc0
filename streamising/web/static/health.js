// The health of the input: a summary for the top of the page, and the section with the notes.

import { html } from "./dom.js";
import { formatCount, formatDuration, formatRounded, formatSentence } from "./formatting.js";
import { IDLE_WARNING_SECONDS, LAG_WARNING_SECONDS } from "./tuning.js";

/** The CSS class and the label of each phase. */
export const PHASE_BADGES = {
  disconnected: ["error", "✕ Disconnected"],
  "no broker": ["error", "✕ No broker"],
  connecting: ["muted", "Connecting"],
  starting: ["muted", "Starting"],
  live: ["ok", "● Live"],
  reading: ["ok", "● Reading"],
  finished: ["muted", "Finished"],
  report: ["muted", "Report"],
};

function findFeedProblem({ phase, quiet: idleSeconds, lag }) {
  if (phase !== "live") return null;
  if (idleSeconds > IDLE_WARNING_SECONDS) return `no report for ${formatDuration(idleSeconds)}`;
  return idleSeconds !== null && lag > LAG_WARNING_SECONDS ? `lag of ${formatDuration(lag)}` : null;
}

/** Return a CSS class, a headline and an explanation. */
export function summarizeHealth(view, status) {
  if (status.phase === "disconnected") return ["error", "✕ Unknown", "The connection to the server is lost."];
  if (status.phase === "no broker") return ["error", "✕ No broker", "The broker is unreachable. Reconnecting."];
  const problems = [findFeedProblem(status), ...view.health.map((note) => note.problem)].filter(Boolean);
  if (problems.length) return ["warning", "▲ Warning", formatSentence(problems.join("; "))];
  if (!view.sites.length || (status.phase === "live" && status.quiet === null)) {
    return ["muted", "Waiting", "No report has been received yet."];
  }
  const rateText = status.phase === "live" ? `${formatRounded(status.rate)} flips per second. ` : "";
  return ["ok", "✓ Healthy", `${rateText}No problem was found.`];
}

function buildRateNote(status) {
  const { phase, rate, quiet: idleSeconds, lag, held: bufferedCount } = status;
  if (phase !== "live" && phase !== "reading") return null;
  const sentences = [`${formatRounded(rate)} flips per second.`];
  if (phase === "live" && idleSeconds !== null) {
    sentences.push(`The last report was received ${formatDuration(idleSeconds)} ago.`, lag === null
      ? "The lag is unknown, because the timestamps are not wall-clock times."
      : `It was processed ${formatDuration(Math.max(0, lag))} after its timestamp.`);
  }
  if (bufferedCount) sentences.push(`The reorder buffer holds ${formatCount(bufferedCount, "report")}.`);
  return { title: "Rate and lag", lines: [sentences.join(" ")], problem: findFeedProblem(status) };
}

export function renderHealth(view, status) {
  const notes = [buildRateNote(status), ...(view.sites.length ? view.health : [])].filter(Boolean);
  return [
    html("h2", {}, "Data health"),
    !notes.length && html("p", { class: "muted" }, "There are no data yet."),
    html("div", { class: "scroll", tabindex: 0 }, notes.map(({ title, lines, problem }) => [
      html("h3", { class: problem ? "warning" : null }, problem ? `▲ ${title}` : title),
      lines.map((line) => html("p", {}, line)),
    ])),
  ];
}
