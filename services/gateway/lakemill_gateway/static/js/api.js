// Calls to the gateway. The token is sent as a header and never as a cookie, so no other site can borrow it.
const ROOT = "/api/v1/transformations";
const TOKEN_KEY = "lakemill-token";

export const projectPath = (slug) => `/projects/${encodeURIComponent(slug)}`;
export const runPath = (id) => `/runs/${encodeURIComponent(id)}`;

export const hasToken = () => Boolean(localStorage.getItem(TOKEN_KEY));

export function setToken(token) {
  // Encoded, because a header cannot hold every character that might be pasted. Real tokens are unchanged.
  localStorage.setItem(TOKEN_KEY, encodeURI(token));
}

/** Takes the token of a link, unless it is refused and another is stored: an old link must not sign anyone out. */
export async function offerToken(token) {
  const isAccepted = () => fetch(`${ROOT}/status`, { headers: headersOf(encodeURI(token)) }).then(({ ok }) => ok);
  if (!hasToken() || (await isAccepted().catch(() => false))) setToken(token);
}

const headersOf = (token) => ({ authorization: `Bearer ${token}`, "content-type": "application/json" });

/** Whether the same call may succeed in a moment. A connection that breaks gives an error with no reason. */
export const isTransient = (error) => [undefined, "UNAVAILABLE"].includes(error.reason);

export class ApiError extends Error {
  constructor({ reason, message, diagnostics = [] }) {
    super(message);
    Object.assign(this, { reason, diagnostics });
  }
}

export async function request(method, path, { body, signal } = {}) {
  const headers = headersOf(localStorage.getItem(TOKEN_KEY));
  const response = await fetch(ROOT + path, { method, headers, signal, body: JSON.stringify(body) }).catch(() => {
    throw new ApiError({ reason: "UNAVAILABLE", message: "The gateway does not answer. Is it still running?" });
  });
  if (response.ok) return response;
  // A proxy's own error page is not JSON.
  const unexplained = { error: { reason: "UNAVAILABLE", message: `The server answered ${response.status}.` } };
  const error = new ApiError((await response.json().catch(() => unexplained)).error);
  signal?.throwIfAborted();
  if (response.status === 401) dispatchEvent(new CustomEvent("refused", { detail: error }));
  throw error;
}

export const get = async (path, signal) => (await request("GET", path, { signal })).json();
export const send = async (method, path, body = {}) => (await request(method, path, { body })).json();
