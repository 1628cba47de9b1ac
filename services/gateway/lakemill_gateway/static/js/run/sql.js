import { queryOf } from "../address.js";
import { runPath } from "../api.js";
import { count, dotted, duration } from "../format.js";
import { useLoad } from "../loading.js";
import { Section } from "../parts/basics.js";
import { Code } from "../parts/code.js";
import { Loaded } from "../parts/states.js";
import { html } from "../view.js";

export function CompiledStep({ step }) {
  const texts = [
    ["Compiled SQL", step.sql],
    ["Python", step.python?.source],
    ["When the table has rows", step.incremental?.sql],
    ["Changed keys", step.incremental?.delta_keys_sql],
    ["Finished loads", step.incremental?.loads_sql],
  ];
  return texts.map(([title, text]) => text && html`<${Section} title=${title}><${Code} text=${text} /><//>`);
}

/** The step as it was queued, and the statements that really ran. */
export function StepSql({ run, step }) {
  const detail = useLoad(`${runPath(run.id)}/sql${queryOf({ model: step.model })}`, { revision: step.state });
  return html`
    <${Loaded} from=${detail}>
      ${({
        snapshot,
        run: {
          steps: [{ statements }],
        },
      }) => html`
        ${snapshot?.steps.map((queued) => html`<${CompiledStep} step=${queued} />`)}
        <${Section} title="Statements that ran">
          ${!statements.length && html`<p class="muted">None</p>`}
          ${statements.map(
            ({ sql, seconds, rows }, index) => html`
            <p class="muted">${dotted(`${index + 1} of ${statements.length}`, duration(seconds), rows !== undefined && count(rows, "row"))}</p>
            <${Code} text=${sql} />`,
          )}
        <//>`}
    <//>`;
}
