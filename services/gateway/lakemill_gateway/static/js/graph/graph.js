// The graph of models, with its controls. The selected node, the focus and the open folders live in the address.
import { go, params, withParams } from "../address.js";
import { count, dotted, stateName } from "../format.js";
import { useKeys } from "../loading.js";
import { Filter } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { html, useCallback, useLayoutEffect, useMemo, useRef, useState } from "../view.js";
import { Canvas, MOST_EDGES } from "./canvas.js";
import { Card, FolderCard, nodeLink } from "./card.js";
import { layOutByFolder, openFolders, withOpen } from "./folders.js";
import { layOut } from "./layout.js";
import { around } from "./nodes.js";
import { matching, Search } from "./search.js";

// A graph with more nodes than this opens by folder, and a search in it leads to a focus.
const MOST_AT_A_GLANCE = 25;
const DEPTHS = [
  ["1", "Neighbours"],
  ["2", "Two steps away"],
  ["all", "All upstream and downstream"],
];

/** `nodes` is from `graphOf`, and `results` a Map by model of step results, or the like. */
export function Graph({ nodes, results }) {
  const { model, focus } = params();
  const selected = nodes.get(model);
  const { layout, shown, centre, isGrouped, hasFolders } = useShown(nodes, selected);
  const [text, setText] = useState("");
  const matches = useMemo(() => matching(nodes, results, text), [nodes, results, text]);
  const frame = useRef();
  // A drawer that closes takes the keyboard with it.
  const hadDrawer = useRef(false);
  useLayoutEffect(() => {
    if (hadDrawer.current && document.activeElement === document.body) frame.current.focus();
    hadDrawer.current = Boolean(selected);
  }, [selected]);

  // What is selected stays in sight, in its folder.
  const keepingSelected = (changes) =>
    withOpen([...openFolders(), ...(selected && hasFolders ? [selected.folder] : [])], changes);
  const isLarge = nodes.size > MOST_AT_A_GLANCE;
  // The whole of a large graph needs the drawer's room too.
  const whole = () => (isLarge ? withParams : keepingSelected)({ focus: "", depth: "", ...(isLarge && { model: "" }) });
  const toggleFocus = () => go(centre ? whole() : withParams({ focus: model }));
  useKeys({ f: toggleFocus });

  function pick(node) {
    if (node) go(nodeLink(node.id, !centre && isLarge && { focus: node.id }));
    frame.current.focus();
  }

  function onKeyDown(event) {
    if (!event.key.startsWith("Arrow") || event.altKey || event.metaKey) return;
    event.preventDefault();
    const next = selected ? beside(selected, event.key, layout.boxes) : shown.find((node) => layout.boxes.has(node));
    if (next) go(nodeLink(next.id), { replace: true });
  }

  const card = useCallback(
    (node, box, isFar) => {
      const isDimmed = matches && !(node.members ?? [node]).some((each) => matches.has(each));
      const look = { node, box, isFar, emphasis: node === selected ? "selected" : isDimmed ? "dimmed" : "" };
      return node.members
        ? html`<${FolderCard} key=${node.id} ...${look} results=${results} />`
        : html`<${Card} key=${node.id} ...${look} result=${results.get(node.id)} />`;
    },
    [nodes, results, matches, location.search],
  );
  const lastOpened = [...(layout.frames ?? [])].find(([folder]) => folder.label === openFolders().at(-1));
  const unknown = [model, focus].find((name) => name && !nodes.has(name) && !results.has(name));
  return html`
    <div class="graph">
      <div class="controls top">
        <${Search} text=${text} onText=${setText} matches=${matches} onDone=${pick} />
        ${
          hasFolders &&
          html`
          <button aria-pressed=${isGrouped} disabled=${Boolean(centre)}
            onClick=${() => go(keepingSelected({ group: isGrouped ? "none" : "folder" }))}><${Icon} name="folder" />Folders</button>`
        }
        ${
          (selected || centre) &&
          html`
          <button aria-pressed=${Boolean(centre)} title="Only a model's neighbours (F)" onClick=${toggleFocus}>
            <${Icon} name="focus" />${centre ? "Show all" : "Focus"}
          </button>`
        }
        ${centre && html`<${Filter} name="depth" label="Reach of the focus" options=${DEPTHS} initial="1" />`}
        ${unknown && html`<p class="message warned" role="alert">There is no model “${unknown}” in this version.</p>`}
      </div>
      <${Canvas} label="Graph. The arrow keys move between models." start=${lastOpened?.[1]} showsAll=${Boolean(centre)}
        ...${{ frame, layout, selected, card, onKeyDown }} />
      <${Legend} ...${{ nodes, shown, layout, results }} onPick=${setText} />
    </div>`;
}

