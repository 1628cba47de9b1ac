import { go, projectLink } from "../address.js";
import { projectPath, send } from "../api.js";
import { dotted, fullTime } from "../format.js";
import { Action, Form } from "../parts/actions.js";
import { Badge, Facts, Table, When } from "../parts/basics.js";
import { html } from "../view.js";

const Field = ({ label, ...input }) => html`<label>${label}<input ...${input} /></label>`;

export function Schedule({ project, reload }) {
  const { cron, full_refresh_cron, timezone, on_change, enabled, next_time, named } = project.schedule;
  const update = (changes) => send("PATCH", projectPath(project.id), changes);
  const enable = (enabled) => () => update({ enabled }).then(reload);

  async function save(edits) {
    await update(edits);
    reload();
    return "The schedule is saved.";
  }

  async function rename({ name }) {
    const renamed = (await update({ name })).project;
    if (renamed.slug === project.slug) reload();
    go(projectLink(renamed.slug, "schedule"), { replace: true });
    return `The project is now ${renamed.name}.`;
  }

  const isSet = cron || full_refresh_cron || on_change || named.length;
  const [state, status] = !enabled ? ["warned", "Paused"] : isSet ? ["succeeded", "Active"] : ["none", "Not scheduled"];
  return html`
    <div class="page narrow stack">
      <section class="card padded stack">
        <div class="row">
          <h2>Schedule</h2><${Badge} state=${state}>${status}<//>
          <div class="row push">
            <${Action} icon="pause" label="Pause" disabled=${!enabled} act=${enable(false)} />
            <${Action} icon="play" label="Resume" disabled=${enabled} act=${enable(true)} />
          </div>
        </div>
        ${enabled && next_time && html`<p>The next run starts on ${fullTime(next_time)}.</p>`}
        <${Form} label="Save schedule" stored=${{ cron, full_refresh_cron, on_change, cron_timezone: timezone }} act=${save}>
          ${(field) => html`
            <div class="fields">
              <${Field} label="Build (cron)" ...${field("cron")} placeholder="None" />
              <${Field} label="Full refresh (cron)" ...${field("full_refresh_cron")} placeholder="None" />
              <${Field} label="Time zone" ...${field("cron_timezone")} required />
            </div>
            <label class="row"><input type="checkbox" ...${field("on_change")} />Also run when a source table changes</label>`}
        <//>
      </section>
      ${named.length > 0 && html`<${NamedSchedules} named=${named} zone=${timezone} />`}
      <section class="card padded stack">
        <h2>Name</h2>
        <p class="muted">The slug and this page's address follow the name, and old links lead here. History and tables stay.</p>
        <${Form} label="Rename" stored=${project} act=${rename}>
          ${(field) => html`<${Field} label="Project name" ...${field("name")} required />`}
        <//>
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

function NamedSchedules({ named, zone }) {
  const row = ({ name, cron, timezone, selection: { select = [], exclude = [] } = {}, full_refresh, next_time }) => html`
    <tr>
      <td class="strong">${name}</td>
      <td><code class="whole">${cron}</code> <span class="muted">${timezone || zone}</span></td>
      <td>${dotted(select.join(" ") || "everything", exclude.length && `without ${exclude.join(" ")}`, full_refresh && "full refresh")}</td>
      <td><${When} time=${next_time} /></td>
    </tr>`;
  return html`
    <section class="stack close">
      <h2>From the project file</h2>
      <p class="muted">To change these, edit its <code>schedules</code> and apply. Pause stops them too.</p>
      <${Table} headings=${["Name", "When", "Builds", "Next"]}>${named.map(row)}<//>
    </section>`;
}
