// One node on the canvas.
import { withParams } from "../address.js";
import { capital, count, dotted, duration } from "../format.js";
import { Icon } from "../parts/icons.js";
import { html } from "../view.js";

export const nodeLink = (id) => withParams({ model: id, column: "" });

/** From afar, a card is a tile of its state's colour with only its name. */
export function Card({ node, box, result, emphasis, isFar }) {
  const state = result?.state ?? "none";
  const attributes = {
    class: `node ${node.isSource ? "source" : "model"} ${state} ${emphasis} ${isFar ? "far" : ""}`,
    style: { left: box.x, top: box.y, width: box.width, height: box.height },
    href: nodeLink(node.id),
    title: node.label,
    "aria-label": `${node.isSource ? "Source" : "Model"} ${node.label}${result ? `, ${state}` : ""}`,
    "aria-current": emphasis === "selected",
    // The arrow keys move between nodes. Tab would have a thousand stops.
    tabindex: -1,
    onDragStart: (event) => event.preventDefault(),
  };
  if (isFar) return html`<a ...${attributes}><b>${node.label}</b></a>`;
  const name = html`<span class="name"><${Icon} name=${node.kind} /><b>${node.label}</b></span>`;
  if (node.isSource) return html`<a ...${attributes}>${name}${result && html`<${Icon} name=${state} />`}</a>`;
  const unbuilt = node.kind === "ephemeral" ? "Inlined" : "No result";
  return html`
    <a ...${attributes}>
      ${name}
      <span class="about"><span>${dotted(node.table?.schema, node.kind)}</span><${TestCount} tests=${result?.tests} /></span>
      <span class="result"><${Icon} name=${state} />${result ? capital(state) : unbuilt}<span>${cost(result)}</span></span>
    </a>`;
}

function cost(result) {
  if (result?.state !== "built") return "";
  return result.rows === undefined ? duration(result.seconds) : count(result.rows, "row");
}

function TestCount({ tests }) {
  if (!tests?.length) return null;
  const worst = ["failed", "warned", "passed"].find((verdict) => tests.some((test) => test.verdict === verdict));
  const passed = tests.filter((test) => test.verdict === "passed").length;
  return html`<span class="tests ${worst}" title="Tests passed"><${Icon} name="test" />${passed}/${tests.length}</span>`;
}
