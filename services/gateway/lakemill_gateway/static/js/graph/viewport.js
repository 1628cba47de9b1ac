// Pan and zoom. A point of the layout is drawn at `point * scale + (x, y)`.
import { useLayoutEffect, useRef, useState } from "../view.js";

const MARGIN = { x: 28, y: 68 };
const SCALES = { least: 0.02, opening: 0.3, tooSmall: 0.5, readable: 0.8, most: 2 };
// A press that moves less than this many pixels is a click.
const DRAG_PIXELS = 4;

const clamp = (scale, most = SCALES.most) => Math.min(most, Math.max(SCALES.least, scale));

/** Until the user moves it, the view follows the frame's size. `target`, a box, is brought into sight. */
export function useViewport(frame, layout, target) {
  const size = useSize(frame);
  const [moved, setMoved] = useState(null);
  const centredOn = (x, y, scale) => ({ x: size.width / 2 - x * scale, y: size.height / 2 - y * scale, scale });
  const whole = (scale) => centredOn(layout.width / 2, layout.height / 2, clamp(scale, 1));
  const byHeight = (size.height - 2 * MARGIN.y) / layout.height;
  const fitting = Math.min((size.width - 2 * MARGIN.x) / layout.width, byHeight);
  // What would be too small to read opens at its left end. A packed graph is an overview, and keeps its whole height.
  const opening = whole(Math.max(fitting, Math.min(SCALES.opening, layout.isPacked ? byHeight : 1)));
  const view = moved?.layout === layout ? moved : { ...opening, x: Math.max(opening.x, MARGIN.x) };
  // Several events may come between two renders, and each must start from the one before.
  const latest = useRef();
  latest.current = view;
  const move = (to) => setMoved((latest.current = { ...to, layout }));

  const sees = (box) =>
    (box.x + box.width) * view.scale + view.x > 0 &&
    box.x * view.scale + view.x < size.width &&
    (box.y + box.height) * view.scale + view.y > 0 &&
    box.y * view.scale + view.y < size.height;

  useLayoutEffect(() => {
    if (!target || !size.width) return;
    const corners = [
      [0, 0],
      [target.width, target.height],
    ];
    const isWhole = corners.every(([x, y]) => sees({ x: target.x + x, y: target.y + y, width: 0, height: 0 }));
    const scale = view.scale < SCALES.tooSmall ? SCALES.readable : view.scale;
    // Pinned even when it stays, or the drawer that opens would refit the graph under the pointer.
    if (isWhole && scale === view.scale) move(view);
    else move(centredOn(target.x + target.width / 2, target.y + target.height / 2, scale));
  }, [target, size]);

  function zoom(factor, atX = size.width / 2, atY = size.height / 2) {
    const { x, y, scale } = latest.current;
    const ratio = clamp(scale * factor) / scale;
    move({ x: atX - (atX - x) * ratio, y: atY - (atY - y) * ratio, scale: scale * ratio });
  }

  function onWheel(event) {
    event.preventDefault();
    const { left, top } = frame.current.getBoundingClientRect();
    // A pinch on a trackpad arrives as small steps of the wheel, with Ctrl.
    const step = Math.max(-0.4, Math.min(0.4, event.deltaY * (event.ctrlKey ? 0.01 : 0.002)));
    zoom(Math.exp(-step), event.clientX - left, event.clientY - top);
  }

  const press = useRef(null);
  function onPointerMove(event) {
    if (!press.current || !event.buttons) return;
    const { from, x, y } = press.current;
    const [across, down] = [event.clientX - x, event.clientY - y];
    if (Math.hypot(across, down) > DRAG_PIXELS) frame.current.setPointerCapture(event.pointerId);
    // With the pointer captured, the node under it gets no click.
    if (frame.current.hasPointerCapture(event.pointerId)) move({ ...from, x: from.x + across, y: from.y + down });
  }

  const handlers = {
    onWheel,
    onPointerMove,
    onPointerDown: (event) => (press.current = { from: view, x: event.clientX, y: event.clientY }),
    onPointerUp: () => (press.current = null),
  };
  return { view, isMeasured: size.width > 0, sees, zoom, fit: () => move(whole(fitting)), handlers };
}

function useSize(element) {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) => setSize(contentRect));
    observer.observe(element.current);
    return () => observer.disconnect();
  }, []);
  return size;
}
