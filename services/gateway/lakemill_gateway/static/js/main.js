import { go, HOME, params, usePath, withParams } from "./address.js";
import { hasToken, setToken } from "./api.js";
import { useLoad } from "./loading.js";
import { Notice } from "./parts/actions.js";
import { Icon } from "./parts/icons.js";
import { Empty } from "./parts/states.js";
import { ProjectList } from "./project/list.js";
import { ProjectPage } from "./project/page.js";
import { AllRuns } from "./run/list.js";
import { RunPage } from "./run/page.js";
import { SignIn } from "./signin.js";
import { html, render, useErrorBoundary, useLayoutEffect, useState } from "./view.js";

const THEME_KEY = "lakemill-theme";

function App() {
  const [section, id, tab = ""] = usePath();
  const [refusal, setRefusal] = useState(null);
  useLayoutEffect(() => addEventListener("refused", (event) => setRefusal(event.detail)), []);
  if (refusal || !hasToken()) return html`<${SignIn} refusal=${refusal} />`;
  return html`
    <${TopBar} section=${section} />
    <main><${Page} key=${`${section}/${id}`} section=${section} id=${id} tab=${tab} /></main>
    <${Notice} />`;
}

function Page({ section = "projects", id, tab }) {
  const [crash] = useErrorBoundary(reportError);
  if (crash) return html`<${Empty} title="This page could not be drawn">${crash.message}<//>`;
  if (section === "projects") return id ? html`<${ProjectPage} slug=${id} tab=${tab} />` : html`<${ProjectList} />`;
  if (section === "runs") return id ? html`<${RunPage} id=${id} tab=${tab} />` : html`<${AllRuns} />`;
  return html`<${Empty} title="There is no such page"><a href=${HOME}>See all projects</a><//>`;
}

function TopBar({ section }) {
  const { data: status } = useLoad("/status");
  const signOut = () => {
    setToken("");
    location.reload();
  };
  return html`
    <header class="top-bar">
      <a class="brand" href=${HOME}><img src="/static/icon.svg" alt="" />Lakemill</a>
      <nav aria-label="Main">
        <a href=${HOME} aria-current=${section !== "runs"}>Projects</a>
        <a href="${HOME}/runs" aria-current=${section === "runs"}>Runs</a>
      </nav>
      <span class="muted push">${status && `${status.identity} (${status.role})`}</span>
      <button class="plain" aria-label="Switch between light and dark" title="Light or dark" onClick=${switchTheme}>
        <${Icon} name="theme" />
      </button>
      <button class="plain" aria-label="Sign out" title="Sign out" onClick=${signOut}><${Icon} name="leave" /></button>
    </header>`;
}

function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(THEME_KEY) ?? "";
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  if (localStorage.getItem(THEME_KEY)) localStorage.removeItem(THEME_KEY);
  else localStorage.setItem(THEME_KEY, system === "dark" ? "light" : "dark");
  applyTheme();
}

if (params().token) {
  setToken(params().token);
  go(withParams({ token: "" }), { replace: true });
}
applyTheme();
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
