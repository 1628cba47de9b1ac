import { html } from "../view.js";

const RING = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const GRID = "M3.5 2.5h9a1 1 0 0 1 1 1v9a1 1 0 0 1-1 1h-9a1 1 0 0 1-1-1v-9a1 1 0 0 1 1-1M2.5 6.5h11M6.5 6.5v7";
// Strokes on a 16 by 16 grid. Each state has a shape of its own, so that none is told by colour alone.
const PATHS = {
  table: GRID,
  view: "M1.5 8Q4 3.5 8 3.5T14.5 8Q12 12.5 8 12.5T1.5 8M8 6.2a1.8 1.8 0 1 0 0 3.6a1.8 1.8 0 0 0 0-3.6",
  incremental: "M8 2l6 3-6 3-6-3zM2 8l6 3 6-3M2 11l6 3 6-3",
  snapshot: "M2.5 8a5.5 5.5 0 1 0 1.8-4.1L2.5 5.5M2.5 2.2v3.3h3.3M8 5.2V8l2 1.3",
  ephemeral: "M5.5 4.5 2 8l3.5 3.5M10.5 4.5 14 8l-3.5 3.5",
  source: "M3 4a5 2 0 0 0 10 0A5 2 0 0 0 3 4v8a5 2 0 0 0 10 0V4M3 8a5 2 0 0 0 10 0",
  file: "M4 2h5l3.5 3.5V14H4zM9 2v3.5h3.5",
  folder: "M2 4a1 1 0 0 1 1-1h3l1.5 2H13a1 1 0 0 1 1 1v6a1 1 0 0 1-1 1H3a1 1 0 0 1-1-1z",
  outdated: "M2.5 13.5l.8-3.3 7.5-7.5 2.5 2.5-7.5 7.5z",
  good: `${RING}M5.5 8.2l1.8 1.8 3.2-3.7`,
  unchanged: `${RING}M5.7 6.7h4.6M5.7 9.3h4.6`,
  failed: `${RING}M6 6l4 4M10 6l-4 4`,
  warned: "M8 2.5 14 13H2zM8 6.5V9M8 11v.01",
  skipped: "M3 4l4 4-4 4M8.5 4l4 4-4 4",
  cancelled: `${RING}M3.8 12.2l8.4-8.4`,
  running: "M14 8a6 6 0 1 1-6-6",
  waiting: `${RING}M8 5v3l2 1.5`,
  none: RING,
  test: "M8 1.8l5 1.8v4c0 3.2-2 5.3-5 6.6-3-1.3-5-3.4-5-6.6v-4z",
  play: "M4.5 2.8v10.4L13 8z",
  pause: "M5.5 3v10M10.5 3v10",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.8-4.1L13.5 5.5M13.5 2.2v3.3h-3.3",
  close: "M4 4l8 8M12 4l-8 8",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.5 10.5 14 14",
  plus: "M8 3v10M3 8h10",
  minus: "M3 8h10",
  fit: "M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10",
  focus: `${RING}M8 6.5a1.5 1.5 0 1 0 0 3a1.5 1.5 0 0 0 0-3`,
  theme: `${RING}v12M8 5.5l2.7-2.7M8 9l5-5M8 12.5l5.8-5.8`,
  leave: "M6.5 2.5h-4v11h4M6.5 8H14M11 5l3 3-3 3",
};
const ALIASES = {
  built: "good",
  succeeded: "good",
  passed: "good",
  written: "good",
  queued: "waiting",
  pending: "waiting",
  staged: "waiting",
};

export const Icon = ({ name }) => html`
  <svg class=${name === "running" ? "icon spinning" : "icon"} viewBox="0 0 16 16" aria-hidden="true">
    <path d=${PATHS[ALIASES[name] ?? name] ?? PATHS.none} />
  </svg>`;
