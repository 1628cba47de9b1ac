import { go, runLink } from "../address.js";
import { projectPath, runPath, send } from "../api.js";
import { isOpen } from "../format.js";
import { Action, ConfirmedAction } from "../parts/actions.js";
import { html } from "../view.js";

async function queue(path, body) {
  go(runLink((await send("POST", path, body)).run.id));
}

export const startRun = (project, options) => queue(`${projectPath(project)}/runs`, options);

export const RunButtons = ({ project, kind = "primary" }) => html`
  <${ConfirmedAction} icon="refresh" label="Full refresh" question="Fully refresh ${project}?" answer="Rebuild everything"
    act=${() => startRun(project, { full_refresh: true })}>
    Incremental tables are rebuilt from their sources, so rows that the sources no longer hold are lost. Models
    with <code>full_refresh: false</code> keep theirs.
  <//>
  <${Action} kind=${kind} icon="play" label="Run" act=${() => startRun(project)} />`;

export function ButtonsOfRun({ run }) {
  const cancel = () => send("POST", `${runPath(run.id)}/cancel`).then(() => null);
  if (isOpen(run)) return html`<${Action} kind="danger" icon="cancelled" label="Cancel" act=${cancel} />`;
  const canRetry = run.state !== "succeeded";
  // Run and Full refresh build production, which is not what a run in an environment would lead one to expect.
  return html`
    ${run.project && !run.environment && html`<${RunButtons} project=${run.project} kind=${canRetry ? "" : "primary"} />`}
    ${canRetry && html`<${Action} kind="primary" icon="refresh" label="Retry" act=${() => queue(`${runPath(run.id)}/retry`)} />`}`;
}
