import { queryOf } from "../address.js";
import { isTransient, request, runPath } from "../api.js";
import { isOpen } from "../format.js";
import { pause } from "../loading.js";
import { useLayoutEffect, useState } from "../view.js";

const POLL_MS = 500;

/**
 * Follows a run to its end, across broken connections. Like `useLoad`, it gives `{data, error, reload}`;
 * the data is `{run, steps, logs}`, with `steps` a Map by model. With no id it gives nothing.
 */
export function useRun(id, { withLogs = false } = {}) {
  const [result, setResult] = useState({});
  const [round, setRound] = useState(0);
  useLayoutEffect(() => {
    const leaving = new AbortController();
    if (id) follow(id, withLogs, leaving.signal, (news) => leaving.signal.aborted || setResult({ id, ...news }));
    return () => leaving.abort();
  }, [id, round]);
  return { ...(result.id === id ? result : {}), reload: () => setRound(round + 1) };
}

// It asks for what is new, and holds no stream: all of a browser's tabs share six connections to the gateway.
async function follow(id, withLogs, signal, report) {
  let data;
  while (!signal.aborted && (!data || isOpen(data.run))) {
    const known = { after_revision: data?.revision, after_sequence: data?.logs.at(-1)?.sequence };
    const path = `${runPath(id)}/events${queryOf({ once: true, include_logs: withLogs, ...known })}`;
    try {
      const [event] = (await (await request("GET", path, { signal })).text()).split("\n");
      const { run, logs, revision } = JSON.parse(event.slice("data: ".length));
      const changed = run.steps.map((step) => [step.model, step]);
      const steps = data && !changed.length ? data.steps : new Map([...(data?.steps ?? []), ...changed]);
      data = { run, steps, revision, logs: [...(data?.logs ?? []), ...logs] };
      report({ data });
    } catch (error) {
      report({ data: isTransient(error) ? data : null, error });
      if (!isTransient(error)) return;
    }
    await pause(POLL_MS);
  }
}
