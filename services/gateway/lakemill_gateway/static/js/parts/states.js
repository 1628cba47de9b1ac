// What stands in for content: while it loads, when there is none, and when it fails.
import { capital } from "../format.js";
import { html } from "../view.js";
import { Icon } from "./icons.js";

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

export const Diagnostics = ({ diagnostics, kind }) =>
  diagnostics.map(
    ({ path, line, message, hint }) => html`
      <p class="message ${kind}">${[path && `${path}${line ? `:${line}` : ""}: `, message, hint && `\n${hint}`]}</p>`,
  );

/** Shows `children(data)` once `from`, a result of `useLoad`, has data. */
export function Loaded({ from: { data, error, reload }, children }) {
  if (data) return children(data);
  if (!error) return html`<div class="empty" role="status"><${Icon} name="running" /><p>Loading…</p></div>`;
  return html`
    <div class="empty" role="alert">
      <h2>${error.reason === "NOT_FOUND" ? "Not found" : "This could not be loaded"}</h2>
      <p class="message failed">${capital(error.message)}</p>
      <button onClick=${reload}>Try again</button>
    </div>`;
}
