// The cards on the canvas: a model's, a source's and a folder's.
import { params, withParams } from "../address.js";
import { count, dotted, duration, stateName } from "../format.js";
import { Icon } from "../parts/icons.js";
import { html } from "../view.js";
import { openFolders, withOpen } from "./folders.js";

// A folder takes the colour of the first of these that one of its models has.
const BY_URGENCY = "failed running staged pending skipped cancelled outdated unbuilt built unchanged".split(" ");

export const nodeLink = (id, changes) => withParams({ model: id, column: "", table: "", ...changes });

/** The attributes that put a link in a box of the layout, and let a drag on it move the view. */
export const placedAt = ({ x, y, width, height }) => ({
  style: { left: x, top: y, width, height },
  onDragStart: (event) => event.preventDefault(),
});

/** Lets a long name wrap between its words. */
const breakable = (name) => name.split(/(?<=[_/.])/).flatMap((part, index) => (index ? [html`<wbr />`, part] : part));

/** From afar, a card is a tile of its state's colour with only its name. */
export function Card({ node, box, result, emphasis, isFar }) {
  const state = result?.state ?? "none";
  const attributes = {
    ...placedAt(box),
    class: `node ${node.isSource ? "source" : "model"} ${state} ${emphasis} ${isFar ? "far" : ""}`,
    href: nodeLink(node.id),
    title: node.label,
    "aria-label": `${node.isSource ? "Source" : "Model"} ${node.label}${result ? `, ${stateName(state)}` : ""}`,
    "aria-current": emphasis === "selected",
    // The arrow keys move between nodes. Tab would have a thousand stops.
    tabindex: -1,
  };
  if (isFar) return html`<a ...${attributes}><b>${breakable(node.label)}</b></a>`;
  const name = html`<span class="name"><${Icon} name=${node.kind} /><b>${node.label}</b></span>`;
  if (node.isSource) return html`<a ...${attributes}>${name}${result && html`<${Icon} name=${state} />`}</a>`;
  const unknown = node.kind === "ephemeral" ? "Inlined" : "No result";
  return html`
    <a ...${attributes}>
      ${name}
      <span class="about"><span>${dotted(node.table?.schema, node.kind)}</span><${TestCount} tests=${result?.tests} /></span>
      <span class="result"><${Icon} name=${state} />${result ? stateName(state) : unknown}<span>${cost(result)}</span></span>
    </a>`;
}

function cost(result) {
  if (result?.state !== "built" || result.seconds === undefined) return "";
  return result.rows === undefined ? duration(result.seconds) : count(result.rows, "row");
}

function TestCount({ tests }) {
  if (!tests?.length) return null;
  const worst = ["failed", "warned", "", "passed"].find((verdict) => tests.some((test) => test.verdict === verdict));
  const passed = tests.filter((test) => test.verdict === "passed").length;
  return html`
    <span class="tests ${worst || "none"}" title="Tests passed"><${Icon} name="test" />${passed}/${tests.length}</span>`;
}

/** Closed, it sums up its models. Open, it is the frame around them, and its name closes it. */
export function FolderCard({ node: { label, members }, box, results, emphasis, isFar }) {
  const size = count(members.length, members[0].isSource ? "source" : "model");
  const name = html`<span class="name"><${Icon} name="folder" /><b>${isFar ? breakable(label) : label}</b></span>`;
  if (openFolders().includes(label)) {
    const others = openFolders().filter((each) => each !== label);
    const href = withOpen(others, members.some(({ id }) => id === params().model) && { model: "" });
    return html`
      <div class="frame" ...${placedAt(box)}>
        <a href=${href} aria-label="Close the folder ${label}">${name}<span class="muted">${size}</span><${Icon} name="close" /></a>
      </div>`;
  }
  const known = members.map(({ id }) => results.get(id)).filter(Boolean);
  const states = Map.groupBy(known, (result) => result.state);
  const state = BY_URGENCY.find((each) => states.has(each)) ?? "none";
  const summary = known.length > 0 && html`<${Icon} name=${state} />${stateName(state)}<span>${states.get(state).length}</span>`;
  return html`
    <a class="node model folder ${state} ${emphasis} ${isFar ? "far" : ""}" ...${placedAt(box)} title=${label}
      href=${withOpen([...openFolders(), label])} aria-label="Open the folder ${label}, ${size}">
      ${name}
      <span class="about"><span>${size}</span><${TestCount} tests=${known.flatMap((result) => result.tests)} /></span>
      ${!isFar && html`<span class="result">${summary}</span>`}
    </a>`;
}
