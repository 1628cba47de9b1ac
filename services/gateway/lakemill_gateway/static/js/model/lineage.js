// One column's lineage as a graph, across projects. It takes the place of the project's graph.
import { params, projectLink, queryOf, withParams } from "../address.js";
import { count, dotted, tableName } from "../format.js";
import { Canvas } from "../graph/canvas.js";
import { placedAt } from "../graph/card.js";
import { layOut } from "../graph/layout.js";
import { useLoad } from "../loading.js";
import { Icon } from "../parts/icons.js";
import { Diagnostics, Loaded } from "../parts/states.js";
import { html, useMemo, useRef } from "../view.js";
import { quoted } from "./loading.js";

const SOURCE_NAMES = { file: "Source file", attached: "Attached source" };

export const tracedTable = (node) => node.tables.find((table) => tableName(table) === params().table) ?? node.table;

export function ColumnLineage({ project, version, node, nodes }) {
  const traced = { table: tracedTable(node), column: params().column };
  // Only current versions are traced across projects.
  const scope = version === project.current_version ? {} : { project: project.id, version };
  const column = `${quoted(traced.table)}."${traced.column.replaceAll('"', '""')}"`;
  const lineage = useLoad(`/lineage${queryOf({ column, ...scope })}`, { revision: version });
  return html`
    <div class="graph">
      <div class="controls top">
        <a class="button" href=${withParams({ column: "", table: "" })}><${Icon} name="close" />Lineage of ${traced.column}</a>
      </div>
      <${Loaded} from=${lineage}>${({ columns }) => html`<${Drawn} ...${{ columns, traced, nodes }} />`}<//>
    </div>`;
}

function Drawn({ columns, traced, nodes }) {
  const [layout, selected] = useMemo(() => {
    const found = columnNodes(traced, [...columns.upstream, ...columns.downstream]);
    return [layOut(found), found[0]];
  }, [columns]);
  const sources = [...layout.boxes.keys()].filter((each) => each.isOrigin);
  const card = (column, box, isFar) => html`
    <${ColumnCard} key=${column.id} href=${linkOf(column, nodes)} isSelected=${column === selected} ...${{ column, box, isFar }} />`;
  return html`
    <${Canvas} frame=${useRef()} label="Lineage of ${traced.column}" showsAll ...${{ layout, selected, card }} />
    <div class="controls legend">
      <${Diagnostics} kind="warned" diagnostics=${columns.warnings} />
      <p class="hint">${dotted(count(layout.boxes.size, "column"), `${count(sources.length, "source")}, dashed`)}</p>
    </div>`;
}

/** The traced column comes first. `isOrigin` marks where its values come from. */
function columnNodes(traced, edges) {
  const found = new Map();
  const nodeOf = ({ table, column, kind }) => {
    const place = [table.schema, table.name].filter(Boolean).join(".");
    const id = JSON.stringify([place, column]).toLowerCase();
    const label = place.length > column.length ? place : column;
    if (!found.has(id)) found.set(id, { id, label, place, column, kind, parents: [], children: [] });
    return found.get(id);
  };
  nodeOf(traced);
  for (const edge of edges) {
    const [from, to] = [nodeOf(edge.source), nodeOf(edge.target)];
    to.model = edge.model;
    // An incremental model may read its own column.
    if (from === to || to.parents.includes(from)) continue;
    to.parents.push(from);
    from.children.push(to);
  }
  for (const node of found.values()) node.isOrigin = !node.parents.length;
  return [...found.values()];
}

function linkOf({ model, place, column }, nodes) {
  const values = { panel: "columns", column, table: place };
  const own = nodes.values().find((node) => node.tables.some((table) => tableName(table) === place));
  if (own) return withParams({ model: own.id, ...values });
  return model && projectLink(model.project, "", { model: model.model, ...values });
}

function ColumnCard({ column: { column, place, kind, model, isOrigin }, box, href, isSelected, isFar }) {
  const role = isOrigin ? (SOURCE_NAMES[kind] ?? "Source") : `${model.model} in ${model.project}`;
  return html`
    <a class="node model column ${isOrigin ? "origin" : "none"} ${isSelected ? "selected" : ""} ${isFar ? "far" : ""}"
      ...${placedAt(box)} href=${href} title="${place}.${column}" aria-label="${isOrigin ? role : "Column"} ${place}.${column}">
      <span class="name"><b>${column}</b></span>
      <span class="about"><span>${place}</span></span>
      ${!isFar && html`<span class="result">${role}</span>`}
    </a>`;
}
