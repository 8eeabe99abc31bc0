// A site's neighbours by direction: as lists for the detail panel, and as a picture.

import { createAction, createTextButton, html } from "./dom.js";
import { describeLink, formatEstimate, formatInteger, getDirectedArrows, sortByStrength } from "./formatting.js";
import { renderSwatch } from "./legend.js";
import { LATENT_CAUSE_NODE, NODE_HEIGHT, createSiteNode, measureLabel } from "./nodes.js";

const [ROW_HEIGHT, MIN_COLUMN_GAP, NODE_PADDING, PORT_SPACING] = [32, 130, 16, 14];

const getNeighbour = (link, siteIndex) => (link.a === siteIndex ? link.b : link.a);

function groupNeighbours({ view, links, showLikely }, siteIndex) {
  const isIncident = ({ a, b }) => a === siteIndex || b === siteIndex;
  const incidentLinks = links.filter((link) => isIncident(link) && (link.confirmed || !link.isBroken));
  const arrows = sortByStrength(incidentLinks.flatMap((link) => getDirectedArrows(link, showLikely)));
  return {
    incoming: arrows.filter((arrow) => arrow.b === siteIndex),
    outgoing: arrows.filter((arrow) => arrow.a === siteIndex),
    undirected: sortByStrength(incidentLinks.filter((link) => !link.directionCount)),
    broken: view.brokenLinks.filter(isIncident),
    latentCauses: view.latentCauses.filter((cause) => cause.sites.includes(siteIndex)),
  };
}

export function renderNeighbourLists(scene, siteIndex) {
  const { incoming, outgoing, undirected, broken, latentCauses } = groupNeighbours(scene, siteIndex);
  const renderLink = (link) => {
    const { name } = scene.view.sites[getNeighbour(link, siteIndex)];
    const status = `${link.confirmed ? "confirmed" : "unconfirmed"}${link.evidence === null ? "" : `, evidence ${formatInteger(link.evidence)}`}`;
    return html("li", {},
      html("div", { class: "toolbar" },
        createTextButton(createAction("select", [name]), renderSwatch(link), html("strong", {}, name)),
        html("span", { class: link.confirmed ? "muted" : "warning" }, status)),
      createTextButton({ ...createAction("select", link.names), title: describeLink(link) }, link.trigger
        ? `${link.trigger.transitions}, delay ${link.trigger.delayText}, ${formatEstimate(link)}`
        : describeLink(link)));
  };
  const renderBrokenLink = (link) => html("li", {}, createTextButton(createAction("select", link.names), renderSwatch(link), link.sentence));
  const renderList = (id, title, items) => html("div", { id }, html("h3", {}, title),
    items.length ? html("ul", {}, items) : html("p", { class: "muted" }, scene.showLikely ? "None found." : "None confirmed."));
  return [
    renderList("driven-by", "Driven by", [...incoming.map(renderLink), ...latentCauses.map(({ sentence }) => html("li", {}, sentence))]),
    renderList("drives", "Drives", outgoing.map(renderLink)),
    broken.length > 0 && renderList("broken", "Broken links", broken.map(renderBrokenLink)),
    undirected.length > 0 && renderList("undirected", "Linked, with no known direction", undirected.map(renderLink)),
  ];
}

/** Return a picture with the site's causes on its left and its effects on its right. Lines stay between the columns. */
export function buildNeighbourhood(scene, siteIndex) {
  const { sites } = scene.view;
  const { incoming, outgoing, undirected, broken, latentCauses } = groupNeighbours(scene, siteIndex);
  const createRow = (link) => ({ link, node: createSiteNode(sites[getNeighbour(link, siteIndex)]) });
  const left = [...incoming.map(createRow), ...latentCauses.map(({ sentence }) => ({ node: { ...LATENT_CAUSE_NODE, title: sentence } }))];
  const right = outgoing.map(createRow);
  const drawnKeys = new Set([...incoming, ...outgoing, ...undirected].map(({ key }) => key));
  for (const link of [...undirected, ...broken.filter(({ key }) => !drawnKeys.has(key))]) {
    const isOnLeft = link.directionCount ? link.b === siteIndex : left.length < right.length;
    (isOnLeft ? left : right).push(createRow(link));
  }
  const rowCount = Math.max(left.length, right.length);
  const centre = { ...createSiteNode(sites[siteIndex]), isSelected: true, x: 0, y: 0, height: NODE_HEIGHT + PORT_SPACING * rowCount };
  centre.width = measureLabel(centre.label) + NODE_PADDING;
  const innerX = centre.width / 2 + Math.max(MIN_COLUMN_GAP, (ROW_HEIGHT * rowCount) / 2);
  const picture = { key: centre.title, nodes: [centre], lines: [] };
  for (const [side, rows] of [[-1, left], [1, right]]) {
    rows.forEach(({ link, node }, rowIndex) => {
      const [offset, width] = [rowIndex - (rows.length - 1) / 2, measureLabel(node.label) + NODE_PADDING];
      picture.nodes.push({ ...node, x: side * (innerX + width / 2), y: ROW_HEIGHT * offset, width, height: NODE_HEIGHT });
      const points = [[side * innerX, ROW_HEIGHT * offset], [(side * centre.width) / 2, PORT_SPACING * offset]];
      picture.lines.push({ link, isSelected: link && link.key === scene.selection.link?.key, points: side < 0 ? points : points.reverse() });
    });
  }
  return picture;
}
