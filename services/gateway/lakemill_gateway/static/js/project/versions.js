import { params, projectLink, queryOf, withParams } from "../address.js";
import { projectPath } from "../api.js";
import { count, dotted } from "../format.js";
import { useLoad } from "../loading.js";
import { Filter, Pager, Section, Some, Table, When } from "../parts/basics.js";
import { Diff } from "../parts/code.js";
import { Diagnostics, Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";

export function Versions({ project }) {
  const path = projectPath(project.id);
  const query = queryOf({ page_token: params().page_token });
  const listing = useLoad(`${path}/versions${query}`, { revision: `${project.latest_version} ${project.current_version}` });
  const after = Number(params().after ?? (project.current_version || project.latest_version));
  const base = listing.data?.versions.find((version) => version.number === after)?.base_version;
  const before = Number(params().before ?? (base || Math.max(1, after - 1)));
  const numbers = Array.from({ length: project.latest_version }, (_, index) => project.latest_version - index);
  const options = numbers.map((number) => [number, `Version ${number}`]);
  return html`
    <div class="page versions">
      <div class="stack">
        <${Loaded} from=${listing}>
          ${({ versions, next_page_token }) => html`
            <ol class="card listed">
              ${versions.map((version) => html`<${Version} ...${{ project, version }} isShown=${version.number === after} />`)}
            </ol>
            <${Pager} next=${next_page_token} />`}
        <//>
      </div>
      <div class="stack">
        <div class="row">
          <h2>Changes from</h2><${Filter} name="before" label="Earlier version" options=${options} initial=${before} />
          <h2>to</h2><${Filter} name="after" label="Later version" options=${options} initial=${after} />
        </div>
        ${
          before === after
            ? html`<${Empty} title="Nothing to compare">Each apply that changes something makes a version.<//>`
            : html`<${Comparison} path=${`${path}/compare${queryOf({ before, after })}`} />`
        }
      </div>
    </div>`;
}

function Version({ project, version, isShown }) {
  const changes = ["added", "changed", "removed"].map((kind) => version[kind] && `${version[kind]} ${kind}`);
  const variables = Object.entries(version.vars).map(([name, value]) => html`<code>${name}=${value}</code>`);
  const warnings = version.warnings.length && count(version.warnings.length, "warning");
  return html`
    <li aria-current=${isShown}>
      <div class="row">
        <a class="strong" href=${withParams({ after: version.number, before: "" })}>Version ${version.number}</a>
        ${version.one_off && html`<span class="muted">one-off</span>`}
        <a class="push" href=${projectLink(project.slug, "", { version: version.number })}>Graph</a>
      </div>
      <p>${dotted(...changes, warnings) || "No model changed"}</p>
      ${variables.length > 0 && html`<div class="chips">${variables}</div>`}
      <p class="muted"><${When} time=${version.create_time} /> by ${dotted(version.author, version.git_commit.slice(0, 8))}</p>
    </li>`;
}

function columnChange({ column, kind, old_type, new_type }) {
  return kind === "changed" ? `${column}: ${old_type} → ${new_type}` : `${kind === "added" ? "+" : "−"} ${column}`;
}

const Comparison = ({ path }) => html`
  <${Loaded} from=${useLoad(path)}>
    ${({ changes, files, compiled }) => html`
      <${Diagnostics} kind="failed" diagnostics=${changes?.breaking ?? []} />
      ${changes?.models.length > 0 && html`<${ModelChanges} models=${changes.models} />`}
      <${Some} of=${[...files, ...compiled.map((diff) => ({ ...diff, kind: "compiled SQL" }))]} size=${30}>
        ${(some) =>
          some.map(
            ({ path, kind, unified_diff }) => html`
          <${Section} title=${dotted(path, kind)}>
            ${unified_diff ? html`<${Diff} text=${unified_diff} />` : html`<p class="muted">No lines are shown for this file.</p>`}
          <//>`,
          )}
      <//>
      ${!files.length && html`<p class="muted">The files are the same.</p>`}`}
  <//>`;

const ModelChanges = ({ models }) => html`
  <${Some} of=${models} size=${30}>
    ${(some) => html`
      <${Table} headings=${["Model", "Change", "Columns"]}>
        ${some.map(
          (change) => html`
          <tr>
            <td class="strong">${change.model}</td>
            <td>${dotted(change.kind, change.kind === "changed" && !change.affects_rows && "same rows")}</td>
            <td><div class="chips">${change.columns.map((column) => html`<code>${columnChange(column)}</code>`)}</div></td>
          </tr>`,
        )}
      <//>`}
  <//>`;
