// What stands in for content: while it loads, when there is none, and when it fails.
import { capital } from "../format.js";
import { html, useErrorBoundary, useLayoutEffect } from "../view.js";
import { Icon } from "./icons.js";

const TITLES = {
  NOT_FOUND: "Not found",
  INVALID_ARGUMENT: "The address has a value that cannot be used",
  PERMISSION_DENIED: "This is not open to you",
};

export const Empty = ({ title, children }) => html`<div class="empty"><h2>${title}</h2><p>${children}</p></div>`;

export const Banner = ({ children }) => html`<p class="message warned banner">${children}</p>`;

export const Diagnostics = ({ diagnostics, kind }) =>
  diagnostics.map(
    ({ path, line, message, hint }) => html`
      <p class="message ${kind}">${[path && `${path}${line ? `:${line}` : ""}: `, message, hint && `\n${hint}`]}</p>`,
  );

/** Shows `children(data)` once `from`, a result of `useLoad`, has data. */
export function Loaded({ from: { data, error, reload }, children }) {
  const lost = error && html`<p class="notice message warned" role="status">The connection is lost. Trying again…</p>`;
  if (data) return html`${children(data)}${lost}`;
  if (!error) return html`<div class="empty" role="status"><${Icon} name="running" /><p>Loading…</p></div>`;
  const mayBeTheQuery = location.search && ["INVALID_ARGUMENT", "NOT_FOUND"].includes(error.reason);
  return html`
    <div class="empty" role="alert">
      <h2>${TITLES[error.reason] ?? "This could not be loaded"}</h2>
      <p class="message failed">${capital(error.message)}</p>
      ${
        mayBeTheQuery
          ? html`<a class="button" href=${location.pathname}>Clear the filters</a>`
          : html`<button onClick=${reload}>Try again</button>`
      }
    </div>`;
}

/** Keeps a view that throws from taking the rest of the page with it. Another address gets another try. */
export function Boundary({ children }) {
  const [crash, reset] = useErrorBoundary((error) => reportError(error));
  useLayoutEffect(() => {
    addEventListener("popstate", reset);
    return () => removeEventListener("popstate", reset);
  });
  return crash ? html`<${Empty} title="This could not be drawn">${crash.message}<//>` : children;
}
