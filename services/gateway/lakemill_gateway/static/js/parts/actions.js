// Buttons and forms that change something, and the notice that says how it went.
import { capital } from "../format.js";
import { html, useEffect, useRef, useState } from "../view.js";
import { Icon } from "./icons.js";

const GOOD_NEWS_MS = 4000;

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
      const text = await act(event);
      announce(text && { kind: "succeeded", text });
    } catch (error) {
      const causes = error.diagnostics?.map((each) => each.message) ?? [];
      announce({ kind: "failed", text: [capital(error.message), ...causes].join("\n") });
    }
    setBusy(false);
  }
  return [start, isBusy];
}

export function Action({ act, icon, label, kind }) {
  const [start, isBusy] = useAction(act);
  return html`<button class=${kind} disabled=${isBusy} onClick=${start}><${Icon} name=${icon} />${label}</button>`;
}

/** An action that asks first. Its children say what will happen. */
export function ConfirmedAction({ act, icon, label, question, answer, children }) {
  const dialog = useRef();
  const confirmed = () => {
    dialog.current.close();
    return act();
  };
  return html`
    <button onClick=${() => dialog.current.showModal()}><${Icon} name=${icon} />${label}</button>
    <dialog ref=${dialog} class="card" aria-label=${question}>
      <div class="stack">
        <h2>${question}</h2>
        <p>${children}</p>
        <div class="row">
          <button class="push" onClick=${() => dialog.current.close()}>Not now</button>
          <${Action} kind="danger" icon=${icon} label=${answer} act=${confirmed} />
        </div>
      </div>
    </dialog>`;
}

/** `act` gets the form's fields by name. */
export function Form({ act, label, children }) {
  const [start, isBusy] = useAction((event) => act(Object.fromEntries(new FormData(event.target))));
  return html`
    <form class="stack" onSubmit=${start}>${children}<div><button disabled=${isBusy}>${label}</button></div></form>`;
}
