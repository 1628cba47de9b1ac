// Which tables can be brought up to date from what changed, and why the others cannot.
import { params, projectLink, queryOf } from "../address.js";
import { projectPath } from "../api.js";
import { tableName } from "../format.js";
import { useLoad } from "../loading.js";
import { Badge, Pager, Table } from "../parts/basics.js";
import { Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";

export const useOutlooks = (project, values) => useLoad(`${projectPath(project.id)}/refreshes${queryOf(values)}`);

export function Outlook({ outlook: { obstacle, key, folds, rebuilt_after } }) {
  if (obstacle) return html`<${Badge} state="none">Rebuilds<//> ${obstacle}`;
  const ways = [key && `by ${key}`, folds && "by its aggregates"].filter(Boolean).join(" or ");
  if (!ways) return html`<${Badge} state="none">Not known<//> only a run can tell what it reads`;
  const unless = rebuilt_after.length > 0 && `, unless ${rebuilt_after.map(tableName).join(" or ")} changes`;
  return html`<${Badge} state="passed">Can refresh<//> ${ways}${unless}`;
}

export function Refreshes({ project }) {
  const listing = useOutlooks(project, { version: project.current_version, page_token: params().page_token });
  const row = ([model, outlook]) => html`
    <tr key=${model}>
      <td><a class="strong" href=${projectLink(project.slug, "", { model })}>${model}</a></td>
      <td><${Outlook} outlook=${outlook} /></td>
    </tr>`;
  return html`
    <div class="page narrow stack">
      <p class="muted">
        When only its inputs change, a <code>table</code> is refreshed from what changed, if its SQL allows that. A run
        still rebuilds it where that is quicker, as with small inputs.
      </p>
      <${Loaded} from=${listing}>
        ${({ outlooks, next_page_token }) =>
          Object.keys(outlooks).length
            ? html`
          <${Table} headings=${["Table", "When its inputs change"]}>${Object.entries(outlooks).map(row)}<//>
          <${Pager} next=${next_page_token} />`
            : html`<${Empty} title="No model is a table" />`}
      <//>
    </div>`;
}
