// Rows of data, with each value exactly as the lake has it.
import { html } from "../view.js";
import { Table } from "./basics.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g;

/**
 * The texts of what a JSON array holds, or by turns of an object's names and values. `JSON.parse` would round numbers,
 * move a column called 2024 to the front, and refuse the bare NaN and Infinity that stored samples may hold.
 */
export function partsOf(json) {
  const parts = [];
  let [depth, start] = [0, 0];
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (depth === 1 && ",:]}".includes(token)) parts.push(json.slice(start, index).trim());
    if ("[{".includes(token)) depth++;
    if (depth === 1 && "[{,:".includes(token)) start = index + 1;
    if ("]}".includes(token)) depth--;
  }
  return parts.filter(Boolean);
}

/** Quotes show a text that would pass for something else, or whose ends could not be seen. */
function Cell({ json }) {
  if (json === "null") return html`<td class="muted"><i>null</i></td>`;
  if (!json.startsWith('"')) return html`<td>${json}</td>`;
  const text = JSON.parse(json);
  const quote = (["", "null"].includes(text) || text !== text.trim()) && html`<span class="muted">'</span>`;
  return html`<td>${quote}${text}${quote}</td>`;
}

/** Each of `rows` is the text of a JSON object. */
export function Rows({ rows }) {
  const headings = partsOf(rows[0]).flatMap((json, index) => (index % 2 ? [] : JSON.parse(json)));
  const cells = (row) => partsOf(row).flatMap((json, index) => (index % 2 ? html`<${Cell} json=${json} />` : []));
  return html`
    <div class="rows"><${Table} headings=${headings}>${rows.map((row) => html`<tr>${cells(row)}</tr>`)}<//></div>`;
}
