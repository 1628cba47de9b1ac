// How a step and its tests ended.
import { count, dotted, duration, span, tableName } from "../format.js";
import { Badge, Facts, When } from "../parts/basics.js";
import { Rows } from "../parts/rows.js";
import { html } from "../view.js";

export function Outcome({ step }) {
  const cost = dotted(
    step.seconds && duration(step.seconds),
    step.rows !== undefined && `${count(step.rows, "row")} written`,
  );
  const { freshness, batches } = step;
  return html`
    <div class="row">
      <${Badge} state=${step.state} /><span>${cost}</span><span class="muted push"><${When} time=${step.start_time} /></span>
    </div>
    ${step.error && html`<p class="message failed">${step.error}</p>`}
    ${step.notes.map((note) => html`<p class="message warned">${note}</p>`)}
    <${Facts} facts=${[
      ["Why", step.reason],
      ["How", refreshWay(step)],
      ["Batches", batches && html`<${Batches} batches=${batches} />`],
      ["Range", batches && span(batches.start_time, batches.end_time)],
      ["Done", batches?.done > 0 && batches.done < batches.total && span(batches.start_time, batches.next_time)],
      ["Exports", step.exports.length > 0 && step.exports.map(exportResult)],
      [
        "Freshness",
        freshness && dotted(freshness.verdict, freshness.loaded_time && `${duration(freshness.age_seconds)} old`),
      ],
    ]} />`;
}

const exportResult = ({ target, state, rows }) => html`
  <p><${Badge} state=${state} /> ${dotted(target, state === "written" && rows !== undefined && count(rows, "row"))}</p>`;

/** Which way a table whose inputs had changed was brought up to date. */
export function refreshWay({ refresh }) {
  if (!refresh) return "";
  const rows = `read ${count(refresh.rows_read, "row")}, deleted ${count(refresh.rows_deleted, "row")}`;
  return {
    rebuild: `rebuilt: ${refresh.detail}`,
    replace: `refreshed by ${refresh.detail}: ${rows}`,
    fold: `refreshed by its aggregates: ${rows}`,
    none: "nothing changed in the columns that it reads",
  }[refresh.way];
}

export const Batches = ({ batches: { done, total } }) => html`
  <span class="row whole">
    <progress value=${done} max=${total} />${done.toLocaleString("en")} of ${count(total, "batch", "batches")}
  </span>`;

export const TestResults = ({ tests }) => tests.map((test) => html`<${TestResult} test=${test} />`);

/** `when` is shown beside the verdict. */
export function TestResult({ test, when, children }) {
  const { name, verdict, failing_rows, samples = [], stored_in, error, is_unit } = test;
  const isPartial = failing_rows > samples.length && samples.length > 0;
  const rows = failing_rows > 0 && count(failing_rows, is_unit ? "differing row" : "failing row");
  return html`
    <div class="stack close test">
      <div class="row">
        <${Badge} state=${verdict || "none"}>${verdict ? undefined : "Not run yet"}<//><span class="strong">${name}</span>
        <span class="muted">${dotted(is_unit && "unit test", rows, isPartial && `${samples.length} shown`)}</span>
        <span class="push">${when}</span>
      </div>
      ${error && html`<p class="message failed">${error}</p>`}
      ${samples.length > 0 && html`<${Rows} rows=${samples} />`}
      ${stored_in && html`<p>All are stored in <code>${tableName(stored_in)}</code>.</p>`}
      ${children}
    </div>`;
}
