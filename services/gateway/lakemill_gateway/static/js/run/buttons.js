// The buttons that start and stop runs. Each has the same place on every page, whether it applies or not.
import { go, runLink } from "../address.js";
import { get, projectPath, runPath, send } from "../api.js";
import { isOpen, runKind } from "../format.js";
import { Action, ConfirmedAction } from "../parts/actions.js";
import { html } from "../view.js";

const FULL_REFRESH = html`
  Incremental tables are rebuilt from their sources, so rows that the sources no longer hold are lost. Models
  with <code>full_refresh: false</code> keep theirs.`;

/** Makes a call that queues a run, and opens that run. */
export async function queue(method, path, body) {
  go(runLink((await send(method, path, body)).run.id));
}

/** Builds the current version. `shown` is the one that the page called current, if it named one. */
export async function startRun(slug, shown, options) {
  const { current_version: version } = (await get(`${projectPath(slug)}?view=none`)).project;
  if (shown && version !== shown)
    throw new Error(`Version ${version} has just been applied, so nothing was started. Try again to build that one.`);
  return queue("POST", `${projectPath(slug)}/runs`, { ...options, version });
}

export const RunButtons = ({ slug, version, disabled, kind = "primary" }) => html`
  <${ConfirmedAction} icon="refresh" label="Full refresh" question="Fully refresh ${slug}?" answer="Rebuild everything"
    disabled=${disabled} act=${() => startRun(slug, version, { full_refresh: true })}>${FULL_REFRESH}<//>
  <${Action} kind=${kind} icon="play" label="Run" disabled=${disabled} act=${() => startRun(slug, version)} />`;

export function ButtonsOfRun({ run }) {
  const cancel = () => send("POST", `${runPath(run.id)}/cancel`).then(() => null);
  const canRetry = !isOpen(run) && run.state !== "succeeded";
  // Run and Full refresh build production, which is not what a run in an environment would lead one to expect.
  const isProduction = run.project && !run.environment;
  return html`
    <${Action} kind=${isOpen(run) && "danger"} icon="cancelled" label="Cancel" disabled=${!isOpen(run)} act=${cancel} />
    <${Retry} run=${run} kind=${canRetry && "primary"} disabled=${!canRetry} />
    ${isProduction && html`<${RunButtons} slug=${run.project} disabled=${isOpen(run)} kind=${run.state === "succeeded" && "primary"} />`}`;
}

function Retry({ run, ...look }) {
  const retry = { ...look, icon: "refresh", label: "Retry", act: () => queue("POST", `${runPath(run.id)}/retry`) };
  const loss =
    (run.options?.full_refresh && FULL_REFRESH) ||
    (run.options?.backfill && "The rows of its range are replaced by what the sources hold now.") ||
    { prune: "The tables that it finds are dropped.", rollback: "Tables go back to their earlier rows." }[run.kind];
  if (!loss) return html`<${Action} ...${retry} />`;
  const name = runKind(run).toLowerCase();
  return html`<${ConfirmedAction} ...${retry} question="Retry this ${name}?" answer="Retry the ${name}">${loss}<//>`;
}