/** What the address asks to see: the neighbours of `centre` if there is one, and else all, perhaps by folder. */
function useShown(nodes, selected) {
  const { focus, depth, group, open } = params();
  const reach = depth === "all" ? Infinity : Number(depth) || 1;
  const all = useMemo(() => [...nodes.values()], [nodes]);
  const folders = useMemo(() => new Set(all.filter((node) => !node.isSource).map((node) => node.folder)), [nodes]);
  const hasFolders = folders.size > 1;
  const isGrouped = hasFolders && (group ? group === "folder" : all.length > MOST_AT_A_GLANCE);
  const asked = nodes.get(focus);
  // A model that is picked out of sight becomes the focus. The address says so, and so the focus outlasts the drawer.
  const isHidden =
    selected && (asked ? !around(asked, reach).includes(selected) : isGrouped && !openFolders().includes(selected.folder));
  const centre = isHidden ? selected : asked;
  useLayoutEffect(() => void (isHidden && go(withParams({ focus: selected.id }), { replace: true })));
  const shown = useMemo(() => (centre ? around(centre, reach) : all), [all, centre, reach]);
  const layout = useMemo(
    () => (isGrouped && !centre ? layOutByFolder(all, openFolders()) : layOut(shown)),
    [shown, isGrouped, isGrouped && open],
  );
  return { layout, shown, centre, isGrouped, hasFolders };
}

function Legend({ nodes, shown, layout, results, onPick }) {
  const states = Map.groupBy(
    shown.filter((node) => results.has(node.id)),
    (node) => results.get(node.id).state,
  );
  const edges = count(layout.edges.length, "edge");
  const hint = dotted(
    shown.length < nodes.size && `${shown.length.toLocaleString("en")} of ${count(nodes.size, "node")}, with ${edges}`,
    layout.frames && "Select a folder to open it",
    layout.edges.length > MOST_EDGES && `Of the ${edges}, only the selected model's are drawn`,
  );
  return html`
    <div class="controls legend">
      ${[...states.keys()].sort().map(
        (state) => html`
        <button class=${state} title="Find these" onClick=${() => onPick(stateName(state))}>
          <i />${stateName(state)}<span class="muted">${states.get(state).length}</span>
        </button>`,
      )}
      ${hint && html`<p class="hint">${hint}</p>`}
    </div>`;
}

/** The nearest parent, child, or node of the same column, in the direction of an arrow key. */
function beside(node, key, boxes) {
  const here = boxes.get(node);
  const drop = (other) => boxes.get(other).y + boxes.get(other).height / 2 - (here.y + here.height / 2);
  const inColumn = (sign) =>
    [...boxes.keys()].filter((other) => !other.members && boxes.get(other).x === here.x && drop(other) * sign > 0);
  const candidates = {
    ArrowLeft: node.parents,
    ArrowRight: node.children,
    ArrowUp: inColumn(-1),
    ArrowDown: inColumn(1),
  };
  return candidates[key].filter((other) => boxes.has(other)).sort((a, b) => Math.abs(drop(a)) - Math.abs(drop(b)))[0];
}
