// The entry point. It holds the page's state, and renders the sections when that state changes.

import { connectWebSocket, createIncidentPoller, fetchEvidence, isTokenRejected } from "./connection.js";
import { renderDetail } from "./detail.js";
import { Diagram } from "./diagram.js";
import { getElement, html, setContent } from "./dom.js";
import { formatPairKey } from "./evidence.js";
import { FlipSection } from "./flip_section.js";
import { formatCount } from "./formatting.js";
import { PHASE_BADGES, renderHealth } from "./health.js";
import { renderLegend } from "./legend.js";
import { readSelection, writeSelection } from "./location.js";
import { buildNeighbourhood } from "./neighbours.js";
import { buildWholePicture, describeSubset } from "./picture.js";
import { buildScene, indexView } from "./scene.js";
import { suggestSites } from "./search.js";
import { renderSummary } from "./summary.js";
import { renderTable } from "./table.js";
import { renderTimeline } from "./timeline.js";
import { MAX_COMPACT_SITES } from "./tuning.js";

const report = JSON.parse(getElement("document").textContent);
const uiState = { search: "", showLikely: null, selectedNames: readSelection(), sort: { isReversed: false }, pageCounts: {} };
const diagram = new Diagram(getElement("diagram"), selectSites);
const flipSection = new FlipSection();
const pollIncidents = createIncidentPoller((incidents) => flipSection.setDocument(incidents));
let view = report && indexView(report.view);
let status = { phase: report ? "report" : "connecting" };
let evidence = report?.evidence;
let scene = null;
let focusReturnTarget = null;

function updatePage() {
  if (!view) return;
  const isDiff = view.kind === "diff";
  const previousScene = scene;
  scene = buildScene(view, uiState);
  document.title = `${view.title} – streamising`;
  setContent("heading", isDiff ? "Graph comparison" : "Dependency graph");
  setContent("source", view.title, view.time && ` · ${formatCount(view.flipCount, "flip")}, up to ${view.formatTime(view.time)}`);
  getElement("likely-toggle").hidden = getElement("incidents").hidden = isDiff;
  getElement("likely").checked = scene.showLikely;
  const notice = getGraphNotice();
  setContent("notice", notice);
  getElement("notice").hidden = !notice;
  setContent("legend", renderLegend(view));
  setContent("suggestions", suggestSites(view, uiState.search).map((name) => html("option", { value: name })));
  updateGraph();
  setContent("links", renderTable(scene, uiState));
  setContent("timeline", renderTimeline(scene, uiState));
  if (!isDiff) flipSection.setScene(scene, uiState.pageCounts);
  updateDetail(previousScene?.view !== view || getPairKey(previousScene) !== getPairKey(scene));
  updateStatus();
}

function updateGraph() {
  const sites = scene.selection?.sites ?? [];
  // A link that the whole picture omits is shown among the links of its first site.
  const isSiteSelected = sites.length === 1 || !sites.every((site) => view.picture.boxes.some(([node]) => node === site));
  const picture = isSiteSelected ? buildNeighbourhood(scene, sites[0]) : buildWholePicture(scene);
  getElement("show-all").hidden = !isSiteSelected;
  getElement("viewport").classList.toggle("tall", view.picture.boxes.length > MAX_COMPACT_SITES);
  setContent("subset", !isSiteSelected && describeSubset(scene, picture));
  diagram.setPicture(picture);
}

function getGraphNotice() {
  if (!view.sites.length) return "Waiting for the first flips. Sites appear here as they report.";
  if (uiState.selectedNames && !scene.selection) return "The URL selects a site that is not in this graph.";
  if (scene.matchingSites?.size === 0) return "No site matches the search.";
  if (view.links.length || view.brokenLinks.length) return null;
  return view.kind === "diff" ? "No link changed significantly." : "No link has been found so far.";
}

function getPairKey({ selection }) {
  return selection?.sites.length === 2 ? formatPairKey(selection.sites) : null;
}

async function updateDetail(isEvidenceStale) {
  const pairKey = getPairKey(scene);
  setContent("detail", renderDetail(scene, report || evidence?.pairKey === pairKey ? evidence : null));
  if (report || !pairKey || !isEvidenceStale) return;
  const fetchedEvidence = await fetchEvidence(pairKey);
  if (fetchedEvidence && pairKey === getPairKey(scene)) {
    evidence = { ...fetchedEvidence, pairKey };
    updateDetail(false);
  }
}

