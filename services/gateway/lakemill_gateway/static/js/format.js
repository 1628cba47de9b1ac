// Values as words.
export const tableName = (table) => `${table.schema}.${table.name}`;
/** Leaves a text alone that starts with a name such as `raw.orders`. */
export const capital = (text) => text.replace(/^[a-z](?=[a-z]*(?:[ :,]|$))/, (letter) => letter.toUpperCase());
export const count = (number, one, many = `${one}s`) => `${number.toLocaleString("en")} ${number === 1 ? one : many}`;
export const stateName = (state) => ({ unbuilt: "Not built", outdated: "Out of date" })[state] ?? capital(state);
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

export function bytes(number) {
  const mebibytes = number / 2 ** 20;
  return mebibytes < 1024 ? `${Math.ceil(mebibytes)} MiB` : `${(mebibytes / 1024).toFixed(1)} GiB`;
}

/** A range of event time. Batches follow the calendar in UTC, whatever the reader's time zone. */
export function span(start, end) {
  const short = (time) => time.replace(/T00:00:00Z|:00Z|Z/, "").replace("T", " ");
  if (!start) return "";
  return end ? `${short(start)} to ${short(end)} UTC` : `${short(start)} UTC onwards`;
}

export const runKind = ({ options, kind }) =>
  options?.full_refresh ? "Full refresh" : options?.backfill ? "Backfill" : capital(kind);
export const runTrigger = (run) => (run.schedule ? `schedule ${run.schedule}` : run.trigger);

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
