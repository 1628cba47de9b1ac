// The address holds all that decides what is shown, so that any view can be linked to and reloaded.
import { useLayoutEffect, useState } from "./view.js";

export const HOME = "/transformations";

/** A query string, with its "?", of the values that are set. */
export function queryOf(values) {
  const text = String(new URLSearchParams(Object.entries(values).filter(([, value]) => value)));
  return text && `?${text}`;
}

const pathOf = (...parts) => [HOME, ...parts.filter(Boolean).map(encodeURIComponent)].join("/");
export const projectLink = (slug, tab = "", values = {}) => pathOf("projects", slug, tab) + queryOf(values);
export const runLink = (id, tab = "", values = {}) => pathOf("runs", id, tab) + queryOf(values);

export const params = () => Object.fromEntries(new URLSearchParams(location.search));

/** The present address with some values changed. An empty one is removed. */
export const withParams = (changes) => location.pathname + queryOf({ ...params(), ...changes });

export function go(address, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** The parts of the path after HOME. The caller renders again whenever the address changes. */
export function usePath() {
  const [, setAddress] = useState(location.href);
  useLayoutEffect(() => {
    addEventListener("popstate", () => setAddress(location.href));
    addEventListener("click", followLink);
  }, []);
  return location.pathname.slice(HOME.length).split("/").filter(Boolean).map(decoded);
}

/** A stray "%" stays as it is. */
function decoded(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function followLink(event) {
  const address = event.target.closest("a")?.getAttribute("href");
  if (!address?.startsWith(HOME) || event.defaultPrevented || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(address);
}
