// Draws a picture as SVG, with pan and zoom. A picture has `nodes`, and `lines` from cause to effect.

import { setContent, svg } from "./dom.js";
import { formatPair, getSignClass } from "./formatting.js";
import { addGestureListeners } from "./gestures.js";
import { measureLabel } from "./nodes.js";

const [MARGIN, MAX_FIT_SCALE, MAX_ZOOM, MIN_LABEL_PADDING] = [10, 1.2, 12, 4];
const LATENT_LINK = { sign: 0, size: 0.1, confirmed: true, directionCount: 1 };

export class Diagram {
  #element;
  #pictureKey;
  #bounds = { left: 0, top: 0, width: 1, height: 1 };
  /** `x` and `y` are the picture's coordinates at the centre of the element, as fractions of its bounds. */
  #camera = { zoom: 1, x: 0.5, y: 0.5 };

  /** `onSelect` is called with the names of the clicked site or link, or with null. */
  constructor(element, onSelect) {
    this.#element = element;
    addGestureListeners(element, {
      onPan: (dx, dy) => this.#panBy(dx, dy),
      onZoom: (factor, anchor) => this.zoomBy(factor, anchor),
      onReset: () => this.resetCamera(),
      onClick: ({ x, y }) => {
        const { left, top } = element.getBoundingClientRect();
        onSelect(JSON.parse(document.elementFromPoint(left + x, top + y)?.closest("[data-names]")?.dataset.names ?? null));
      },
    });
    new ResizeObserver(() => this.#applyCamera()).observe(element);
  }

  /** The camera is reset if `key` differs from that of the previous picture. */
  setPicture({ key, nodes, lines }) {
    const corners = nodes.flatMap(({ x, y, width, height }) => [[x - width / 2, y - height / 2], [x + width / 2, y + height / 2]]);
    this.#bounds = computeBounds([...corners, ...lines.flatMap((line) => line.points)]);
    setContent(this.#element.id, svg("svg", {}, svg("g", {}, lines.map(renderLine)), svg("g", {}, nodes.map(renderNode))));
    if (key === this.#pictureKey) this.#applyCamera();
    else this.resetCamera();
    this.#pictureKey = key;
  }

  resetCamera() {
    this.#camera = { zoom: 1, x: 0.5, y: 0.5 };
    this.#applyCamera();
  }

  zoomBy(factor, anchor = null) {
    const zoom = Math.min(MAX_ZOOM, Math.max(1, this.#camera.zoom * factor));
    const shift = anchor ? 1 - zoom / this.#camera.zoom : 0;
    this.#camera.zoom = zoom;
    this.#panBy(shift * ((anchor?.x ?? 0) - this.#element.clientWidth / 2), shift * ((anchor?.y ?? 0) - this.#element.clientHeight / 2));
  }

  #panBy(dx, dy) {
    const { zoom, x, y } = this.#camera;
    const scale = this.#getScale();
    const clampCentre = (centre) => Math.min(1 - 0.5 / zoom, Math.max(0.5 / zoom, centre));
    this.#camera = { zoom, x: clampCentre(x - dx / scale / this.#bounds.width), y: clampCentre(y - dy / scale / this.#bounds.height) };
    this.#applyCamera();
  }

  /** Return the pixels per unit of the picture. */
  #getScale() {
    const { clientWidth, clientHeight } = this.#element;
    return this.#camera.zoom * Math.min(MAX_FIT_SCALE, clientWidth / this.#bounds.width, clientHeight / this.#bounds.height);
  }

  #applyCamera() {
    const scale = this.#getScale();
    if (!scale) return;
    const [width, height] = [this.#element.clientWidth / scale, this.#element.clientHeight / scale];
    const left = this.#bounds.left + this.#camera.x * this.#bounds.width - width / 2;
    const top = this.#bounds.top + this.#camera.y * this.#bounds.height - height / 2;
    this.#element.firstChild?.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
    this.#element.classList.toggle("zoomed", this.#camera.zoom > 1);
  }
}

function computeBounds(points) {
  if (!points.length) return computeBounds([[0, 0]]);
  const [xs, ys] = [points.map(([x]) => x), points.map(([, y]) => y)];
  const [left, top] = [Math.min(...xs) - MARGIN, Math.min(...ys) - MARGIN];
  return { left, top, width: Math.max(...xs) + MARGIN - left, height: Math.max(...ys) + MARGIN - top };
}

const renderGroup = (classNames, { isSelected, isDimmed }, names, title, ...children) => svg("g",
  { class: [...classNames, isSelected && "selected", isDimmed && "dimmed"].filter(Boolean).join(" "), "data-names": names && JSON.stringify(names) },
  title && svg("title", {}, title), children);

function renderNode(node) {
  const { x, y, width, height, label } = node;
  const maxLength = width - MIN_LABEL_PADDING;
  const compression = measureLabel(label) > maxLength ? { textLength: maxLength, lengthAdjust: "spacingAndGlyphs" } : {};
  return renderGroup(["node", node.className], node, node.names, node.title,
    svg("rect", { x: x - width / 2, y: y - height / 2, width, height, rx: 4 }), svg("text", { x, y, ...compression }, label));
}

const getDistance = ([x1, y1], [x2, y2]) => Math.hypot(x2 - x1, y2 - y1);

/** Split the polyline `points` at `distance` from its start. Return the rest, and the angle of the line there. */
function cutPolyline([start, next, ...rest], distance) {
  const length = getDistance(start, next);
  if (distance > length && rest.length) return cutPolyline([next, ...rest], distance - length);
  const angle = Math.atan2(next[1] - start[1], next[0] - start[0]);
  const step = Math.min(distance, length);
  return { points: [[start[0] + step * Math.cos(angle), start[1] + step * Math.sin(angle)], next, ...rest], angle };
}

const renderMarker = ([x, y], angle, attributes) => svg("path", { ...attributes, transform: `translate(${x} ${y}) rotate(${(180 * angle) / Math.PI})` });

/** A line without a `link` comes from an unreported cause. */
function renderLine(line) {
  const link = line.link ?? LATENT_LINK;
  const width = (1 + 3 * Math.min(1, link.size)) * (link.confirmed ? 1 : 0.6);
  const length = line.points.reduce((total, point, i) => total + (i && getDistance(line.points[i - 1], point)), 0);
  const headLength = Math.min(length / 2.5, 6 + 1.5 * width);
  let { points } = line;
  const heads = Array.from({ length: link.directionCount }, () => {
    const reversedPoints = [...points].reverse();
    ({ points } = cutPolyline(reversedPoints, 0.9 * headLength));
    const [tip, base] = [reversedPoints[0], points[0]];
    return renderMarker(tip, Math.atan2(base[1] - tip[1], base[0] - tip[0]), { class: "head", d: `M0 0l${headLength} ${-headLength / 2}v${headLength}Z` });
  });
  const middle = cutPolyline(line.points, length / 2);
  const d = `M${points.join("L")}`;
  return renderGroup(["link", getSignClass(link), !link.confirmed && "likely", !line.link && "latent", link.isBroken && "broken"], line, link.names, link.names && formatPair(link),
    svg("path", { class: "hit-area", d }), svg("path", { class: "route", d, "stroke-width": width }), heads,
    link.isBroken && renderMarker(middle.points[0], middle.angle, { d: "M-6 -6l12 12M-6 6l12 -12", "stroke-width": 2.5 }),
    link.sign < 0 && renderMarker(middle.points[0], middle.angle, { d: "M-2 -5v10M2 -5v10", "stroke-width": 1.5 }));
}
