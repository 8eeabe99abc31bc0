// SVG charts: a link's lags, its estimates and evidence over time, its value before and after, and event times.

import { html, svg } from "./dom.js";
import { formatCount, formatDelay, formatInteger, formatSigned, formatValue, isRatio } from "./formatting.js";

const [WIDTH, LEFT, RIGHT, TOP] = [360, 48, 354, 8];

const formatPath = (points) => points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");
const renderLabel = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);

const renderChart = (height, className, description, ...children) =>
  svg("svg", { class: `chart ${className}`, viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": description }, children);

export function renderLagHistogram({ counts, baseline, fit, maxLag }) {
  const bottom = 92;
  const max = Math.max(1, ...counts, ...fit, ...baseline);
  const getX = (bin) => LEFT + ((RIGHT - LEFT) * bin) / counts.length;
  const getY = (count) => bottom - ((bottom - TOP) * count) / max;
  const renderSteps = (className, values) =>
    svg("path", { class: className, d: formatPath(values.flatMap((value, bin) => [[getX(bin), getY(value)], [getX(bin + 1), getY(value)]])) });
  const renderBar = (count, bin) => svg("rect", { class: "bar", x: getX(bin), y: getY(count), width: 0.9 * (getX(1) - LEFT), height: bottom - getY(count) },
    svg("title", {}, `${formatCount(count, "flip")} from ${[bin, bin + 1].map((edge) => formatDelay((maxLag * edge) / counts.length)).join(" to ")}`));
  const peakLag = (maxLag * (counts.indexOf(Math.max(...counts)) + 0.5)) / counts.length;
  return renderChart(bottom + 18, "positive", `The most frequent lag is ${formatDelay(peakLag)}`,
    counts.map(renderBar), renderSteps("fit", fit), renderSteps("baseline", baseline),
    renderLabel(LEFT - 5, TOP + 4, "end", formatInteger(max)), renderLabel(LEFT - 5, (TOP + bottom) / 2 + 4, "end", "flips"), renderLabel(LEFT - 5, bottom + 4, "end", "0"),
    ["start", "middle", "end"].map((anchor, half) => renderLabel(getX((half * counts.length) / 2), bottom + 15, anchor, formatDelay((maxLag * half) / 2))));
}

const listPoints = (series, axis) => series.points.map(([snapshotIndex, estimate, low, high, evidence]) =>
  ({ snapshotIndex, x: axis.getX(snapshotIndex), estimate, low, high, evidence }));

/** Use time as the x axis, or the flip count if the times are not monotonic. */
function buildTimeAxis(snapshots, formatTime) {
  const isMonotonic = snapshots.every((snapshot, i) => !i || snapshot.seconds >= snapshots[i - 1].seconds);
  const values = snapshots.map((snapshot) => (isMonotonic ? snapshot.seconds : snapshot.flipCount));
  const formatTick = (snapshot) => (isMonotonic ? formatTime(snapshot.time) : formatCount(snapshot.flipCount, "flip"));
  const span = values.at(-1) - values[0];
  return {
    getX: (index) => LEFT + (RIGHT - LEFT) * (span ? (values[index] - values[0]) / span : 1),
    isMonotonic,
    /** Return the position of a change, or null if the axis does not include it. */
    findX({ seconds, flipCount }) {
      const value = isMonotonic ? seconds : flipCount;
      return span > 0 && values[0] <= value && value <= values.at(-1) ? LEFT + ((RIGHT - LEFT) * (value - values[0])) / span : null;
    },
    renderLabels: (y) => [
      span > 0 && renderLabel(LEFT, y, "start", formatTick(snapshots[0])),
      renderLabel(RIGHT, y, "end", formatTick(snapshots.at(-1))),
    ],
  };
}

/** Split `points` into segments at the snapshots in which the link was not listed. */
function splitAtGaps(points) {
  const segments = [];
  points.forEach((point, i) => {
    if (point.snapshotIndex !== points[i - 1]?.snapshotIndex + 1) segments.push([]);
    segments.at(-1).push(point);
  });
  return segments;
}

const renderLine = (vertices) => [
  svg("path", { class: "line", d: formatPath(vertices) }),
  svg("circle", { class: "mark", cx: vertices.at(-1)[0], cy: vertices.at(-1)[1], r: 2.5 }),
];

const renderBaseline = (y, text) =>
  [svg("path", { class: "axis", d: `M${LEFT} ${y}H${RIGHT}` }), renderLabel(LEFT - 5, y + 4, "end", text)];

export function renderEstimateChart(view, series, snapshots) {
  const bottom = 72;
  const axis = buildTimeAxis(snapshots, view.formatTime);
  const points = listPoints(series, axis).filter((point) => point.estimate !== null);
  const link = { unit: series.unit, sign: view.signed ? Math.sign(points.at(-1).estimate) : 0 };
  const listedIndices = new Set(series.points.map(([snapshotIndex]) => snapshotIndex));
  const absentXs = [...snapshots.keys()].filter((index) => index > points[0].snapshotIndex && !listedIndices.has(index)).map(axis.getX);
  const changeXs = series.changes.map(axis.findX).filter((x) => x !== null);
  const [transform, invert] = isRatio(link.unit) ? [Math.log, Math.exp] : [Number, Number];
  const values = points.flatMap(({ estimate, low, high }) => [estimate, low, high])
    .filter((value) => value !== null).map(transform).filter(Number.isFinite);
  const [min, max] = [Math.min(0, ...values), Math.max(1e-6, ...values)];
  const scaleY = (value) => bottom - (bottom - TOP) * Math.max(0, Math.min(1, (value - min) / (max - min)));
  const getY = (value, fallback) => scaleY(value === null ? fallback : transform(value));
  const ticks = [min, max].filter((value) => Math.abs(scaleY(value) - scaleY(0)) > 12);
  const description = `From ${formatValue(link, points[0].estimate)} to ${formatValue(link, points.at(-1).estimate)}`;
  const chart = renderChart(bottom + 18, link.sign < 0 ? "negative" : "positive", description,
    renderBaseline(scaleY(0), link.unit === "coupling" || isRatio(link.unit) ? "no link" : formatValue(link, 0)),
    ticks.map((value) => renderLabel(LEFT - 5, scaleY(value) + 4, "end", formatValue(link, invert(value)))),
    splitAtGaps(points).map((segment) => [
      svg("path", { class: "band", d: formatPath([
        ...segment.map((point) => [point.x, getY(point.high, max)]),
        ...segment.map((point) => [point.x, getY(point.low, min)]).reverse(),
      ]) }),
      renderLine(segment.map((point) => [point.x, getY(point.estimate)])),
    ]),
    absentXs.map((cx) => svg("circle", { class: "absent", cx, cy: scaleY(0), r: 2.5 })),
    changeXs.map((x) => svg("path", { class: "change", d: `M${x} ${TOP}V${bottom}` })),
    axis.renderLabels(bottom + 15));
  return [chart, html("p", { class: "muted" },
    changeXs.length > 0 && `A vertical line marks ${axis.isMonotonic ? "the estimated time of a change" : "the first snapshot after a change was detected"}. `,
    absentXs.length > 0 && "A ring marks a snapshot in which the graph had no such estimate.")];
}

export function renderEvidenceChart(view, series, snapshots) {
  const bottom = 56;
  const axis = buildTimeAxis(snapshots, view.formatTime);
  const points = listPoints(series, axis);
  const max = Math.max(1, ...points.map((point) => point.evidence));
  const getY = (evidence) => bottom - ((bottom - TOP) * Math.max(0, evidence ?? max)) / max;
  return renderChart(bottom + 18, "", `Evidence, last ${formatInteger(points.at(-1).evidence)}`,
    renderBaseline(bottom, "none"),
    renderLabel(LEFT - 5, TOP + 4, "end", formatInteger(max)),
    splitAtGaps(points).map((segment) => renderLine(segment.map((point) => [point.x, getY(point.evidence)]))),
    axis.renderLabels(bottom + 15));
}

export function renderChangeChart({ before, after }) {
  const zeroX = 205;
  const scale = 105 / Math.max(Math.abs(before), Math.abs(after));
  const renderBar = (name, value, y) => svg("g", { class: value < 0 ? "negative" : "positive" },
    renderLabel(0, y + 13, "start", name),
    svg("rect", { class: "mark", x: zeroX + Math.min(0, value * scale), y, width: Math.abs(value * scale), height: 18 }),
    renderLabel(zeroX + value * scale + (value < 0 ? -5 : 5), y + 13, value < 0 ? "end" : "start", formatSigned(value)));
  return renderChart(80, "", `Before ${formatSigned(before)}, after ${formatSigned(after)}`,
    svg("path", { class: "axis", d: `M${zeroX} 4V66` }), renderBar("Before", before, 12), renderBar("After", after, 40),
    renderLabel(zeroX - 8, 77, "end", "← opposite state"), renderLabel(zeroX + 8, 77, "start", "same state →"));
}

/** Render one marker for each event, on a time axis from the first event to the last. */
export function renderEventChart(events, formatTime) {
  const sorted = [...events].sort((a, b) => a.seconds - b.seconds);
  const [first, last] = [sorted[0], sorted.at(-1)];
  if (!(last.seconds > first.seconds)) return null;
  const getX = (event) => 8 + ((WIDTH - 16) * (event.seconds - first.seconds)) / (last.seconds - first.seconds);
  const renderMarker = (event) => (event.kind === "anomaly"
    ? svg("path", { class: "mark error", d: `M${getX(event)} 5l6 12h-12Z` })
    : svg("circle", { class: event.kind === "recovered" ? "mark ok" : "mark", cx: getX(event), cy: 12, r: 4 }));
  return renderChart(36, "", "Detection times", svg("path", { class: "axis", d: `M0 12H${WIDTH}` }),
    sorted.map(renderMarker), renderLabel(0, 32, "start", formatTime(first.time)), renderLabel(WIDTH, 32, "end", formatTime(last.time)));
}
