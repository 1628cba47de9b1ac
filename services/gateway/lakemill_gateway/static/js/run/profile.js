import { bytes, dotted, duration } from "../format.js";
import { Table } from "../parts/basics.js";
import { html } from "../view.js";

/** Where a slow statement spent its time: its costliest operators, as DuckDB's profiler measured them. */
export function Profile({ profile: { operators, cpu_seconds, peak_memory_bytes, spill_bytes } }) {
  const row = ({ name, detail, seconds, input_rows, rows }) => html`
    <tr>
      <td><span class="strong">${name}</span><p class="muted">${detail}</p></td>
      <td class="whole">${duration(seconds)}<progress value=${seconds} max=${cpu_seconds} /></td>
      <td class="whole">${input_rows.toLocaleString("en")}<br />→ ${rows.toLocaleString("en")}</td>
    </tr>`;
  const memory = peak_memory_bytes && `${bytes(peak_memory_bytes)} of memory at most`;
  return html`
    <div class="profile stack close">
      <p>${dotted(`${duration(cpu_seconds)} of CPU`, memory, spill_bytes && `${bytes(spill_bytes)} spilled to disk`)}</p>
      <${Table} headings=${["Operator", "CPU time", "Rows in, out"]}>${operators.map(row)}<//>
    </div>`;
}
