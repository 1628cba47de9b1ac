import { go, projectLink } from "../address.js";
import { projectPath, send } from "../api.js";
import { fullTime } from "../format.js";
import { Action, Form } from "../parts/actions.js";
import { Badge, Facts } from "../parts/basics.js";
import { html } from "../view.js";

const Field = ({ label, value, ...input }) => html`<label>${label}<input defaultValue=${value} ...${input} /></label>`;

export function Schedule({ project, reload }) {
  const { cron, full_refresh_cron, timezone, on_change, enabled, next_time } = project.schedule;
  const update = (changes) => send("PATCH", projectPath(project.slug), changes);
  const togglePause = () => update({ enabled: !enabled }).then(reload);

  async function save(fields) {
    await update({ ...fields, on_change: "on_change" in fields });
    reload();
    return "The schedule is saved.";
  }

  async function rename({ name }) {
    const renamed = (await update({ name })).project;
    if (renamed.slug === project.slug) reload();
    go(projectLink(renamed.slug, "schedule"), { replace: true });
    return `The project is now ${renamed.name}.`;
  }

  const isSet = cron || full_refresh_cron || on_change;
  const [state, status] = !enabled ? ["warned", "Paused"] : isSet ? ["succeeded", "Active"] : ["none", "Not scheduled"];
  return html`
    <div class="page narrow stack">
      <section class="card padded stack">
        <div class="row">
          <h2>Schedule</h2><${Badge} state=${state}>${status}<//><span class="push" />
          <${Action} icon=${enabled ? "pause" : "play"} label=${enabled ? "Pause" : "Resume"} act=${togglePause} />
        </div>
        ${enabled && next_time && html`<p>The next run starts on ${fullTime(next_time)}.</p>`}
        <${Form} label="Save schedule" act=${save}>
          <div class="fields">
            <${Field} label="Build (cron)" name="cron" value=${cron} placeholder="None" />
            <${Field} label="Full refresh (cron)" name="full_refresh_cron" value=${full_refresh_cron} placeholder="None" />
            <${Field} label="Time zone" name="cron_timezone" value=${timezone} required />
          </div>
          <label class="row">
            <input type="checkbox" name="on_change" defaultChecked=${on_change} />Also run when a source table changes
          </label>
        <//>
      </section>
      <section class="card padded stack">
        <h2>Name</h2>
        <p class="muted">The slug and this page's address follow the name. History and tables stay.</p>
        <${Form} label="Rename" act=${rename}><${Field} label="Project name" name="name" value=${project.name} required /><//>
      </section>
      <section class="card padded">
        <${Facts} facts=${[
          ["Slug", project.slug],
          ["Id", project.id],
          ["Owner", project.owner],
          ["Shared with", project.shared_with.join(", ")],
          ["Default schema", project.default_schema],
          ["Compute profile", project.compute_profile || "default"],
          ["Folder", project.folder],
        ]} />
      </section>
    </div>`;
}
