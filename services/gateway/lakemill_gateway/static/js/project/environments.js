import { params, projectLink, queryOf } from "../address.js";
import { projectPath } from "../api.js";
import { count, tableName } from "../format.js";
import { useLoad } from "../loading.js";
import { ConfirmedAction } from "../parts/actions.js";
import { Facts, Fold, Pager, When } from "../parts/basics.js";
import { Empty, Loaded } from "../parts/states.js";
import { queue } from "../run/buttons.js";
import { html } from "../view.js";

export function Environments({ project }) {
  const path = `${projectPath(project.id)}/environments`;
  const listing = useLoad(path + queryOf({ page_token: params().page_token }), { poll: true });
  const show = (each) => html`<${Environment} key=${each.name} ...${each} path=${path} />`;
  return html`
    <div class="page narrow stack">
      <${Loaded} from=${listing}>
        ${({ environments, next_page_token }) =>
          environments.length
            ? html`${environments.map(show)}<${Pager} next=${next_page_token} />`
            : html`<${Empty} title="No environments">Try an edit in one: <code>lakemill build --env dev</code><//>`}
      <//>
    </div>`;
}

function Environment({ path, project, name, schema_prefix, tables, sample, sampled_tables, update_time, expire_time }) {
  return html`
    <section class="card padded stack close" aria-label=${name}>
      <div class="row">
        <h2>${name}</h2>
        <a class="button push" href=${projectLink(project, "runs", { environment: name })}>Runs</a>
        <${ConfirmedAction} icon="close" label="Drop" question="Drop the environment ${name}?" answer="Drop its tables"
          act=${() => queue("DELETE", `${path}/${encodeURIComponent(name)}`)}>
          Its ${count(tables.length, "table")} will be dropped. Production keeps its own.
        <//>
      </div>
      <${Facts} facts=${[
        ["Schemas", html`<code>${schema_prefix}*</code>`],
        ["Last used", html`<${When} time=${update_time} />`],
        ["Expires", html`<${When} time=${expire_time} />`],
        ["Tables", tables.length ? html`<${Tables} tables=${tables} />` : "None"],
        ["Sampled", sample && html`${sample}<${Tables} tables=${sampled_tables} />`],
      ]} />
    </section>`;
}

const Tables = ({ tables }) => html`
  <${Fold} summary=${count(tables.length, "table")}>
    <div class="chips">${tables.map((table) => html`<code>${tableName(table)}</code>`)}</div>
  <//>`;