function updateStatus() {
  const [className, label] = PHASE_BADGES[status.phase];
  const isDisconnected = status.phase === "disconnected";
  getElement("status").className = className;
  setContent("status", label);
  getElement("banner").hidden = !isDisconnected;
  document.querySelector("main").classList.toggle("stale", isDisconnected);
  if (!view) return;
  setContent("summary", renderSummary(view, status));
  setContent("health", renderHealth(view, status));
}

function handleMessage(message) {
  if (message.status) {
    status = message.status;
    updateStatus();
  } else {
    view = indexView(message.view);
    updatePage();
  }
  pollIncidents();
}

async function handleDisconnect() {
  status = { phase: "disconnected" };
  if (getElement("banner").hidden) setContent("banner", "The server is not responding, so this page may be out of date. Reconnecting.");
  updateStatus();
  if (await isTokenRejected()) setContent("banner", "The server has a new token. Open the URL that it printed.");
}

/** Select one site, a pair, or nothing for null. The focus returns to `button` when the panel closes. */
function selectSites(selectedNames, button = null) {
  const panel = getElement("detail");
  writeSelection(selectedNames);
  setUiState({ selectedNames });
  panel.scrollTop = 0;
  if (!selectedNames) {
    focusReturnTarget?.focus();
    focusReturnTarget = null;
    return;
  }
  if (button) panel.focus({ preventScroll: true });
  if (!panel.contains(button) && button?.isConnected) focusReturnTarget = button;
  panel.scrollIntoView({ block: "nearest" });
}

function setUiState(changes) {
  Object.assign(uiState, changes);
  updatePage();
}

/** Add a page to the list `listName`, and move the focus to its first new item. */
function showNextPage(listName, button) {
  const container = button.closest(".scroll");
  const itemCount = container.querySelectorAll("tbody tr, li").length;
  setUiState({ pageCounts: { ...uiState.pageCounts, [listName]: (uiState.pageCounts[listName] ?? 1) + 1 } });
  container.querySelectorAll("tbody tr, li")[itemCount].querySelector("button").focus();
}

function openBestMatch(searchBox) {
  const [name] = view ? suggestSites(view, searchBox.value) : [];
  if (name === undefined) return;
  searchBox.value = uiState.search = "";
  selectSites([name], searchBox);
}

const ACTIONS = {
  select: selectSites,
  sort: (sort) => setUiState({ sort }),
  showMore: showNextPage,
  selectFlip: (flip) => flipSection.selectFlip(flip),
  zoomToFlip: (target) => flipSection.zoomToFlip(target),
};

document.addEventListener("click", ({ target }) => {
  const element = target.closest("[data-action]");
  if (!element) return;
  const [name, value] = JSON.parse(element.dataset.action);
  ACTIONS[name](value, element);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && uiState.selectedNames && selectSites(null));
getElement("search").addEventListener("input", ({ target, inputType }) => {
  // Choosing a suggestion replaces the text. Chromium sends no input type for it.
  if ((inputType ?? "insertReplacementText") === "insertReplacementText" && view?.siteIndices.has(target.value)) return openBestMatch(target);
  writeSelection(null);
  setUiState({ search: target.value, selectedNames: null, pageCounts: {} });
});
getElement("search").addEventListener("keydown", ({ key, target }) => key === "Enter" && openBestMatch(target));
getElement("summary").addEventListener("click", (event) => {
  // Following a tile's anchor would replace the selection in the URL.
  event.preventDefault();
  const tile = event.target.closest(".tile");
  if (tile) document.querySelector(tile.hash).scrollIntoView();
});
addEventListener("popstate", () => setUiState({ selectedNames: readSelection() }));
addEventListener("beforeprint", () => setUiState({ pageCounts: { ...uiState.pageCounts, all: Infinity } }));
addEventListener("afterprint", () => setUiState({ pageCounts: { ...uiState.pageCounts, all: null } }));
getElement("show-all").addEventListener("click", () => selectSites(null));
getElement("likely").addEventListener("change", ({ target }) => setUiState({ showLikely: target.checked }));
getElement("zoom-in").addEventListener("click", () => diagram.zoomBy(1.6));
getElement("zoom-out").addEventListener("click", () => diagram.zoomBy(1 / 1.6));
getElement("fit").addEventListener("click", () => diagram.resetCamera());

updateStatus();
if (report?.incidents) flipSection.setDocument(report.incidents);
updatePage();
if (!report) connectWebSocket(handleMessage, handleDisconnect);
