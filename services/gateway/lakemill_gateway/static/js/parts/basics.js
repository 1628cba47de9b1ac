// Small pieces that many views share.
import { params, withParams, go } from "../address.js";
import { capital, fromNow, fullTime, stateName } from "../format.js";
import { useKeys } from "../loading.js";
import { html, useEffect, useState } from "../view.js";
import { Icon } from "./icons.js";
import { Boundary } from "./states.js";

export const Badge = ({ state, children }) => html`
  <span class="badge ${state}"><${Icon} name=${state} />${children ?? stateName(state)}</span>`;

export const When = ({ time }) => time && html`<time datetime=${time} title=${fullTime(time)}>${fromNow(time)}</time>`;

/** The heading of a page, which also names the browser's tab. */
export function Title({ text }) {
  useEffect(() => void (document.title = `${text} · Lakemill`), [text]);
  return html`<h1>${text}</h1>`;
}

/** `tabs` is a list of [name, label], and `link` gives a name's address. */
export const Tabs = ({ label, tabs, current, link }) => html`
  <nav class="tabs" aria-label=${label}>
    ${tabs.map(([name, text]) => html`<a href=${link(name)} aria-current=${name === current}>${text}</a>`)}
  </nav>`;

/** The tab of that name, or the first. */
export const tabNamed = (tabs, name) => tabs.find(([each]) => each === name) ?? tabs[0];

/** Labelled values. Those that are empty are left out. */
export const Facts = ({ facts }) => html`
  <dl class="facts">${facts.map(([label, value]) => (value ? html`<dt>${label}</dt><dd>${value}</dd>` : null))}</dl>`;

export const Section = ({ title, children }) =>
  html`<section class="stack close"><h3>${title}</h3>${children}</section>`;

export const Table = ({ headings, children }) => html`
  <div class="card scrolls">
    <table>
      <thead><tr>${headings.map((heading) => html`<th>${heading}</th>`)}</tr></thead>
      <tbody>${children}</tbody>
    </table>
  </div>`;

/** Folded away. Its children are made, and so load what they need, only once it is opened. */
export function Fold({ summary, children }) {
  const [isOpen, setOpen] = useState(false);
  return html`
    <details onToggle=${(event) => setOpen(event.target.open)}>
      <summary>${summary}</summary>
      ${isOpen && html`<div class="stack close">${children}</div>`}
    </details>`;
}

/** Shows `children(some)` of a long list, with a button for more. */
export function Some({ of: items, size = 200, children }) {
  const [shown, setShown] = useState(size);
  const left = items.length - shown;
  return html`
    ${children(items.slice(0, shown))}
    ${left > 0 && html`<button class="more" onClick=${() => setShown(shown * 4)}>Show more (${left} left)</button>`}`;
}

/** For a list that the server pages. */
export function Pager({ next }) {
  if (!next && !params().page_token) return null;
  return html`
    <div class="row">
      ${params().page_token && html`<a class="button" href=${withParams({ page_token: "" })}>First page</a>`}
      ${next && html`<a class="button" href=${withParams({ page_token: next })}>Next page</a>`}
    </div>`;
}

/** A field whose value lives in the address. With `options`, a list of [value, label], it is a menu. */
export function Filter({ name, label, options, initial = "" }) {
  const change = (event) => go(withParams({ [name]: event.target.value, page_token: "" }), { replace: true });
  const shared = { name, "aria-label": label, value: params()[name] ?? initial };
  if (!options) return html`<input type="search" placeholder=${label} ...${shared} onInput=${change} />`;
  return html`
    <select ...${shared} onChange=${change}>
      ${options.map(([value, text]) => html`<option value=${value}>${text}</option>`)}
    </select>`;
}

export const STATE_OPTIONS = [
  ["", "Any status"],
  ...["succeeded", "failed", "running", "queued", "cancelled"].map((state) => [state, capital(state)]),
];

/** The panel beside a page for the selected model. `panels` is a list of [name, label, component]. */
export function Drawer({ title, icon, subtitle, actions, panels, props }) {
  const closed = withParams({ model: "", panel: "", column: "", table: "" });
  useKeys({ Escape: () => go(closed) });
  const [current, , Panel] = tabNamed(panels, params().panel);
  const link = (panel) => withParams({ panel, column: "", table: "" });
  return html`
    <aside class="drawer" aria-label=${title}>
      <header>
        <div class="row">
          <${Icon} name=${icon} /><h2>${title}</h2>
          <span class="push" />${actions}
          <a class="button plain" href=${closed} aria-label="Close" title="Close (Esc)"><${Icon} name="close" /></a>
        </div>
        <p class="muted">${subtitle}</p>
        <${Tabs} label="Details" tabs=${panels} current=${current} link=${link} />
      </header>
      <div class="drawer-body stack" key=${current}><${Boundary}><${Panel} ...${props} /><//></div>
    </aside>`;
}
