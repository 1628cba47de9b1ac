import { go, params, projectLink, runLink } from "../address.js";
import { get, projectPath } from "../api.js";
import { count, dotted, fromNow, isOpen } from "../format.js";
import { useLoad } from "../loading.js";
import { Badge, tabNamed, Tabs, Title, When } from "../parts/basics.js";
import { Boundary, Loaded } from "../parts/states.js";
import { RunButtons } from "../run/buttons.js";
import { RunList } from "../run/list.js";
import { html, useEffect } from "../view.js";
import { Environments } from "./environments.js";
import { ProjectGraph } from "./graph.js";
import { Refreshes } from "./refreshes.js";
import { Schedule } from "./schedule.js";
import { Versions } from "./versions.js";

const TABS = [
  ["", "Graph", ProjectGraph],
  ["runs", "Runs", ({ project }) => html`<div class="page stack"><${RunList} project=${project.id} /></div>`],
  ["versions", "Versions", Versions],
  ["environments", "Environments", Environments],
  ["refresh", "Refresh", Refreshes],
  ["schedule", "Schedule", Schedule],
];

/** The little that tells whether anything has happened. `revision` changes as a run in production starts or ends. */
async function loadNews(slug, signal) {
  const { project } = await get(`${projectPath(slug)}?view=none&follow_renames=true`, signal);
  const { runs } = await get(`${projectPath(project.id)}/runs?environment=&page_size=10`, signal);
  return { project, runs, revision: runs.map((run) => `${run.id} ${isOpen(run)}`).join() };
}

export function ProjectPage({ slug, tab }) {
  const news = useLoad(slug, { load: loadNews, poll: true });
  const present = news.data?.project.slug ?? slug;
  useEffect(() => {
    if (present !== slug) go(projectLink(present, tab, params()), { replace: true });
  }, [present]);
  const [current, , Tab] = tabNamed(TABS, tab);
  return html`
    <${Loaded} from=${news}>
      ${(data) => html`
        <header class="heading">
          <${Heading} project=${data.project} />
          <${Tabs} label="Project" tabs=${TABS} current=${current} link=${(name) => projectLink(slug, name)} />
        </header>
        <${Boundary}><${Tab} ...${data} reload=${news.reload} /><//>`}
    <//>`;
}

function Heading({ project }) {
  const { slug, current_version: version, last_run: run } = project;
  const { next_time, enabled } = project.schedule;
  const schedule = enabled ? next_time && `next run ${fromNow(next_time)}` : "paused";
  return html`
    <div class="row">
      <${Title} text=${project.display_name} />
      ${
        run &&
        html`
        <a class="row" href=${runLink(run.id)} title="The last run">
          <${Badge} state=${run.state} /> <span class="muted"><${When} time=${run.create_time} /></span>
        </a>`
      }
      <div class="row actions"><${RunButtons} slug=${slug} version=${version} disabled=${!version} /></div>
    </div>
    <p class="muted">
      ${dotted(project.description, count(project.model_count, "model"), version && `version ${version}`, schedule)}
    </p>`;
}
