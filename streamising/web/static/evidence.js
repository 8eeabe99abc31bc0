// The evidence for the link between two sites: histograms of lags, and the history of each estimate.

import { renderEstimateChart, renderEvidenceChart, renderLagHistogram } from "./charts.js";
import { html, renderParagraph } from "./dom.js";
import { formatCount } from "./formatting.js";

export const formatPairKey = (sites) => [...sites].sort((a, b) => a - b).join("-");

function describeTransition(view, site, isOn) {
  return `${view.sites[site].name} ${view.signed ? `turning ${isOn ? "on" : "off"}` : "flipping"}`;
}

function describeSeries(view, { a, b, unit, triggerCode }) {
  const [cause, effect] = [describeTransition(view, a, triggerCode >> 1), describeTransition(view, b, triggerCode & 1)];
  if (unit === "coupling") return "Coupling, with its interval";
  if (unit === "delay") return `Median delay from ${cause} to ${effect}, with the 5th to 95th percentile`;
  if (unit === "probability") return `Probability that ${cause} is followed by ${effect}`;
  if (unit === "window") return `The lags at which ${cause} inhibits ${effect}`;
  if (unit === "inhibition") return `Factor on the rate of ${effect} after ${cause}`;
  return `Factor on the rate of ${describeTransition(view, b, unit === "on")} while ${view.sites[a].name} is on, with its interval`;
}

export function renderHistograms(view, link, evidence) {
  const allHistograms = evidence.histograms[formatPairKey([link.a, link.b])] ?? [];
  const histograms = allHistograms.filter(({ confirmed }) => confirmed || !allHistograms[0].confirmed);
  const renderHistogram = (histogram) => {
    const { a, b, sourceState, targetState, caseCount, kind, confirmed } = histogram;
    const [cause, effect] = [describeTransition(view, a, sourceState), describeTransition(view, b, targetState)];
    return html("figure", { class: "histogram" },
      html("figcaption", {}, `Lags from ${cause} to ${effect}, in the latest ${formatCount(caseCount, "case")}`,
        kind === "state" && `, until ${view.sites[a].name} flips again`, kind === "inhibition" && ", with an inhibition",
        !confirmed && " (unconfirmed direction)"),
      renderLagHistogram(histogram));
  };
  return [
    html("h3", {}, "Lags"),
    histograms.map(renderHistogram),
    renderParagraph(histograms.length ? [
      "Bars count the flips at each lag. The solid line is the count that the fitted effect predicts, and the dashed line is the baseline without it.",
      " The bars also include the effects of other links, so they can differ from the fit.",
    ] : "The page has no histogram for this link.", "muted"),
  ];
}

/** Plot the estimates that `link` has now or that changed, or all if the pair `sites` has no link. */
export function renderHistory(view, sites, link, evidence) {
  const { snapshots } = evidence;
  const allSeries = evidence.series[formatPairKey(sites)] ?? [];
  const isCurrent = ({ points, unit }) => points.at(-1)[0] === snapshots.length - 1 && (unit === "coupling") === (link.unit === "coupling");
  const hasChange = ({ changes }) => changes.length > 0;
  const shownSeries = allSeries.filter((series) => series.points.some(([, estimate]) => estimate !== null))
    .filter((series) => hasChange(series) || (link ? isCurrent(series) : !allSeries.some(hasChange)))
    .sort((a, b) => hasChange(b) - hasChange(a));
  if (!shownSeries.length) return renderParagraph("No history has been recorded for this link.", "muted");
  const mainSeries = allSeries.find(({ key }) => key === link?.series) ?? shownSeries[0];
  const renderFigure = (caption, chart) => html("figure", {}, html("figcaption", {}, caption), chart);
  return [
    html("h3", {}, "History"),
    shownSeries.map((series) => renderFigure(describeSeries(view, series), renderEstimateChart(view, series, snapshots))),
    renderFigure("Evidence: the log of the factor by which the flips fit better with the link than without", renderEvidenceChart(view, mainSeries, snapshots)),
  ];
}
