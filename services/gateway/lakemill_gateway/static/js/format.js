// Values as words.
export const tableName = (table) => `${table.schema}.${table.name}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${seconds.toFixed(1)} s`;
  const whole = Math.round(seconds);
  const minutes = Math.floor(whole / 60);
  return minutes < 60 ? `${minutes} min ${whole % 60} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const isOpen = (run) => run?.state === "queued" || run?.state === "running";

export function runDuration(run, now = Date.now()) {
  const end = run.end_time ? Date.parse(run.end_time) : now;
  return run.start_time ? duration(Math.max(0, end - Date.parse(run.start_time)) / 1000) : "";
}

export const runKind = (run) => (run.options?.full_refresh ? "Full refresh" : capital(run.kind));

export const OUTCOMES = ["built", "unchanged", "failed", "skipped", "cancelled"];
export const outcomes = (counts) => dotted(...OUTCOMES.map((state) => counts?.[state] && `${counts[state]} ${state}`));

const RELATIVE = new Intl.RelativeTimeFormat("en");
const UNITS = [
  ["day", 86400],
  ["hour", 3600],
  ["minute", 60],
];

export function fromNow(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const [unit, size] = UNITS.find(([, each]) => Math.abs(seconds) >= each) ?? [];
  if (!unit) return seconds > 5 ? "within a minute" : "just now";
  return RELATIVE.format(Math.round(seconds / size), unit);
}

export const fullTime = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "long" });
