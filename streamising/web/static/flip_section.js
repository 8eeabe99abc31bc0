// The section with the timeline of flips: its rows, its axis and its controls.

import { renderCauses } from "./causes.js";
import { createAction, createTextButton, getElement, html, setContent } from "./dom.js";
import { FlipPlot } from "./flip_plot.js";
import { compareNames, formatCount, formatInteger } from "./formatting.js";
import { Incidents, formatRunTime } from "./incidents.js";
import { renderMoreButton, selectPageItems } from "./paging.js";

const ZOOM_FACTOR = 3;

export class FlipSection {
  #plot;
  #incidents = null;
  #scene = null;
  #pageCounts = {};
  /** The key of the selected flip. With `isFlood`, that flip is the first of the selected flood. */
  #selection = null;
  /** The sites of the chain or flood that the plot is zoomed to, or null. */
  #zoomedNames = null;

  constructor() {
    this.#plot = new FlipPlot(getElement("flip-plot"), (flip) => this.selectFlip(flip), () => this.#renderPlot());
    getElement("flips-zoom-in").addEventListener("click", () => this.#plot.zoomBy(ZOOM_FACTOR));
    getElement("flips-zoom-out").addEventListener("click", () => this.#plot.zoomBy(1 / ZOOM_FACTOR));
    getElement("all-flips").addEventListener("click", () => this.#showRange(-Infinity, Infinity));
    getElement("run").addEventListener("change", ({ target }) => {
      const { start, end } = this.#incidents.runs[target.value] ?? { start: -Infinity, end: Infinity };
      this.#zoomedNames = null;
      this.#plot.showRange(start, end);
    });
  }

  setDocument(document) {
    this.#incidents = document && new Incidents(document);
    this.#render();
  }

  setScene(scene, pageCounts) {
    const getFilter = (x) => JSON.stringify([x?.selection?.names, x?.matchingSites?.size]);
    if (getFilter(scene) !== getFilter(this.#scene)) this.#zoomedNames = null;
    [this.#scene, this.#pageCounts] = [scene, pageCounts];
    this.#render();
  }

  selectFlip(flip, isFlood = false) {
    this.#selection = flip === null ? null : { ...this.#incidents.getKey(flip), isFlood };
    this.#render();
    getElement("causes").scrollTop = 0;
  }

  /** Select `flip` or the flood that it begins, and show only the sites and the period of its causes. */
  zoomToFlip({ flip, isFlood }) {
    this.selectFlip(flip, isFlood);
    const { marks } = this.#resolveSelection();
    const times = marks.map(this.#incidents.getTime);
    const [start, end] = [Math.min(...times), Math.max(...times)];
    const margin = (end - start) / 2 || (10 * (this.#incidents.end - this.#incidents.start)) / this.#incidents.count;
    this.#showRange(start - margin, end + margin, [...new Set(marks.map(this.#incidents.getSiteName))]);
    getElement("causes").focus({ preventScroll: true });
  }

  #showRange(start, end, zoomedNames = null) {
    this.#zoomedNames = zoomedNames;
    getElement("run").value = "";
    this.#plot.showRange(start, end);
  }

  #resolveSelection() {
    const flip = this.#selection && this.#incidents.findFlip(this.#selection);
    if (flip === null) return { marks: [] };
    const flood = this.#selection.isFlood && this.#incidents.floods.find(({ alarms }) => alarms[0] === flip);
    if (flood) {
      const roots = (flood.rootCauses ?? []).slice(0, 1).map(([root]) => root).filter((root) => root >= 0);
      return { flood, marks: [...new Set([...roots, ...flood.alarms])] };
    }
    const chain = this.#incidents.buildChain(flip);
    return { chain, marks: chain.steps.map((step) => step.flip) };
  }

  /** Return the selected sites with their neighbours, or else the sites that match the search. */
  #listSiteNames() {
    const { view, links, selection, matchingSites } = this.#scene;
    if (selection) {
      const incidentLinks = selection.sites.length === 1 ? [...links, ...view.brokenLinks] : [];
      const neighbours = incidentLinks.filter(({ names }) => names.includes(selection.names[0])).flatMap(({ names }) => names);
      return [...new Set([...selection.names, ...neighbours.sort(compareNames)])];
    }
    return view.sites.filter((_, index) => !matchingSites || matchingSites.has(index))
      .sort((a, b) => Boolean(b.anomaly) - Boolean(a.anomaly) || compareNames(a.name, b.name)).map((site) => site.name);
  }

  #render() {
    if (!this.#scene) return;
    getElement("flips-content").hidden = getElement("causes").hidden = !this.#incidents;
    // The server's first build of the timeline takes seconds, in which the view already counts flips.
    const placeholder = this.#scene.view.flipCount ? "The timeline is not available yet." : "There is no flip to show yet.";
    if (!this.#incidents) return setContent("flips-note", placeholder);
    const { runs } = this.#incidents;
    getElement("run").hidden = runs.length < 2;
    setContent("run", html("option", { value: "" }, "Go to a run"),
      runs.map(({ number }, index) => html("option", { value: index }, number ? `Run ${number}` : "Earlier runs")));
    this.#renderPlot();
    setContent("causes", renderCauses(this.#incidents, this.#scene.view, this.#resolveSelection(), this.#pageCounts));
  }

  #renderPlot() {
    const [incidents, { view }] = [this.#incidents, this.#scene];
    const { marks, chain } = this.#resolveSelection();
    const allNames = this.#zoomedNames ?? this.#listSiteNames();
    const names = selectPageItems("sites", allNames, this.#pageCounts);
    const shownMarks = marks.filter((flip) => names.includes(incidents.getSiteName(flip)));
    this.#plot.setContent({ incidents, names, marks: shownMarks, steps: chain?.steps ?? [], hasStates: view.signed });
    setContent("flip-names", names.map((name) => {
      const site = view.sites[view.siteIndices.get(name)];
      return html("li", { class: site?.anomaly ? "error" : null, title: name },
        createTextButton(createAction("select", [name]), site?.label ?? name),
        (site?.anomaly || site?.state === "unknown") && html("span", { class: "muted" }, site.anomaly ?? site.state));
    }));
    setContent("flips-more", renderMoreButton("sites", allNames.length - names.length));
    const [start, end] = this.#plot.getRange();
    const startRun = incidents.runs.findLast((run) => run.start <= start + incidents.tick) ?? incidents.runs[0];
    const endRun = incidents.runs.find((run) => run.end >= end - incidents.tick) ?? incidents.runs.at(-1);
    setContent("flip-axis", [[startRun, start], [endRun, end]].map(([run, time]) => html("span", {}, formatRunTime(incidents, run, time, view.formatTime))));
    setContent("flips-note", describeCoverage(incidents, view, allNames.length));
  }
}

function describeCoverage({ count, omittedCount, runs, prediction }, view, rowCount) {
  return [
    `The timeline has ${omittedCount ? `the latest ${formatInteger(count)} of ${formatInteger(count + omittedCount)} flips` : `all ${formatCount(count, "flip")}`}`,
    prediction && " up to its end",
    runs.length > 1 ? ", with a vertical line between runs." : ".",
    rowCount < view.sites.length && ` The rows are ${formatInteger(rowCount)} of ${formatCount(view.sites.length, "site")}.`,
    ` A tick is a flip${view.signed ? ", and a site is shaded while it is on" : ""}. Click a flip for its causes.`,
  ];
}
