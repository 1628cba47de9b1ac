// Draws a layout that can be panned and zoomed.
import { useKeys } from "../loading.js";
import { Icon } from "../parts/icons.js";
import { html, useMemo } from "../view.js";
import { pathOf } from "./layout.js";
import { useViewport } from "./viewport.js";

// Below the first scale, cards become tiles with one large name. Below the second, not even that can be read.
const FAR_SCALE = 0.55;
const NAMELESS_SCALE = 0.19;
const ZOOM_STEP = 1.3;
// More would make each move of the view slow.
export const MOST_EDGES = 5000;

/**
 * `card(node, box, isFar)` draws a node or a frame. It is called again only when it is another function.
 * `frame` is a ref for the element. `start` and `showsAll` are as for `useViewport`.
 */
export function Canvas({ frame, label, layout, selected, card, start, showsAll, onKeyDown }) {
  const viewport = useViewport(frame, layout, { target: layout.boxes.get(selected), start, showsAll });
  const [zoomIn, zoomOut] = [() => viewport.zoom(ZOOM_STEP), () => viewport.zoom(1 / ZOOM_STEP)];
  useKeys({ "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: viewport.fit });
  // The keyboard stays with the canvas, since a card that has it may leave the screen.
  return html`
    <div class="canvas" ref=${frame} tabindex="0" role="group" aria-label=${label} onKeyDown=${onKeyDown}
      onClick=${() => frame.current.focus()} ...${viewport.handlers}>
      ${viewport.isMeasured && html`<${Drawing} ...${{ layout, viewport, selected, card }} />`}
    </div>
    <div class="controls zoom card">
      <button class="plain" aria-label="Zoom in" title="Zoom in (+)" onClick=${zoomIn}><${Icon} name="plus" /></button>
      <button class="plain" aria-label="Zoom out" title="Zoom out (-)" onClick=${zoomOut}><${Icon} name="minus" /></button>
      <button class="plain" aria-label="Fit" title="Fit (0)" onClick=${viewport.fit}><${Icon} name="fit" /></button>
    </div>`;
}

function Drawing({ layout, viewport: { view, sees }, selected, card }) {
  const isFar = view.scale < FAR_SCALE;
  // Near, only the cards in sight are made. From afar all are, once, and moving about changes one transform.
  const [frames, cards] = useMemo(
    () =>
      [layout.frames ?? [], layout.boxes].map((boxes) =>
        [...boxes].filter(([, box]) => isFar || sees(box)).map(([node, box]) => card(node, box, isFar)),
      ),
    [layout, card, isFar || view],
  );
  const draw = (edges) =>
    edges.map(({ from, bends, to }) => pathOf(layout.boxes.get(from), bends, layout.boxes.get(to))).join("");
  const all = useMemo(() => draw(layout.edges.length > MOST_EDGES ? [] : layout.edges), [layout]);
  const own = useMemo(() => draw(layout.edges.filter(({ from, to }) => [from, to].includes(selected))), [layout, selected]);
  const style = {
    transform: `translate(${view.x}px, ${view.y}px) scale(${view.scale})`,
    // In steps, because each change lays out every name again.
    "--scale": String(Math.max(0.1, Math.round(view.scale * 10) / 10)),
  };
  return html`
    <div class=${view.scale < NAMELESS_SCALE ? "drawing nameless" : "drawing"} style=${style}>
      ${frames}
      <svg aria-hidden="true" stroke-width=${Math.max(1.5, 0.8 / view.scale)}>
        <path class="edges" d=${all} /><path class="edges strong" d=${own} />
      </svg>
      ${cards}
    </div>`;
}
