import { queryOf, runLink } from "../address.js";
import { projectPath } from "../api.js";
import { dotted, duration, fullTime } from "../format.js";
import { nodeLink } from "../graph/card.js";
import { useLoad } from "../loading.js";
import { Badge, Facts, Section, Some } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { Diagnostics, Loaded } from "../parts/states.js";
import { Outlook, useOutlooks } from "../project/refreshes.js";
import { Outcome } from "../run/outcome.js";
import { html } from "../view.js";
import { SourceRefs } from "./definition.js";
import { WithModel } from "./loading.js";

const RUNS_PLOTTED = 30;

export const Overview = (props) => html`
  <${WithModel} ...${props}>
    ${(model, { warnings }) => html`
      ${model.description && html`<p>${model.description}</p>`}
      <${Diagnostics} kind="warned" diagnostics=${warnings.filter((each) => each.model === model.name)} />
      ${props.result && html`<${Section} title="In production"><${Standing} ...${props.result} /><//>`}
      ${props.node.kind === "table" && html`<${Refresh} ...${props} />`}
      <${Section} title="Past durations"><${Durations} ...${props} /><//>
      <${Section} title="Definition"><${Definition} model=${model} /><//>
      ${model.source_refs.length > 0 && html`<${Section} title="Source refs"><${SourceRefs} refs=${model.source_refs} /><//>`}
      <${Neighbours} title="Upstream" nodes=${props.node.parents} />
      <${Neighbours} title="Downstream" nodes=${props.node.children} />`}
  <//>`;

export const SourceOverview = ({ node, result }) => html`
  <p>This project reads it, and does not build it.</p>
  ${result?.step && html`<${Section} title="Last check"><${Standing} ...${result} /><//>`}
  <${Neighbours} title="Read by" nodes=${node.children} />`;

function Standing({ state, step, status }) {
  if (step) return html`<${Outcome} step=${step} />`;
  const text = {
    unbuilt: "No run has built it yet.",
    outdated: `The lake holds an earlier build, and ${status.outdated}. The next run builds it.`,
    built: "The lake holds it as it is defined here.",
  };
  return html`<p><${Badge} state=${state} /> ${text[state]}</p>`;
}

function Refresh({ project, version, node }) {
  const { outlooks = {} } = useOutlooks(project, { version, model: node.id }).data ?? {};
  return Object.values(outlooks).map(
    (outlook) => html`<${Section} title="When its inputs change"><p><${Outlook} outlook=${outlook} /></p><//>`,
  );
}

function Definition({ model: { path, owner, tags, step } }) {
  const { strategy, unique_key, partition_key, watermark, load_key } = step.incremental ?? step.versioning ?? {};
  const { updated_at, check_cols, hard_deletes, columns } = step.versioning ?? {};
  return html`
    <${Facts} facts=${[
      ["File", path],
      ["Owner", owner],
      ["Tags", tags.join(", ")],
      ["Strategy", strategy],
      ["Unique key", unique_key?.join(", ")],
      ["Partition key", partition_key?.join(", ")],
      ["Watermark", watermark],
      ["Load key", load_key],
      ["Event time", dotted(step.event_time, step.batch_size && `by ${step.batch_size}`)],
      ["Updated at", updated_at],
      ["Compares", strategy === "check" && (check_cols.join(", ") || "all columns")],
      ["Hard deletes", hard_deletes],
      ["A version lasts", columns && `from ${columns.valid_from} to ${columns.valid_to}`],
      ["Exports to", step.exports.length > 0 && step.exports.map((each) => html`<p>${exportTarget(each)}</p>`)],
      ["Compute profile", step.compute_profile],
      ["Always rebuilt", step.volatility],
    ]} />`;
}

const exportTarget = ({ path, schema, table }) => (schema ? `${schema}.${table} in ${path}` : path);

const Neighbours = ({ title, nodes }) =>
  nodes.length > 0 &&
  html`
  <${Section} title=${title}>
    <${Some} of=${nodes} size=${20}>
      ${(some) => html`
        <div class="chips">
          ${some.map(
            ({ id, kind, label }) => html`
            <a class="button" href=${nodeLink(id)}><${Icon} name=${kind} />${label}</a>`,
          )}
        </div>`}
    <//>
  <//>`;

function Durations({ project, node, revision }) {
  const query = queryOf({ model: node.id, kind: "build", page_size: RUNS_PLOTTED });
  const history = useLoad(`${projectPath(project.id)}/runs${query}&environment=`, { revision });
  return html`<${Loaded} from=${history}>${({ runs }) => html`<${Plot} runs=${runs} />`}<//>`;
}

function Plot({ runs }) {
  const timed = runs.filter(({ steps }) => steps.length).toReversed();
  if (!timed.length) return html`<p class="muted">It has not run yet.</p>`;
  const longest = Math.max(0.001, ...timed.map(({ steps }) => steps[0].seconds));
  const bar = ({ id, create_time, steps: [step] }) => {
    const label = dotted(step.state, duration(step.seconds), fullTime(create_time));
    const style = { height: `${(100 * step.seconds) / longest}%` };
    return html`<a class=${step.state} href=${runLink(id, "", { model: step.model })} title=${label} aria-label=${label} style=${style} />`;
  };
  return html`
    <div class="plot">
      <div class="scale muted"><span>${duration(longest)}</span><span>0</span></div>
      <div class="bars">${timed.map(bar)}</div>
    </div>`;
}
