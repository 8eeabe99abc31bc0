// Swatches that show a link's line style, and the legend of the graph.

import { html, svg } from "./dom.js";
import { getSignClass } from "./formatting.js";

export function renderSwatch(link, width = 2.5) {
  const dashPattern = link.confirmed ? null : "4 3";
  return svg("svg", { class: `swatch ${link.isBroken ? "error" : getSignClass(link)}`, viewBox: "0 0 30 14", "aria-hidden": true },
    svg("path", { d: "M0 7H28", "stroke-width": width, "stroke-dasharray": dashPattern }),
    link.directionCount === 1 && svg("path", { d: "M22 3L30 7L22 11Z" }),
    link.directionCount === 2 && svg("path", { d: "M22 3L30 7L22 11ZM8 3L0 7L8 11Z" }),
    link.isBroken && svg("path", { d: "M10 2l10 10M10 12l10 -10", "stroke-width": 2 }),
    link.sign < 0 && svg("path", { d: "M13 1V13M17 1V13", "stroke-width": 1.8 }));
}

const renderMarker = (className, shape) =>
  svg("svg", { class: `swatch ${className}`, viewBox: "-8 0 22 14", "aria-hidden": true }, shape);

export function renderLegend(view) {
  const renderLine = (overrides, width) => renderSwatch({ sign: 0, confirmed: true, ...overrides }, width);
  const items = view.kind === "diff"
    ? [
      [renderLine({ sign: 1 }), "moved towards the same state"],
      [renderLine({ sign: -1 }), "moved towards opposite states"],
      [renderLine({}, 6), "larger change"],
    ]
    : [
      view.signed && [renderLine({ sign: 1 }), "same state"],
      view.signed && [renderLine({ sign: -1 }), "opposite state"],
      view.links.some((link) => !link.sign) && [renderLine({}), view.signed ? "changes flip rate" : "linked"],
      [renderLine({}, 6), "stronger"],
      [renderLine({ directionCount: 1 }), "direction"],
      [renderLine({ confirmed: false }, 1.5), "likely"],
      view.brokenLinks.length > 0 && [renderLine({ isBroken: true }, 1.5), "broken link"],
      view.latentCauses.length > 0 &&
        [renderMarker("muted", svg("rect", { class: "hollow", x: -6, y: 1, width: 19, height: 12, rx: 6, "stroke-dasharray": "2 2" })), "unreported cause"],
      view.sites.some((site) => site.anomaly) &&
        [renderMarker("error", svg("path", { d: "M7 1L13 13H1Z" })), "faulty sensor"],
      view.sites.some((site) => site.state === "unknown") &&
        [renderMarker("muted", svg("rect", { class: "hollow", x: 1, y: 2, width: 12, height: 10, rx: 4 })), "state unknown"],
    ];
  return items.filter(Boolean).map((item) => html("li", {}, item));
}
