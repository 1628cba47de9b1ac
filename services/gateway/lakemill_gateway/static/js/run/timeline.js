import { withParams } from "../address.js";
import { dotted, duration, isOpen } from "../format.js";
import { useNow } from "../loading.js";
import { html } from "../view.js";

const TICKS = [0, 0.25, 0.5, 0.75, 1];

/** A lane for each session, with a bar for each step. */
export function Timeline({ run, steps }) {
  const now = useNow(isOpen(run));
  const bars = steps
    .filter((step) => step.start_time)
    .map((step) => {
      const start = Date.parse(step.start_time);
      return { step, start, end: step.state === "running" ? Math.max(start, now) : start + step.seconds * 1000 };
    });
  if (!bars.length)
    return html`<p class="muted">${isOpen(run) ? "No step has started yet." : "No step took any time."}</p>`;
  // The whole run, so that the time between steps, which goes on commits, shows too.
  const first = bars.reduce((least, bar) => Math.min(least, bar.start), Date.parse(run.start_time) || Infinity);
  const span = bars.reduce((most, bar) => Math.max(most, bar.end - first), Date.parse(run.end_time) - first || 1);
  const percent = (time) => `${(100 * time) / span}%`;
  const draw = ({ step, start, end }) => html`
    <a key=${step.model} class=${step.state} href=${withParams({ model: step.model })} tabindex="-1"
      title=${dotted(step.model, step.state, duration((end - start) / 1000))}
      style=${{ left: percent(start - first), width: percent(end - start) }}>${end - start > span / 20 && step.model}</a>`;
  const lanes = Map.groupBy(bars, ({ step }) => `${step.session}\n${step.runner}`);
  return html`
    <div class="card timeline">
      <span />
      <div class="axis muted">${TICKS.map((share) => html`<span>${duration((share * span) / 1000)}</span>`)}</div>
      ${[...lanes.values()].map(
        (lane) => html`
        <div><b>${lane[0].step.session || "No session"}</b><p class="muted">${lane[0].step.runner}</p></div>
        <div class="lane">${lane.map(draw)}</div>`,
      )}
    </div>`;
}
