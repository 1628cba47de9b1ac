import { params, projectLink, queryOf, withParams } from "../address.js";
import { useLoad } from "../loading.js";
import { Section, Some } from "../parts/basics.js";
import { Diagnostics, Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";
import { WithModel } from "./loading.js";

const columnName = ({ table, column }) => [table.schema, table.name, column].filter(Boolean).join(".");

export const Columns = (props) => html`
  <${WithModel} ...${props}>
    ${({ columns, unchecked, step }) => {
      const declared = step.outputs[0]?.columns ?? [];
      const known = columns.length ? columns : declared;
      if (!known.length) return html`<${Empty} title="Its columns are not known">${unchecked}<//>`;
      const described = (column) => declared.find(({ name }) => name === column.name)?.description;
      return html`
        <ul class="card columns">
          ${known.map((column) => html`<${Column} ...${props} ...${column} description=${column.description || described(column)} />`)}
        </ul>
        <p class="muted">Select a column to trace it.</p>`;
    }}
  <//>`;

function Column({ name, type, description, ...props }) {
  const isTraced = params().column === name && Boolean(props.node.table);
  return html`
    <li>
      <a class="row" href=${withParams({ column: isTraced ? "" : name })} aria-expanded=${isTraced}>
        <span class="strong">${name}</span><span class="type push">${type}</span>
      </a>
      ${description && html`<p class="muted">${description}</p>`}
      ${isTraced && html`<div class="trace stack"><${Trace} ...${props} column=${name} /></div>`}
    </li>`;
}

function Trace({ project, version, node, column }) {
  // Only current versions are traced across projects.
  const scope = version === project.current_version ? {} : { project: project.slug, version };
  const lineage = useLoad(`/lineage${queryOf({ column: columnName({ table: node.table, column }), ...scope })}`);
  return html`
    <${Loaded} from=${lineage}>
      ${({ columns }) => html`
        <${Edges} title="Comes from" edges=${columns.upstream} />
        <${Edges} title="Feeds" edges=${columns.downstream} />
        <${Diagnostics} kind="warned" diagnostics=${columns.warnings} />`}
    <//>`;
}

function Edges({ title, edges }) {
  const link = ({ model, target }) =>
    projectLink(model.project, "", { model: model.model, panel: "columns", column: target.column });
  return html`
    <${Section} title=${title}>
      ${!edges.length && html`<p class="muted">No other column</p>`}
      <${Some} of=${edges} size=${20}>
        ${(some) =>
          some.map(
            (edge) => html`
          <p class="edge">${columnName(edge.source)} → <a href=${link(edge)}>${columnName(edge.target)}</a></p>`,
          )}
      <//>
    <//>`;
}
