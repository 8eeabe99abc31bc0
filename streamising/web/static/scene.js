// A scene is a view from the server, filtered by the user's search, selection and options.

import { findMatchingSites } from "./search.js";
import { createTimeFormatter } from "./time.js";
import { MAX_LIKELY_LINKS } from "./tuning.js";

const BROKEN_LINK = { isBroken: true, confirmed: true, sign: 0, size: 0.2 };

const getPairKey = (names) => JSON.stringify([...names].sort());

/** Format the times of `view`, and add name-based keys, because site indices can change when the server restarts. */
export function indexView(view) {
  const getNames = ({ a, b }) => [view.sites[a].name, view.sites[b].name];
  const addNames = (link) => ({ ...link, names: getNames(link), key: getPairKey(getNames(link)) });
  const formatTime = createTimeFormatter(view);
  const addSentence = (event) => ({ ...event, sentence: event.sentenceParts.map(formatTime).join("") });
  const brokenLinks = view.brokenLinks.map((link) => ({ ...BROKEN_LINK, ...addSentence(addNames(link)) }));
  const brokenByKey = new Map(brokenLinks.map((link) => [link.key, link]));
  const links = view.links.map(addNames).map((link) => {
    const brokenLink = brokenByKey.get(link.key);
    const arrows = link.arrows.map((arrow) => ({ ...addNames(arrow), directionCount: 1, isBroken: arrow.a === brokenLink?.a }));
    // A trigger's explained fraction is an average over its break, so it is no measure of its strength.
    const size = brokenLink ? link.trigger?.probability ?? link.size : link.size;
    return { ...link, arrows, size, isBroken: Boolean(brokenLink) };
  });
  const events = view.events.map(addSentence);
  const confirmedCount = links.filter((link) => link.confirmed).length;
  const likelyCount = links.length - confirmedCount;
  // If the likely links would obscure the confirmed links, they are hidden by default.
  const hasManyLikelyLinks = likelyCount > MAX_LIKELY_LINKS && likelyCount > confirmedCount / 2 && confirmedCount > 0;
  const siteIndices = new Map(view.sites.map((site, index) => [site.name, index]));
  return { ...view, links, brokenLinks, events, formatTime, confirmedCount, likelyCount, hasManyLikelyLinks, siteIndices };
}

export function buildScene(view, uiState) {
  const matchingSites = uiState.search.trim() ? new Set(findMatchingSites(view, uiState.search)) : null;
  const selection = resolveSelection(view, uiState.selectedNames);
  // One site's view has space for its likely links, which may be all that a rare alarm has.
  const showLikely = uiState.showLikely ?? (!view.hasManyLikelyLinks || selection?.sites.length === 1);
  const links = view.links.filter((link) => showLikely || link.confirmed);
  const matchingLinks = links.filter(({ a, b }) => !matchingSites || matchingSites.has(a) || matchingSites.has(b));
  return { view, links, showLikely, matchingSites, matchingLinks, selection };
}

function resolveSelection(view, names) {
  if (!names?.length || !names.every((name) => view.siteIndices.has(name))) return null;
  const sites = names.map((name) => view.siteIndices.get(name));
  if (sites.length === 1) return { names, sites };
  const pairKey = getPairKey(names);
  return { names, sites, link: view.links.find(({ key }) => key === pairKey) };
}
