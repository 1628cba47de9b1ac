import { params, projectLink, queryOf, runLink, withParams } from "../address.js";
import { projectPath } from "../api.js";
import { count, dotted, fromNow, isOpen } from "../format.js";
import { Graph } from "../graph/graph.js";
import { graphOf } from "../graph/nodes.js";
import { useLoad } from "../loading.js";
import { ModelDrawer } from "../model/drawer.js";
import { Badge, tabNamed, Tabs, Title, When } from "../parts/basics.js";
import { Empty, Loaded } from "../parts/states.js";
import { RunButtons } from "../run/buttons.js";
import { RunList } from "../run/list.js";
import { useRun } from "../run/watch.js";
import { html, useMemo, useRef } from "../view.js";
import { Schedule } from "./schedule.js";
import { Versions } from "./versions.js";

const TABS = [
  ["", "Graph", ProjectGraph],
  ["runs", "Runs", ({ project }) => html`<div class="page stack"><${RunList} project=${project.slug} /></div>`],
  ["versions", "Versions", Versions],
  ["schedule", "Schedule", Schedule],
];

export function ProjectPage({ slug, tab }) {
  // A run that someone else starts is noticed here, and then followed.
  const builds = useLoad(`${projectPath(slug)}/runs?kind=build&environment=&page_size=1`, { poll: true });
  const latest = builds.data?.runs[0];
  const watched = useRun(isOpen(latest) && latest.id).data;
  const revision = useChanges(latest ? `${latest.id} ${isOpen(latest)}` : builds.data && "none");
  const detail = useLoad(projectPath(slug) + queryOf({ view: "graph", version: params().version }), { revision });
  const [current, , Tab] = tabNamed(TABS, tab);
  return html`
    <${Loaded} from=${detail}>
      ${(data) => html`
        <header class="heading">
          <${Heading} project=${data.project} run=${watched?.run ?? latest} />
          <${Tabs} label="Project" tabs=${TABS} current=${current} link=${(name) => projectLink(slug, name)} />
        </header>
        <${Tab} ...${data} liveSteps=${watched?.steps} reload=${detail.reload} />`}
    <//>`;
}

/** How many times a value has changed since it was first known. */
function useChanges(value) {
  const seen = useRef({ changes: 0 }).current;
  if (value && seen.value && value !== seen.value) seen.changes++;
  seen.value = value ?? seen.value;
  return seen.changes;
}

function Heading({ project, run }) {
  const { next_time, enabled } = project.schedule;
  const schedule = enabled ? next_time && `next run ${fromNow(next_time)}` : "paused";
  const facts = [count(project.model_count, "model"), project.current_version && `version ${project.current_version}`];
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
      <span class="push" /><${RunButtons} project=${project.slug} />
    </div>
    <p class="muted">${dotted(project.description, ...facts, schedule)}</p>`;
}

function ProjectGraph({ project, version, models, last_results, liveSteps }) {
  const nodes = useMemo(() => graphOf(models), [version?.number]);
  const isCurrent = version?.number === project.current_version;
  // The latest results say nothing about an earlier version.
  const results = useMemo(
    () => new Map(isCurrent ? [...last_results.map((step) => [step.model, step]), ...(liveSteps ?? [])] : []),
    [last_results, liveSteps],
  );
  if (!version && project.latest_version)
    return html`<${Empty} title="Only one-off builds so far">Run <code>lakemill apply</code> to store a current version.<//>`;
  if (!nodes.size) return html`<${Empty} title="No models">Add one, and run <code>lakemill apply</code>.<//>`;
  const node = nodes.get(params().model);
  return html`
    ${
      !isCurrent &&
      html`
      <p class="message warned banner">
        This is ${version.one_off ? "the one-off version" : "version"} ${version.number}. <a href=${withParams({ version: "" })}>See the current one</a>
      </p>`
    }
    <div class="split">
      <${Graph} nodes=${nodes} results=${results} />
      ${
        node &&
        html`
        <${ModelDrawer} key=${node.id} result=${results.get(node.id)} version=${version.number} ...${{ project, node }} />`
      }
    </div>`;
}
