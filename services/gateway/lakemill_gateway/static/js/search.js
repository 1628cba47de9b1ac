// The search of every project's models, descriptions and columns.
import { params, projectLink, queryOf } from "./address.js";
import { dotted, tableName } from "./format.js";
import { useKeys, useLoad } from "./loading.js";
import { Filter, Pager, Some, Title } from "./parts/basics.js";
import { Icon } from "./parts/icons.js";
import { Empty, Loaded } from "./parts/states.js";
import { html } from "./view.js";

export function SearchPage() {
  const { text, page_token } = params();
  const listing = useLoad(`/search${queryOf({ text, page_token })}`, { keep: true });
  useKeys({ "/": () => document.querySelector("[name=text]").select() });
  return html`
    <div class="page narrow stack">
      <${Title} text="Search" />
      <${Filter} name="text" label="Words in a model's name, description, tags or columns" />
      <${Loaded} from=${listing}>
        ${({ models, next_page_token }) =>
          models.length
            ? html`<ul class="card listed">${models.map((found) => html`<${Found} ...${found} />`)}</ul><${Pager} next=${next_page_token} />`
            : html`<${Empty} title=${text?.trim() ? "Nothing matches" : "Search all projects"}>A model is found if it has every word.<//>`}
      <//>
    </div>`;
}

function Found({ project, model, materialization, tables, description, columns }) {
  const column = ({ name, type, description }) => html`
    <p>
      <a href=${projectLink(project, "", { model, panel: "columns", column: name })}><code>${name}</code></a>
      ${" "}<span class="type">${type}</span> ${description}
    </p>`;
  return html`
    <li class="stack close">
      <div class="row">
        <${Icon} name=${materialization} /><a class="strong" href=${projectLink(project, "", { model })}>${model}</a>
        <span class="muted">${dotted(project, ...tables.map(tableName))}</span>
      </div>
      ${description && html`<p>${description}</p>`}
      <${Some} of=${columns} size=${5}>${(some) => some.map(column)}<//>
    </li>`;
}
