import { HOME, params, projectLink, queryOf, runLink } from "../address.js";
import { dotted, tableName } from "../format.js";
import { useKeys, useLoad } from "../loading.js";
import { Badge, Filter, Pager, STATE_OPTIONS, Table, Title, When } from "../parts/basics.js";
import { Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";

const MOST_TABLES = 2;

export function ProjectList() {
  const { text, status, source, output, page_token } = params();
  const filters = queryOf({ text, last_run_state: status, source_text: source, output_text: output, page_token });
  const listing = useLoad(`/projects${filters}`, { poll: true, keep: true });
  useKeys({ "/": () => document.querySelector("[name=text]").select() });
  return html`
    <div class="page stack">
      <${Title} text="Projects" />
      <div class="row filters">
        <${Filter} name="text" label="Name or description" />
        <${Filter} name="status" label="Status" options=${STATE_OPTIONS} />
        <${Filter} name="source" label="Source table or file" />
        <${Filter} name="output" label="Output table" />
      </div>
      <${Loaded} from=${listing}>
        ${({ projects, next_page_token }) =>
          projects.length
            ? html`
          <${Table} headings=${["Project", "Last run", "Models", "Edges", "Sources", "Outputs"]}>
            ${projects.map((project) => html`<${ProjectRow} key=${project.id} project=${project} />`)}
          <//>
          <${Pager} next=${next_page_token} />`
            : html`<${NoProjects} isFiltered=${filters} />`}
      <//>
    </div>`;
}

const NoProjects = ({ isFiltered }) =>
  isFiltered
    ? html`<${Empty} title="No project matches"><a href=${HOME}>Clear the filters</a><//>`
    : html`<${Empty} title="No projects yet">Make one: <code>lakemill init demo && lakemill build demo</code><//>`;

function ProjectRow({ project }) {
  const run = project.last_run;
  return html`
    <tr>
      <td>
        <a class="strong" href=${projectLink(project.slug)}>${project.display_name}</a>
        <p class="muted clipped" title=${project.description}>${dotted(project.slug, project.description)}</p>
      </td>
      <td>
        ${
          run
            ? html`
          <a class="row" href=${runLink(run.id)}>
            <${Badge} state=${run.state} /><span class="muted"><${When} time=${run.create_time} /></span>
          </a>`
            : html`<${Badge} state="none">Never run<//>`
        }
      </td>
      <td>${project.model_count.toLocaleString("en")}</td>
      <td>${project.edge_count.toLocaleString("en")}</td>
      <td><${Tables} tables=${project.sources} total=${project.source_count} /></td>
      <td><${Tables} tables=${project.outputs} total=${project.output_count} /></td>
    </tr>`;
}

function Tables({ tables, total }) {
  const names = tables.map(tableName);
  return html`
    <div class="chips">
      ${names.slice(0, MOST_TABLES).map((name) => html`<code>${name}</code>`)}
      ${total > MOST_TABLES && html`<span class="muted" title=${names.join("\n")}>+${total - MOST_TABLES}</span>`}
      ${!total && html`<span class="muted">None</span>`}
    </div>`;
}
