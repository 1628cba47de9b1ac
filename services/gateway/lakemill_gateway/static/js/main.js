import { go, HOME, params, usePath, withParams } from "./address.js";
import { hasToken, offerToken, setToken } from "./api.js";
import { useLoad } from "./loading.js";
import { MayEdit, Notice } from "./parts/actions.js";
import { Icon } from "./parts/icons.js";
import { Boundary, Empty } from "./parts/states.js";
import { ProjectList } from "./project/list.js";
import { ProjectPage } from "./project/page.js";
import { AllRuns } from "./run/list.js";
import { RunPage } from "./run/page.js";
import { SearchPage } from "./search.js";
import { SignIn } from "./signin.js";
import { html, render, useLayoutEffect, useState } from "./view.js";

const THEME_KEY = "lakemill-theme";

function App() {
  const [section, id, tab = ""] = usePath();
  const [refusal, setRefusal] = useState(null);
  useLayoutEffect(() => addEventListener("refused", (event) => setRefusal(event.detail)), []);
  if (refusal || !hasToken()) return html`<${SignIn} refusal=${refusal} />`;
  return html`<${SignedIn} ...${{ section, id, tab }} />`;
}

function SignedIn({ section = "projects", id, tab }) {
  const { data: status } = useLoad("/status");
  return html`
    <${MayEdit.Provider} value=${["editor", "admin"].includes(status?.role)}>
      <${TopBar} section=${section} status=${status} />
      <main><${Boundary}><${Page} key=${`${section}/${id}`} ...${{ section, id, tab }} /><//></main>
      <${Notice} />
    <//>`;
}

function Page({ section, id, tab }) {
  if (section === "search") return html`<${SearchPage} />`;
  if (section === "projects") return id ? html`<${ProjectPage} slug=${id} tab=${tab} />` : html`<${ProjectList} />`;
  if (section === "runs") return id ? html`<${RunPage} id=${id} tab=${tab} />` : html`<${AllRuns} />`;
  return html`<${Empty} title="There is no such page"><a href=${HOME}>See all projects</a><//>`;
}

function TopBar({ section, status }) {
  const signOut = () => {
    setToken("");
    location.reload();
  };
  return html`
    <header class="top-bar">
      <a class="brand" href=${HOME} aria-label="Lakemill"><img src="/static/icon.svg" alt="" /><span>Lakemill</span></a>
      <nav aria-label="Main">
        <a href=${HOME} aria-current=${section === "projects"}>Projects</a>
        <a href="${HOME}/runs" aria-current=${section === "runs"}>Runs</a>
        <a href="${HOME}/search" aria-current=${section === "search"}>Search</a>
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

applyTheme();
const { token } = params();
if (token) {
  go(withParams({ token: "" }), { replace: true });
  await offerToken(token);
}
render(html`<${App} />`, document.body.appendChild(document.createElement("div")));
