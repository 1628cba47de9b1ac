// How a step and its tests ended.
import { count, dotted, duration, tableName } from "../format.js";
import { Badge, Facts, When } from "../parts/basics.js";
import { parseExactly, Rows } from "../parts/rows.js";
import { html } from "../view.js";

export function Outcome({ step }) {
  const cost = dotted(
    step.seconds && duration(step.seconds),
    step.rows !== undefined && `${count(step.rows, "row")} written`,
  );
  const { freshness } = step;
  return html`
    <div class="row">
      <${Badge} state=${step.state} /><span>${cost}</span><span class="muted push"><${When} time=${step.start_time} /></span>
    </div>
    ${step.error && html`<p class="message failed">${step.error}</p>`}
    ${step.notes.map((note) => html`<p class="message warned">${note}</p>`)}
    <${Facts} facts=${[
      ["Why", step.reason],
      [
        "Freshness",
        freshness && dotted(freshness.verdict, freshness.loaded_time && `${duration(freshness.age_seconds)} old`),
      ],
    ]} />`;
}

export const TestResults = ({ tests }) => tests.map((test) => html`<${TestResult} test=${test} />`);

export function TestResult({ test: { name, verdict, failing_rows, samples = [], stored_in, error }, children }) {
  const isPartial = failing_rows > samples.length && samples.length > 0;
  return html`
    <div class="stack close">
      <div class="row">
        <${Badge} state=${verdict ?? "none"}>${verdict ? undefined : "Not in the last run"}<//><span class="strong">${name}</span>
        ${failing_rows > 0 && html`<span class="muted">${dotted(count(failing_rows, "failing row"), isPartial && `${samples.length} shown`)}</span>`}
      </div>
      ${error && html`<p class="message failed">${error}</p>`}
      ${samples.length > 0 && html`<${Rows} rows=${samples.map(parseExactly)} />`}
      ${stored_in && html`<p>All are stored in <code>${tableName(stored_in)}</code>.</p>`}
      ${children}
    </div>`;
}
