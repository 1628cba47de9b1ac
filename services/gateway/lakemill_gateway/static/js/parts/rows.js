// Rows of data, with each value exactly as the lake has it.
import { html } from "../view.js";
import { Table } from "./basics.js";

/** Keeps the digits of numbers: as a JavaScript number, 9007199254740993 would end in 2. */
export const parseExactly = (text) =>
  JSON.parse(text, (_key, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value));

function Cell({ value }) {
  if (value === null) return html`<td class="muted"><i>null</i></td>`;
  return html`<td>${typeof value === "string" ? value : JSON.stringify(value)}</td>`;
}

export function Rows({ rows }) {
  const columns = Object.keys(rows[0]);
  return html`
    <div class="rows">
      <${Table} headings=${columns}>
        ${rows.map((row) => html`<tr>${columns.map((column) => html`<${Cell} value=${row[column]} />`)}</tr>`)}
      <//>
    </div>`;
}
