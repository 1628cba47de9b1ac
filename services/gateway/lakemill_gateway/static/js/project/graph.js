// A project's first tab: its graph, coloured by how each model stands in production.
import { params, queryOf, withParams } from "../address.js";
import { get, projectPath } from "../api.js";
import { isOpen } from "../format.js";
import { Graph } from "../graph/graph.js";
import { graphOf } from "../graph/nodes.js";
import { useLoad } from "../loading.js";
import { ModelDrawer } from "../model/drawer.js";
import { ColumnLineage } from "../model/lineage.js";
import { Banner, Empty, Loaded } from "../parts/states.js";
import { useRun } from "../run/watch.js";
import { html, useMemo } from "../view.js";

export function ProjectGraph({ project, runs, revision }) {
  const version = params().version ?? project.current_version;
  if (version) return html`<${OfVersion} ...${{ project, version, runs, revision }} />`;
  return html`
    <${Empty} title=${project.latest_version ? "Only one-off builds so far" : "No version yet"}>
      Run <code>lakemill apply</code> to store a current version.
    <//>`;
}

function OfVersion({ project, version, runs, revision }) {
  async function load(query, signal) {
    const path = projectPath(project.id);
    const [graph, { statuses }] = await Promise.all([
      get(`${path}${query}&view=graph`, signal),
      get(`${path}/statuses${query}`, signal),
    ]);
    // The steps of a run of another version say nothing about this one. A run is followed until its results are loaded.
    const live = runs.findLast((run) => isOpen(run) && run.kind === "build" && run.version === graph.version.number);
    return { ...graph, statuses, liveRun: live?.id };
  }
  const detail = useLoad(queryOf({ version }), { load, revision, keep: true });
  return html`<${Loaded} from=${detail}>${(data) => html`<${Drawn} ...${data} ...${{ project, revision }} />`}<//>`;
}

function Drawn({ project, version, models, last_results, statuses, liveRun, revision }) {
  const nodes = useMemo(() => graphOf(models), [version.number]);
  const liveSteps = useRun(liveRun).data?.steps;
  // Production's results are not those of a version that the address asks for.
  const isCurrent = !params().version || version.number === project.current_version;
  const results = useMemo(
    () => resultsOf(isCurrent ? statuses : [], last_results, liveSteps),
    [statuses, liveSteps, isCurrent],
  );
  if (!nodes.size) return html`<${Empty} title="No models">Add one, and run <code>lakemill apply</code>.<//>`;
  const node = nodes.get(params().model);
  const result = results.get(node?.id);
  const shown = { project, version: version.number, node, result, revision: `${revision} ${result?.state}` };
  return html`
    ${
      !isCurrent &&
      html`
      <${Banner}>
        This is ${version.one_off ? "the one-off version" : "version"} ${version.number}. <a href=${withParams({ version: "" })}>See the current one</a>
      <//>`
    }
    <div class="split">
      ${
        node?.table && params().column
          ? html`<${ColumnLineage} ...${shown} nodes=${nodes} />`
          : html`<${Graph} nodes=${nodes} results=${results} />`
      }
      ${node && html`<${ModelDrawer} key=${node.id} ...${shown} />`}
    </div>`;
}

/** By model: `{state, step, status, tests}`. `step` is its result, if it has one for its present definition. */
function resultsOf(statuses, lastResults, liveSteps) {
  const last = new Map(lastResults.map((step) => [step.model, step]));
  const entry = (status) => {
    const step = liveSteps?.get(status.model) ?? (status.last_result_applies ? last.get(status.model) : undefined);
    const state = step?.state ?? (status.is_built ? (status.outdated ? "outdated" : "built") : "unbuilt");
    return [status.model, { state, rows: step?.rows, seconds: step?.seconds, step, status, tests: status.tests }];
  };
  // Without a result, nothing can be said of a source or of a model that makes no table.
  return new Map(statuses.map(entry).filter(([, { step, status }]) => step || status.is_built || status.outdated));
}
