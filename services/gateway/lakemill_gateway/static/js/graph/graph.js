// The canvas with its controls. The selected node and the focus live in the address.
import { go, params, withParams } from "../address.js";
import { capital } from "../format.js";
import { useKeys } from "../loading.js";
import { Filter } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { html, useMemo, useRef, useState } from "../view.js";
import { Card, nodeLink } from "./card.js";
import { layOut } from "./layout.js";
import { around } from "./nodes.js";
import { matching, Search } from "./search.js";
import { useViewport } from "./viewport.js";

// Below the first scale, cards become tiles with one large name. Below the second, not even that can be read.
const FAR_SCALE = 0.45;
const NAMELESS_SCALE = 0.19;
const ZOOM_STEP = 1.3;
const DEPTHS = [
  ["1", "Neighbours"],
  ["2", "Two steps away"],
  ["all", "All upstream and downstream"],
];

/** `nodes` is from `graphOf`, and `results` a Map of step results by model. */
export function Graph({ nodes, results }) {
  const { model, focus, depth = "1" } = params();
  const selected = nodes.get(model);
  const reach = Number(depth) || Infinity;
  const whole = useMemo(() => layOut([...nodes.values()]), [nodes]);
  const centre = centreOf(whole, nodes.get(focus), selected, reach);
  const layout = useMemo(() => (centre ? layOut(around(centre, reach)) : whole), [whole, centre, reach]);
  const [text, setText] = useState("");
  const matches = useMemo(() => matching(nodes, results, text), [nodes, results, text]);
  const frame = useRef();
  const viewport = useViewport(frame, layout, layout.boxes.get(selected));
  const toggleFocus = () =>
    go(withParams({ focus: centre ? "" : model, depth: "", ...(whole.isPacked && { model: "" }) }));
  const [zoomIn, zoomOut] = [() => viewport.zoom(ZOOM_STEP), () => viewport.zoom(1 / ZOOM_STEP)];
  useKeys({ "+": zoomIn, "=": zoomIn, "-": zoomOut, 0: viewport.fit, f: toggleFocus });

  function onKeyDown(event) {
    if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = selected ? beside(selected, event.key, layout.boxes) : layout.boxes.keys().next().value;
    // Kept here, since the card that has it may leave the screen.
    frame.current.focus();
    if (next) go(nodeLink(next.id), { replace: true });
  }

  return html`
    <div class="graph">
      <div class="controls top">
        <${Search} text=${text} onText=${setText} matches=${matches} onDone=${() => frame.current.focus()} />
        ${
          (selected || centre) &&
          html`
          <button aria-pressed=${Boolean(centre)} title="Only a model's neighbours (F)" onClick=${toggleFocus}>
            <${Icon} name="focus" />${centre ? "Show all" : "Focus"}
          </button>`
        }
        ${centre && html`<${Filter} name="depth" label="Reach of the focus" options=${DEPTHS} initial="1" />`}
      </div>
      <div class="canvas" ref=${frame} tabindex="0" role="group" aria-label="Graph. The arrow keys move between models."
        onKeyDown=${onKeyDown} ...${viewport.handlers}>
        ${viewport.isMeasured && html`<${Drawing} ...${{ layout, viewport, results, selected, matches }} />`}
      </div>
      <${Legend} nodes=${layout.boxes.keys()} results=${results} onPick=${setText} />
      <div class="controls zoom card">
        <button class="plain" aria-label="Zoom in" title="Zoom in (+)" onClick=${zoomIn}><${Icon} name="plus" /></button>
        <button class="plain" aria-label="Zoom out" title="Zoom out (-)" onClick=${zoomOut}><${Icon} name="minus" /></button>
        <button class="plain" aria-label="Fit" title="Fit (0)" onClick=${viewport.fit}><${Icon} name="fit" /></button>
      </div>
    </div>`;
}

/** The node whose neighbours alone are shown, if there is one. */
function centreOf(whole, focus, selected, reach) {
  if (focus && (!selected || around(focus, reach).includes(selected))) return focus;
  // A focus moves to a model that is picked outside it. In a packed graph, only a focus can show a model's edges.
  return focus || whole.isPacked ? selected : undefined;
}

function Drawing({ layout, viewport: { view, sees }, results, selected, matches }) {
  const isFar = view.scale < FAR_SCALE;
  const emphasis = (node) => (node === selected ? "selected" : matches && !matches.has(node) ? "dimmed" : "");
  // Near, only the cards in sight are made. From afar all are, once, and moving about changes one transform.
  const cards = useMemo(
    () =>
      [...layout.boxes]
        .filter(([, box]) => isFar || sees(box))
        .map(
          ([node, box]) => html`
      <${Card} key=${node.id} result=${results.get(node.id)} emphasis=${emphasis(node)} ...${{ node, box, isFar }} />`,
        ),
    [layout, results, matches, location.search, isFar || view],
  );
  const [faint, strong] = useMemo(() => {
    const own = layout.edges.filter(({ from, to }) => from === selected || to === selected);
    // Packed, the edges would run under other cards and hide one another.
    return [layout.isPacked ? [] : layout.edges, own].map((edges) => edges.map((edge) => edge.path).join(""));
  }, [layout, selected]);
  const transform = `translate(${view.x}px, ${view.y}px) scale(${view.scale})`;
  return html`
    <div class=${view.scale < NAMELESS_SCALE ? "drawing nameless" : "drawing"} style=${{ transform }}>
      <svg aria-hidden="true" stroke-width=${Math.max(1.5, 1 / view.scale)}>
        <path class="edges" d=${faint} /><path class="edges strong" d=${strong} />
      </svg>
      ${cards}
    </div>
    ${layout.isPacked && !selected && html`<p class="hint">A block for each layer. Select a model to see its edges.</p>`}`;
}

function Legend({ nodes, results, onPick }) {
  const states = Map.groupBy(
    [...nodes].filter((node) => results.has(node.id)),
    (node) => results.get(node.id).state,
  );
  return html`
    <div class="controls legend">
      ${[...states.keys()].sort().map(
        (state) => html`
        <button class=${state} title="Find these" onClick=${() => onPick(state)}>
          <i />${capital(state)}<span class="muted">${states.get(state).length}</span>
        </button>`,
      )}
    </div>`;
}

/** The nearest parent, child, or node of the same column, in the direction of an arrow key. */
function beside(node, key, boxes) {
  const here = boxes.get(node);
  const drop = (other) => boxes.get(other).y + boxes.get(other).height / 2 - (here.y + here.height / 2);
  const inColumn = (sign) =>
    [...boxes.keys()].filter((other) => boxes.get(other).x === here.x && drop(other) * sign > 0);
  const candidates = {
    ArrowLeft: node.parents,
    ArrowRight: node.children,
    ArrowUp: inColumn(-1),
    ArrowDown: inColumn(1),
  };
  return candidates[key].filter((other) => boxes.has(other)).sort((a, b) => Math.abs(drop(a)) - Math.abs(drop(b)))[0];
}
