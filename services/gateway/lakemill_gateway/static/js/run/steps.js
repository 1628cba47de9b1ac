// A run's first tab: what went wrong, when each step ran, and all the steps.
import { params, withParams } from "../address.js";
import { count, dotted, duration, isOpen } from "../format.js";
import { Badge, Section, Some, Table } from "../parts/basics.js";
import { Icon } from "../parts/icons.js";
import { html } from "../view.js";
import { Batches, refreshWay, TestResults } from "./outcome.js";
import { Timeline } from "./timeline.js";

const badTests = (step) => step.tests.filter((test) => test.verdict !== "passed");

export function Steps({ run, steps }) {
  const all = [...steps.values()];
  const failed = all.filter((step) => step.state === "failed");
  const troubled = [...failed, ...all.filter((step) => step.state !== "failed" && badTests(step).length)];
  return html`
    <div class="page stack">
      ${run.waiting_for && html`<p class="message queued">Waiting for ${run.waiting_for}</p>`}
      ${run.error && !isOpen(run) && html`<p class="message failed">${run.error}</p>`}
      <${Some} of=${troubled} size=${10}>${(some) => some.map((step) => html`<${Trouble} step=${step} />`)}<//>
      <${Section} title="Timeline"><${Timeline} run=${run} steps=${all} /><//>
      ${
        all.length > 0 &&
        html`
        <${Section} title="Steps">
          <${Some} of=${all}>
            ${(some) => html`<${Table} headings=${["Model", "Status", "Rows", "Duration", "Why", ""]}>${some.map(row)}<//>`}
          <//>
        <//>`
      }
    </div>`;
}

const Trouble = ({ step }) => html`
  <section class="card padded stack trouble ${step.state === "failed" ? "failed" : "warned"}">
    <div class="row">
      <h2>${step.model}</h2>
      <a class="button push" href=${withParams({ model: step.model, panel: "sql" })}><${Icon} name="ephemeral" />Show SQL</a>
    </div>
    ${step.error && html`<p class="message failed">${step.error}</p>`}
    <${TestResults} tests=${badTests(step)} />
  </section>`;

function written({ exports }) {
  const { length } = exports.filter(({ state }) => state === "written");
  return length && `wrote ${count(length, "export")}`;
}

const row = (step) => html`
  <tr key=${step.model} aria-current=${step.model === params().model}>
    <td class="whole"><a class="strong" href=${withParams({ model: step.model, panel: "" })}>${step.model}</a></td>
    <td><${Badge} state=${step.state} /></td>
    <td class="whole">${step.rows?.toLocaleString("en")}</td>
    <td class="whole">${step.seconds > 0 && duration(step.seconds)}</td>
    <td class="muted wide">
      ${dotted(step.reason, refreshWay(step), written(step))}${step.batches && html`<${Batches} batches=${step.batches} />`}
    </td>
    <td class="whole"><a href=${withParams({ model: step.model, panel: "sql" })}>SQL</a></td>
  </tr>`;
