// Hooks that tie a view to what lies outside it.
import { get, isTransient } from "./api.js";
import { useEffect, useLayoutEffect, useState } from "./view.js";

const POLL_MS = 3000;

/** Waits that long, and for as long as nobody can see the page. */
export async function pause(milliseconds) {
  do await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden);
}

/**
 * Gives `{data, error, reload}` for an API path, or for any key that `load` understands.
 * `poll` keeps it fresh. `keep` goes on showing the last key's data until the next arrives.
 * A change of `revision` loads it again. Through an outage it keeps its data, beside the error, and tries again.
 */
export function useLoad(key, { load = get, poll = false, keep = false, revision } = {}) {
  const [result, setResult] = useState({});
  const [round, setRound] = useState(0);
  const reload = () => setRound((count) => count + 1);
  useLayoutEffect(() => {
    const leaving = new AbortController();
    const settle = async ({ data, error }) => {
      if (leaving.signal.aborted) return;
      const isOutage = error && isTransient(error);
      setResult((earlier) => ({ key, error, data: isOutage && earlier.key === key ? earlier.data : data }));
      if (!poll && !isOutage) return;
      await pause(POLL_MS);
      if (!leaving.signal.aborted) reload();
    };
    load(key, leaving.signal).then(
      (data) => settle({ data }),
      (error) => settle({ error }),
    );
    return () => leaving.abort();
  }, [key, round, revision]);
  return { ...(keep || result.key === key ? result : {}), reload };
}

/** The time, renewed a few times a second while `ticking`. */
export function useNow(ticking) {
  const [, setNow] = useState(0);
  useEffect(() => {
    const timer = ticking && setInterval(() => setNow(Date.now()), 250);
    return () => clearInterval(timer);
  }, [ticking]);
  return Date.now();
}

/** Calls `keys[event.key]`, unless the user is typing or a dialog is open. */
export function useKeys(keys) {
  useLayoutEffect(() => {
    const press = (event) => {
      const isTaken = event.target.closest("input, select, dialog") || event.ctrlKey || event.metaKey || event.altKey;
      if (isTaken || !keys[event.key]) return;
      event.preventDefault();
      keys[event.key]();
    };
    addEventListener("keydown", press);
    return () => removeEventListener("keydown", press);
  });
}
