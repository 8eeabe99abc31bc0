// Translates mouse, touch and keyboard events on an element into pan, zoom and click callbacks.

const KEY_PAN_OFFSETS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };
const KEY_ZOOM_FACTORS = { "+": 1.4, "=": 1.4, "-": 1 / 1.4 };
const MAX_CLICK_DRAG_PIXELS = 5;

export function addGestureListeners(element, { onPan, onZoom, onReset, onClick }) {
  const activePointers = new Map();
  const getPoint = (event) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: event.clientX - left, y: event.clientY - top };
  };
  const getDistance = (p, q) => Math.hypot(p.x - q.x, p.y - q.y) || 1;
  let dragDistance = 0;

  element.addEventListener("pointerdown", (event) => {
    element.setPointerCapture(event.pointerId);
    activePointers.set(event.pointerId, getPoint(event));
    dragDistance = 0;
  });
  element.addEventListener("pointermove", (event) => {
    const [previous, current] = [activePointers.get(event.pointerId), getPoint(event)];
    if (!previous) return;
    const pinchAnchor = [...activePointers.values()].find((point) => point !== previous);
    activePointers.set(event.pointerId, current);
    dragDistance += getDistance(previous, current);
    if (pinchAnchor) onZoom(getDistance(current, pinchAnchor) / getDistance(previous, pinchAnchor), pinchAnchor);
    else onPan(current.x - previous.x, current.y - previous.y);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    element.addEventListener(type, (event) => activePointers.delete(event.pointerId));
  }
  element.addEventListener("click", (event) => dragDistance <= MAX_CLICK_DRAG_PIXELS && onClick(getPoint(event)));
  element.addEventListener("wheel", (event) => {
    // Until the element has the focus, the wheel scrolls the page.
    if (!event.ctrlKey && document.activeElement !== element) return;
    event.preventDefault();
    onZoom(Math.exp(-event.deltaY / 400), getPoint(event));
  }, { passive: false });
  element.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key in KEY_PAN_OFFSETS) onPan(...KEY_PAN_OFFSETS[event.key]);
    else if (event.key in KEY_ZOOM_FACTORS) onZoom(KEY_ZOOM_FACTORS[event.key]);
    else if (event.key === "0") onReset();
    else return;
    event.preventDefault();
  });
}
