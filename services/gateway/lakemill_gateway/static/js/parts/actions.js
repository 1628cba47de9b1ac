// Buttons and forms that change something, and the notice that says how it went. A viewer is offered none of them.
import { capital } from "../format.js";
import { createContext, html, useContext, useEffect, useRef, useState } from "../view.js";
import { Icon } from "./icons.js";

const GOOD_NEWS_MS = 4000;

/** Whether the signed-in user's role may change things. */
export const MayEdit = createContext(false);

const announce = (notice) => dispatchEvent(new CustomEvent("notice", { detail: notice }));

export function Notice() {
  const [notice, setNotice] = useState(null);
  useEffect(() => addEventListener("notice", (event) => setNotice(event.detail)), []);
  useEffect(() => {
    const timer = notice?.kind === "succeeded" && setTimeout(() => setNotice(null), GOOD_NEWS_MS);
    return () => clearTimeout(timer);
  }, [notice]);
  return (
    notice &&
    html`
    <div class="notice message row ${notice.kind}" role="alert">
      <span>${notice.text}</span>
      <button class="plain push" aria-label="Dismiss" onClick=${() => setNotice(null)}><${Icon} name="close" /></button>
    </div>`
  );
}

/** Gives [start, isBusy]. `act` may give a text to announce. */
function useAction(act) {
  const [isBusy, setBusy] = useState(false);
  async function start(event) {
    event.preventDefault();
    setBusy(true);
    try {
      const text = await act();
      announce(text && { kind: "succeeded", text });
    } catch (error) {
      const causes = error.diagnostics?.map((each) => each.message) ?? [];
      announce({ kind: "failed", text: [capital(error.message), ...causes].join("\n") });
    }
    setBusy(false);
  }
  return [start, isBusy];
}

/** The second click of a double-click was aimed at whatever stood here before, so it does nothing. */
function Button({ icon, label, kind, disabled, onClick }) {
  return (
    useContext(MayEdit) &&
    html`
    <button class=${kind} disabled=${disabled} onClick=${(event) => event.detail < 2 && onClick(event)}>
      ${icon && html`<${Icon} name=${icon} />`}${label}
    </button>`
  );
}

/** An action that does not apply is `disabled` and never removed, or another would take its place under the pointer. */
export function Action({ act, disabled, ...look }) {
  const [start, isBusy] = useAction(act);
  return html`<${Button} ...${look} disabled=${disabled || isBusy} onClick=${start} />`;
}

/** An action that asks first. Its children say what will happen. */
export function ConfirmedAction({ act, question, answer, children, ...look }) {
  const dialog = useRef();
  const confirmed = () => {
    dialog.current.close();
    return act();
  };
  return html`
    <${Button} ...${look} onClick=${() => dialog.current.showModal()} />
    <dialog ref=${dialog} class="card" aria-label=${question}>
      <div class="stack">
        <h2>${question}</h2>
        <p>${children}</p>
        <div class="row">
          <${Button} kind="push" label="Not now" onClick=${() => dialog.current.close()} />
          <${Action} kind="danger" icon=${look.icon} label=${answer} act=${confirmed} />
        </div>
      </div>
    </dialog>`;
}

/**
 * Edits the values in `stored`. `children(field)` gets a function from a name to its input's attributes.
 * A field follows `stored` until it is edited, and `act` gets only the edits, so nobody else's change is undone.
 */
export function Form({ stored, act, label, children }) {
  const mayEdit = useContext(MayEdit);
  const [edits, setEdits] = useState({});
  const [start, isBusy] = useAction(async () => {
    const text = await act(edits);
    setEdits({});
    return text;
  });
  const edit = (name, value) =>
    setEdits(({ [name]: _earlier, ...others }) => (value === stored[name] ? others : { ...others, [name]: value }));
  const field = (name) => {
    const key = typeof stored[name] === "boolean" ? "checked" : "value";
    return { [key]: edits[name] ?? stored[name], disabled: !mayEdit, onInput: ({ target }) => edit(name, target[key]) };
  };
  return html`
    <form class="stack" onSubmit=${start}>
      ${children(field)}
      ${mayEdit && html`<div><button disabled=${isBusy || !Object.keys(edits).length}>${label}</button></div>`}
    </form>`;
}
