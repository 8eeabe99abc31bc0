// The picture of the whole graph, or of the part that fits, from the geometry that the server computed.

import { formatCount, formatInteger } from "./formatting.js";
import { LATENT_CAUSE_NODE, createSiteNode } from "./nodes.js";

export function buildWholePicture({ view, links, selection, matchingSites }) {
  const selectedSites = selection ? new Set(selection.sites) : matchingSites;
  const isHighlighted = ({ a, b }) => selectedSites.has(a) + selectedSites.has(b) >= (selection ? 2 : 1);
  const shownLinks = [...links, selection?.link ?? [], ...view.brokenLinks].flat();
  const linksByEnds = new Map(shownLinks.map((link) => [`${link.a} ${link.b}`, link]));
  const lines = view.picture.routes.map(([a, b, points]) => ({ a, b, points, link: linksByEnds.get(`${a} ${b}`) }))
    .filter(({ a, link }) => link || a >= view.sites.length)
    .map((line) => ({ ...line, isSelected: selection && isHighlighted(line), isDimmed: selectedSites && !isHighlighted(line) }));
  const highlightedSites = new Set([...(selectedSites ?? []), ...lines.filter((line) => !line.isDimmed).flatMap(({ a, b }) => [a, b])]);
  const nodes = view.picture.boxes.map(([index, x, y, width, height]) => ({
    ...(index < view.sites.length ? createSiteNode(view.sites[index]) : { ...LATENT_CAUSE_NODE, title: view.latentCauses[index - view.sites.length].sentence }),
    x, y, width, height, isSelected: selectedSites?.has(index), isDimmed: selectedSites && !highlightedSites.has(index),
  }));
  return { key: null, nodes, lines };
}

/** Return a sentence if `picture` omits any site or link of `scene`. */
export function describeSubset({ view, links }, picture) {
  const siteCount = picture.nodes.filter((node) => node.names).length;
  const drawnKeys = new Set(picture.lines.map(({ link }) => link?.key));
  const linkCount = links.filter(({ key }) => drawnKeys.has(key)).length;
  return (siteCount < view.sites.length || linkCount < links.length) &&
    `The picture shows ${formatInteger(siteCount)} of ${formatCount(view.sites.length, "site")} and ${formatInteger(linkCount)} of ` +
    `${formatCount(links.length, "link")}. Find or click a site to see all of its links.`;
}
