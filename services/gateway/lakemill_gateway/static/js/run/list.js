import { params, projectLink, queryOf, runLink } from "../address.js";
import { dotted, outcomes, runDuration, runKind, runTrigger } from "../format.js";
import { useLoad } from "../loading.js";
import { Badge, Filter, Pager, STATE_OPTIONS, Table, Title, When } from "../parts/basics.js";
import { Empty, Loaded } from "../parts/states.js";
import { html } from "../view.js";

export const AllRuns = () => html`<div class="page stack"><${Title} text="Runs" /><${RunList} /></div>`;

export function RunList({ project }) {
  const { status, environment, page_token } = params();
  const query = queryOf({ project, state: status, environment, page_token, page_size: 50 });
  const listing = useLoad(`/runs${query}`, { poll: true, keep: true });
  const headings = ["Run", ...(project ? [] : ["Project"]), "Status", "Kind", "Steps", "Queued", "Duration"];
  const row = (run) => html`
    <tr key=${run.id}>
      <td><a class="id whole" href=${runLink(run.id)}>${run.id}</a></td>
      ${!project && html`<td>${run.project ? html`<a href=${projectLink(run.project)}>${run.project}</a>` : "The lake"}</td>`}
      <td><${Badge} state=${run.state} /></td>
      <td>${runKind(run)} <span class="muted">${dotted(runTrigger(run), run.environment, run.version && `v${run.version}`)}</span></td>
      <td>${outcomes(run.counts)}</td>
      <td><${When} time=${run.create_time} /></td>
      <td>${runDuration(run)}</td>
    </tr>`;
  return html`
    <div class="row">
      <${Filter} name="status" label="Status" options=${STATE_OPTIONS} /><${Filter} name="environment" label="Environment" />
    </div>
    <${Loaded} from=${listing}>
      ${({ runs, next_page_token }) =>
        runs.length
          ? html`<${Table} headings=${headings}>${runs.map(row)}<//><${Pager} next=${next_page_token} />`
          : html`<${Empty} title=${status || environment ? "No run matches" : "No runs yet"} />`}
    <//>`;
}
