// The columns of a model's tables as the lake has them. The plan's stand in only where the lake cannot be asked.
import { params, withParams } from "../address.js";
import { tableName } from "../format.js";
import { useLoad } from "../loading.js";
import { Section } from "../parts/basics.js";
import { Loaded } from "../parts/states.js";
import { html } from "../view.js";
import { tracedTable } from "./lineage.js";
import { isUnbuilt, loadRows, quoted, WithModel } from "./loading.js";

export const Columns = (props) => html`
  <${WithModel} ...${props}>
    ${({ columns, step: { outputs } }) =>
      outputs.length
        ? outputs.map((output) => html`<${OfTable} ...${props} table=${output.target} declared=${output.columns} planned=${columns} />`)
        : html`<${List} columns=${columns} note="As planned. It makes no table." />`}
  <//>`;

export const SourceColumns = (props) => html`<${OfTable} ...${props} table=${props.node.table} />`;

function OfTable({ project, version, node, result, revision, table, declared = [], planned = [] }) {
  const sql = `select column_name as name, column_type as type from (describe from ${quoted(table)})`;
  const stored = useLoad(sql, { load: loadRows, revision });
  const described = (column) => ({
    ...column,
    description: declared.find(({ name }) => name.toLowerCase() === column.name.toLowerCase())?.description,
  });
  const list = (columns, note) => html`<${List} columns=${columns.map(described)} ...${{ node, table, note }} />`;
  const obstacle =
    (version !== project.current_version && `As planned for version ${version}.`) ||
    (isUnbuilt(stored, result) && "As planned. It has not been built yet.") ||
    (stored.error?.reason === "PERMISSION_DENIED" && "As planned. Your token does not cover its table.");
  const note = result?.status.outdated ? "As the lake has them, until the next build." : "As the lake has them.";
  return html`
    <${Section} title=${tableName(table)}>
      ${
        obstacle
          ? list(planned.length ? planned : declared, obstacle)
          : html`<${Loaded} from=${stored}>${({ rows }) => list(rows.map((row) => JSON.parse(row)), note)}<//>`
      }
    <//>`;
}

function List({ node, table, columns, note }) {
  const item = ({ name, type, description }) => {
    const isTraced = table && params().column === name && tableName(tracedTable(node)) === tableName(table);
    const traced = isTraced || !table ? { column: "", table: "" } : { column: name, table: tableName(table) };
    return html`
      <li aria-current=${isTraced}>
        <a class="row" href=${withParams(traced)}><span class="strong">${name}</span><span class="type push">${type}</span></a>
        ${description && html`<p class="muted">${description}</p>`}
      </li>`;
  };
  if (!columns.length) return html`<p class="muted">Its columns are not known. ${note}</p>`;
  return html`
    <p class="muted">${note} ${table && "Select one to see its lineage."}</p>
    <ul class="card listed">${columns.map(item)}</ul>`;
}
