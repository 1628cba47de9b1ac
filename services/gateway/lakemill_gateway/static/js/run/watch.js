import { queryOf } from "../address.js";
import { events, runPath } from "../api.js";
import { isOpen } from "../format.js";
import { useLayoutEffect, useState } from "../view.js";

const RECONNECT_MS = 1000;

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

async function follow(id, withLogs, signal, report) {
  let data;
  while (!signal.aborted && (!data || isOpen(data.run))) {
    const query = queryOf({ include_logs: withLogs, after_sequence: data?.logs.at(-1)?.sequence });
    try {
      for await (const { run, logs } of events(`${runPath(id)}/events${query}`, signal)) {
        const steps = new Map([...(data?.steps ?? []), ...run.steps.map((step) => [step.model, step])]);
        data = { run, steps, logs: [...(data?.logs ?? []), ...logs] };
        report({ data });
      }
    } catch (error) {
      const mayPass = [undefined, "UNAVAILABLE"].includes(error.reason);
      report({ data: mayPass ? data : null, error });
      if (!mayPass) return;
    }
    await new Promise((resolve) => setTimeout(resolve, RECONNECT_MS));
  }
}
