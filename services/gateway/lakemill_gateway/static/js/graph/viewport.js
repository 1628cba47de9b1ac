// Pan and zoom. A point of the layout is drawn at `point * scale + (x, y)`.
import { useLayoutEffect, useRef, useState } from "../view.js";

const MARGIN = { x: 28, y: 60 };
const SCALES = { least: 0.02, opening: 0.3, readable: 0.8, most: 2 };
// A press that moves less than this many pixels is a click.
const DRAG_PIXELS = 4;

const clamp = (scale, most = SCALES.most) => Math.min(most, Math.max(SCALES.least, scale));

/**
 * Until the user moves it, the view fits the box `start`, or else the whole layout, and follows the frame's size.
 * The box `target` is brought into sight. With `showsAll`, that does not cost the sight of the rest.
 */
export function useViewport(frame, layout, { target, start, showsAll }) {
  const size = useSize(frame);
  const [moved, setMoved] = useState(null);
  const centredOn = ({ x = 0, y = 0, width, height }, scale) => ({
    x: size.width / 2 - (x + width / 2) * scale,
    y: size.height / 2 - (y + height / 2) * scale,
    scale,
  });
  const byHeight = (box) => (size.height - 2 * MARGIN.y) / box.height;
  const fitting = (box) => clamp(Math.min((size.width - 2 * MARGIN.x) / box.width, byHeight(box)), 1);
  // What would be too small to read opens at its left end. A packed graph is an overview, and keeps its whole height.
  const first = start ?? layout;
  const least = Math.min(SCALES.opening, layout.isPacked && !start ? byHeight(layout) : 1);
  const opening = centredOn(first, Math.max(fitting(first), least));
  const isMoved = moved?.layout === layout;
  const view = isMoved ? moved : { ...opening, x: Math.max(opening.x, MARGIN.x - (first.x ?? 0) * opening.scale) };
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
    if (!target || !size.width || (showsAll && !isMoved && fitting(layout) >= SCALES.opening)) return;
    const corners = [
      [0, 0],
      [target.width, target.height],
    ];
    const isWhole = corners.every(([x, y]) => sees({ x: target.x + x, y: target.y + y, width: 0, height: 0 }));
    const scale = view.scale <= SCALES.opening ? SCALES.readable : view.scale;
    // Pinned even when it stays, or the drawer that opens would refit the graph under the pointer.
    move(isWhole && scale === view.scale ? view : centredOn(target, scale));
  }, [target, size]);

  function zoom(factor, atX = size.width / 2, atY = size.height / 2) {
    const { x, y, scale } = latest.current;
    const ratio = clamp(scale * factor) / scale;
    move({ x: atX - (atX - x) * ratio, y: atY - (atY - y) * ratio, scale: scale * ratio });
  }

  const pan = (across, down) => move({ ...latest.current, x: latest.current.x + across, y: latest.current.y + down });
  const fit = () => move(centredOn(layout, fitting(layout)));
  return { view, isMeasured: size.width > 0, sees, zoom, fit, handlers: useGestures(frame, pan, zoom) };
}

/** The handlers by which a drag pans, and a wheel or a pinch zooms. */
function useGestures(frame, pan, zoom) {
  // Where each pressed pointer last moved the view, by its id.
  const pressed = useRef(new Map()).current;
  const placeOf = ({ clientX, clientY }) => {
    const { left, top } = frame.current.getBoundingClientRect();
    return { x: clientX - left, y: clientY - top };
  };
  const distance = (one, other) => Math.hypot(one.x - other.x, one.y - other.y);

  function onWheel(event) {
    event.preventDefault();
    // A pinch on a trackpad arrives as small steps of the wheel, with Ctrl.
    const step = Math.max(-0.4, Math.min(0.4, event.deltaY * (event.ctrlKey ? 0.01 : 0.002)));
    zoom(Math.exp(-step), placeOf(event).x, placeOf(event).y);
  }

  function onPointerMove(event) {
    const [id, before, now] = [event.pointerId, pressed.get(event.pointerId), placeOf(event)];
    if (!before || !event.buttons) return;
    if (!frame.current.hasPointerCapture(id) && distance(before, now) <= DRAG_PIXELS) return;
    // With the pointer captured, the node under it gets no click.
    frame.current.setPointerCapture(id);
    pressed.set(id, now);
    const [, other] = [...pressed].find(([each]) => each !== id) ?? [];
    if (other) zoom(distance(now, other) / (distance(before, other) || 1), other.x, other.y);
    else pan(now.x - before.x, now.y - before.y);
  }

  function onPointerDown(event) {
    if (event.isPrimary) pressed.clear();
    pressed.set(event.pointerId, placeOf(event));
  }

  const release = (event) => pressed.delete(event.pointerId);
  return { onWheel, onPointerMove, onPointerDown, onPointerUp: release, onPointerCancel: release };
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
