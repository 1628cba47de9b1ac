import { params, projectLink, queryOf, runLink, withParams } from "../address.js";
import { projectPath, runPath } from "../api.js";
import { dotted, isOpen, runDuration, runKind, runTrigger, span, tableName } from "../format.js";
import { Graph } from "../graph/graph.js";
import { graphOf } from "../graph/nodes.js";
import { useLoad, useNow } from "../loading.js";
import { Badge, Drawer, Facts, Section, Some, tabNamed, Tabs, Title, When } from "../parts/basics.js";
import { Banner, Boundary, Empty, Loaded } from "../parts/states.js";
import { html, useMemo } from "../view.js";
import { ButtonsOfRun } from "./buttons.js";
import { Outcome, TestResults } from "./outcome.js";
import { StepSql } from "./sql.js";
import { Steps } from "./steps.js";
import { useRun } from "./watch.js";

const TABS = [
  ["", "Steps", Steps],
  ["graph", "Graph", RunGraph],
  ["log", "Log", Log],
  ["details", "Details", Details],
];
const PANELS = [
  ["", "Result", StepResult],
  ["sql", "SQL", StepSql],
];
const PROGRESS = ["built", "unchanged", "staged", "failed", "skipped", "cancelled", "running", "pending"];

export function RunPage({ id, tab }) {
  const watched = useRun(id, { withLogs: true });
  const [current, , Tab] = tabNamed(TABS, tab);
  const { model } = params();
  const show = (data) => html`
    <header class="heading">
      <${Heading} ...${data} />
      <${Tabs} label="Run" tabs=${TABS} current=${current} link=${(name) => runLink(id, name)} />
    </header>
    ${current !== "graph" && model && !data.steps.has(model) && html`<${Banner}>This run has no step “${model}”.<//>`}
    <div class="split">
      <${Boundary}><${Tab} ...${data} /><//>
      ${data.steps.has(model) && html`<${StepDrawer} run=${data.run} step=${data.steps.get(model)} />`}
    </div>`;
  return html`<${Loaded} from=${watched}>${show}<//>`;
}

function Heading({ run, steps }) {
  const now = useNow(isOpen(run));
  const byState = Map.groupBy(steps.values(), (step) => step.state);
  const shares = PROGRESS.filter((state) => byState.has(state)).map((state) => [state, byState.get(state).length]);
  const { event_time_start, event_time_end, sample } = run.options ?? {};
  const range = sample ? `a sample of ${span(sample.start_time, sample.end_time)}` : span(event_time_start, event_time_end);
  const facts = [runKind(run), range, run.environment && `in ${run.environment}`, run.version && `version ${run.version}`];
  return html`
    <div class="row">
      ${run.project && html`<a class="crumb" href=${projectLink(run.project)}>${run.project}</a>`}
      <${Title} text="Run ${run.id}" /><span role="status"><${Badge} state=${run.state} /></span>
      <div class="row actions"><${ButtonsOfRun} run=${run} /></div>
    </div>
    <div class="row muted">
      <span>${dotted(...facts, runDuration(run, now))} · <${When} time=${run.create_time} /></span>
      <span class="push">${dotted(...shares.map(([state, share]) => `${share} ${state}`))}</span>
      <div class="progress">${shares.map(([state, share]) => html`<i key=${state} class=${state} style=${{ flexGrow: share }} />`)}</div>
    </div>`;
}

const StepDrawer = ({ run, step }) => html`
  <${Drawer} key=${step.model} title=${step.model} icon=${step.materialization} panels=${PANELS} props=${{ run, step }}
    subtitle=${dotted(step.materialization, step.target && tableName(step.target))} />`;

function StepResult({ step }) {
  return html`
    <div class="stack close">
      <${Outcome} step=${step} />
      <${Facts} facts=${[
        ["Runner", step.runner],
        ["Session", step.session],
        ["Lake snapshot", step.lake_snapshot],
      ]} />
    </div>
    ${step.tests.length > 0 && html`<${Section} title="Tests"><${TestResults} tests=${step.tests} /><//>`}`;
}

function RunGraph({ run, steps }) {
  // A run from a working folder has no version: its run plan is all that is kept.
  const detail = useLoad(
    run.version
      ? projectPath(run.project_id) + queryOf({ version: run.version, view: "graph" })
      : `${runPath(run.id)}/sql`,
  );
  const asModel = (step) => ({
    name: step.model,
    path: step.path,
    step,
    parents: step.after.map((parent) => ({ parent })),
    source_refs: [],
  });
  const nodes = useMemo(
    () => graphOf(detail.data?.models ?? detail.data?.snapshot?.steps.map(asModel) ?? []),
    [detail.data],
  );
  return html`
    <${Loaded} from=${detail}>
      ${() => (nodes.size ? html`<${Graph} nodes=${nodes} results=${steps} />` : html`<${Empty} title="This run has no graph" />`)}
    <//>`;
}

function Log({ logs }) {
  const line = ({ sequence, time, level, model, message }) => html`
    <div key=${sequence} class=${{ error: "failed", warning: "warned" }[level]}>
      <time class="muted" datetime=${time}>${new Date(time).toLocaleTimeString("en-GB")}</time>
      ${model ? html`<a href=${withParams({ model })}>${model}</a>` : html`<span />`}
      <span>${message}</span>
    </div>`;
  if (!logs.length) return html`<${Empty} title="The log is empty" />`;
  return html`
    <div class="page stack">
      <${Some} of=${logs} size=${2000}>${(some) => html`<div class="card log" role="log">${some.map(line)}</div>`}<//>
    </div>`;
}

function Details({ run }) {
  const options = Object.entries(run.options ?? {}).filter(([, value]) => value && typeof value !== "object");
  return html`
    <div class="page narrow">
      <div class="card padded">
        <${Facts} facts=${[
          ["Started by", dotted(run.author, runTrigger(run))],
          ["Follows", run.origin_run_id && html`<a href=${runLink(run.origin_run_id)}>${run.origin_run_id}</a>`],
          [
            "Version",
            run.version && html`<a href=${projectLink(run.project, "", { version: run.version })}>${run.version}</a>`,
          ],
          ["Definition hash", run.definition_hash],
          ["Selected", run.selection?.select.join(" ")],
          ["Excluded", run.selection?.exclude.join(" ")],
          ["Options", options.map(([name, value]) => (value === true ? name : `${name} ${value}`)).join(", ")],
          ["Compute profile", run.compute_profile],
          ["Runner", run.runner],
          ["Attempt", run.attempt],
          ["Trace", run.trace_id],
        ]} />
      </div>
    </div>`;
}
