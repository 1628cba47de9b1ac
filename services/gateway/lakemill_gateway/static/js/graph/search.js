import { stateName, tableName } from "../format.js";
import { useKeys } from "../loading.js";
import { Icon } from "../parts/icons.js";
import { html, useRef, useState } from "../view.js";

const MOST_LISTED = 8;

const plain = (name) => name.replaceAll('"', "").toLowerCase();

/** The nodes whose name, tables or state have the text, shortest name first. Null when there is no text. */
export function matching(nodes, results, text) {
  const wanted = plain(text.trim());
  if (!wanted) return null;
  const words = (node) => plain([node.label, ...node.tables.map(tableName)].join(" "));
  const stateOf = (node) => plain(stateName(results.get(node.id)?.state ?? ""));
  const found = [...nodes.values()].filter((node) => words(node).includes(wanted) || stateOf(node) === wanted);
  return new Set(found.sort((one, other) => one.label.length - other.label.length));
}

export function Search({ text, onText, matches, onDone }) {
  const input = useRef();
  const [cursor, setCursor] = useState(0);
  useKeys({ "/": () => input.current.select() });
  const listed = [...(matches ?? [])].slice(0, MOST_LISTED);
  const type = (typed) => {
    onText(typed);
    setCursor(0);
  };
  const finish = (node) => {
    type("");
    onDone(node);
  };
  const keys = {
    ArrowDown: () => setCursor(Math.min(cursor + 1, listed.length - 1)),
    ArrowUp: () => setCursor(Math.max(cursor - 1, 0)),
    Enter: () => finish(listed[cursor]),
    Escape: () => finish(),
  };
  return html`
    <div class="search">
      <${Icon} name="search" />
      <input ref=${input} role="combobox" aria-label="Find a model" placeholder="Find a model" value=${text}
        aria-expanded=${Boolean(matches)} aria-controls="matches" aria-activedescendant="match-${cursor}"
        onInput=${(event) => type(event.target.value)} onKeyDown=${(event) => keys[event.key]?.()} />
      <kbd>/</kbd>
      ${
        matches &&
        html`
        <ul id="matches" class="card" role="listbox">
          ${listed.map(
            (node, index) => html`
            <li id="match-${index}" role="option" aria-selected=${index === cursor} onClick=${() => finish(node)}>
              <${Icon} name=${node.kind} /><span>${node.label}</span>
            </li>`,
          )}
          ${!listed.length && html`<li class="muted">Nothing matches</li>`}
          ${matches.size > MOST_LISTED && html`<li class="muted">and ${matches.size - MOST_LISTED} more</li>`}
        </ul>`
      }
    </div>`;
}
