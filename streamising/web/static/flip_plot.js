// The plot of the timeline: a row for each site, with a tick for each flip and shading while it is on.

import { setContent, svg } from "./dom.js";
import { addGestureListeners } from "./gestures.js";
import { findFirstIndex } from "./incidents.js";
import { LIVE_FLIP_COUNT } from "./tuning.js";

// The plot has this many columns, whatever its width. ROW_HEIGHT is that of the names in page.css.
const [COLUMN_COUNT, ROW_HEIGHT, MAX_CLICK_PIXELS, MIN_TICK_COUNT] = [1000, 24, 12, 20];

export class FlipPlot {
  #element;
  #onRangeChange;
  #content = null;
  /** A null `width` is the default one, and a null `end` follows the latest flip. */
  #camera = { width: null, end: null };

  /** `onSelect` is called with the clicked flip or with null, and `onRangeChange` after a pan or zoom. */
  constructor(element, onSelect, onRangeChange) {
    this.#element = element;
    this.#onRangeChange = onRangeChange;
    addGestureListeners(element, {
      onPan: (dx) => this.#content && this.#panBy(dx / element.clientWidth),
      onZoom: (factor, anchor) => this.zoomBy(factor, anchor),
      onReset: () => this.showRange(-Infinity, Infinity),
      onClick: (point) => this.#content && onSelect(this.#findFlipAt(point)),
    });
  }

  /** `names` are the rows. `marks` are flips to circle, and `steps` a chain of flips to join. */
  setContent({ incidents, names, marks, steps, hasStates }) {
    this.#content = { incidents, names, marks, steps, hasStates };
    const range = this.getRange();
    const getX = (time) => Math.round((COLUMN_COUNT * (time - range[0])) / (range[1] - range[0]));
    const getPoint = (flip) => [getX(incidents.getTime(flip)), ROW_HEIGHT * (names.indexOf(incidents.getSiteName(flip)) + 0.5)];
    const height = ROW_HEIGHT * names.length;
    const runXs = new Set(incidents.runs.slice(1).map((run) => getX(run.start)).filter((x) => x >= 0 && x <= COLUMN_COUNT));
    const renderStep = ({ flip, link }, index) => {
      const ends = index > 0 && [getPoint(steps[index - 1].flip), getPoint(flip)];
      return ends && ends.every(([, y]) => y > 0) && svg("path", { class: `cause ${link}`, d: `M${ends.join("L")}` });
    };
    setContent(this.#element.id, svg("svg", { viewBox: `0 0 ${COLUMN_COUNT} ${height}`, height, preserveAspectRatio: "none" },
      svg("path", { class: "run-start", d: [...runXs].map((x) => `M${x} 0V${height}`).join("") }),
      names.map((name, row) => renderRow(incidents.getSiteEvents(name), range, getX, row, hasStates)),
      steps.map(renderStep),
      marks.map((flip) => svg("path", { class: "marked-flip", d: `M${getPoint(flip)}h0` }))));
  }

  /** Return the first and last time that is shown. */
  getRange() {
    const { incidents } = this.#content;
    const defaultStart = incidents.prediction ? incidents.getTime(Math.max(0, incidents.count - LIVE_FLIP_COUNT)) : incidents.start;
    const minWidth = MIN_TICK_COUNT * incidents.tick;
    const width = Math.max(minWidth, Math.min(this.#camera.width ?? incidents.end - defaultStart, incidents.end - incidents.start));
    const end = Math.max(incidents.start + width, Math.min(this.#camera.end ?? Infinity, incidents.end));
    return [end - width, end];
  }

  showRange(start, end) {
    if (!this.#content) return;
    this.#camera = { width: end - start, end: end < this.#content.incidents.end ? end : null };
    this.#onRangeChange();
  }

  /** Without `anchor`, zoom around the last marked flip if it is in view, or else around the centre. */
  zoomBy(factor, anchor = null) {
    if (!this.#content) return;
    const [start, end] = this.getRange();
    const { incidents, marks } = this.#content;
    const markedTime = incidents.getTime(marks.at(-1));
    const defaultTime = start <= markedTime && markedTime <= end ? markedTime : (start + end) / 2;
    const time = anchor ? start + ((end - start) * anchor.x) / this.#element.clientWidth : defaultTime;
    const ratio = Math.max(1 / factor, (MIN_TICK_COUNT * incidents.tick) / (end - start));
    this.showRange(time - (time - start) * ratio, time + (end - time) * ratio);
  }

  #panBy(fraction) {
    const [start, end] = this.getRange();
    this.showRange(start - fraction * (end - start), end - fraction * (end - start));
  }

  #findFlipAt({ x, y }) {
    const { incidents, names } = this.#content;
    const [start, end] = this.getRange();
    const timePerPixel = (end - start) / this.#element.clientWidth;
    return incidents.findFlip({ name: names[Math.floor(y / ROW_HEIGHT)], time: start + x * timePerPixel }, MAX_CLICK_PIXELS * timePerPixel);
  }
}

/** Render the `events` of one site, with at most one tick and one shaded interval for each column. */
function renderRow(events, [start, end], getX, row, hasStates) {
  const first = findFirstIndex(events.length, (index) => events[index].time >= start);
  const [tickXs, intervals] = [new Set(), []];
  const addInterval = (left, right) => {
    if (intervals.at(-1)?.[1] >= left) intervals.at(-1)[1] = right;
    else if (left < right) intervals.push([left, right]);
  };
  let isOn = first > 0 ? events[first - 1].isOn : events[0]?.flip !== undefined && !events[0].isOn;
  let previousX = 0;
  for (let index = first; events[index]?.time <= end; index++) {
    const x = getX(events[index].time);
    if (events[index].flip !== undefined) tickXs.add(x);
    if (isOn) addInterval(previousX, x);
    [isOn, previousX] = [events[index].isOn, x];
  }
  if (isOn) addInterval(previousX, COLUMN_COUNT);
  return svg("g", { transform: `translate(0 ${ROW_HEIGHT * row})` },
    hasStates && svg("path", { class: "on", d: intervals.map(([left, right]) => `M${left} 6H${right}v12H${left}Z`).join("") }),
    svg("path", { class: "ticks", d: [...tickXs].map((x) => `M${x} 5v14`).join("") }));
}
