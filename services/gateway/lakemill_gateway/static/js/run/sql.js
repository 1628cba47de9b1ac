import { queryOf } from "../address.js";
import { runPath } from "../api.js";
import { count, dotted, duration } from "../format.js";
import { useLoad } from "../loading.js";
import { Section } from "../parts/basics.js";
import { Code } from "../parts/code.js";
import { Loaded } from "../parts/states.js";
import { html } from "../view.js";
import { Profile } from "./profile.js";

const TITLES = { sql: "When the table has rows", delta_keys_sql: "Changed keys", loads_sql: "Finished loads" };
// Why a step that has started may have no statements, by its state.
const UNLISTED = {
  running: "They are listed once the step has ended.",
  cancelled: "It was stopped before it had listed any.",
};
// As in lakemill.step_sql, a field called `sql`, or whose name ends in `_sql`, holds a query.
const queriesIn = (part) => Object.entries(part).filter(([name]) => /(^|_)sql$/.test(name));
const titled = ([name, text]) => [TITLES[name] ?? name, text];

export function CompiledStep({ step: { sql, ...step } }) {
  const others = [step, ...Object.values(step).filter((part) => typeof part === "object")].flatMap(queriesIn);
  const foreign = [
    ["Python", step.python?.source],
    ["Spark SQL", step.spark?.source],
    [TITLES.sql, step.spark?.incremental_source],
  ];
  const texts = [["Compiled SQL", sql], ...foreign, ...others.map(titled)];
  return texts.map(([title, text]) => text && html`<${Section} title=${title}><${Code} text=${text} /><//>`);
}

/** The step as it was queued, and the statements that really ran. */
export function StepSql({ run, step }) {
  const detail = useLoad(`${runPath(run.id)}/sql${queryOf({ model: step.model })}`, { revision: step.state });
  const unlisted = (step.start_time && UNLISTED[step.state]) || "None";
  return html`
    <${Loaded} from=${detail}>
      ${({ snapshot, run: { steps } }) => html`
        ${snapshot?.steps.map((queued) => html`<${CompiledStep} step=${queued} />`)}
        <${Section} title="Statements that ran">
          ${!steps[0].statements.length && html`<p class="muted">${unlisted}</p>`}
          ${steps[0].statements.map(statement)}
        <//>`}
    <//>`;
}

const outcome = ({ rows, interrupted }) => (interrupted ? "interrupted" : rows !== undefined && count(rows, "row"));
const statement = ({ sql, seconds, profile, ...ended }, index, all) => html`
  <p class="muted">${dotted(`${index + 1} of ${all.length}`, duration(seconds), outcome(ended))}</p>
  <${Code} text=${sql} />
  ${profile && html`<${Profile} profile=${profile} />`}`;
