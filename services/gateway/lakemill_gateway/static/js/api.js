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

export class ApiError extends Error {
  constructor({ reason, message, diagnostics = [] }) {
    super(message);
    Object.assign(this, { reason, diagnostics });
  }
}

export async function request(method, path, { body, signal } = {}) {
  const headers = { authorization: `Bearer ${localStorage.getItem(TOKEN_KEY)}`, "content-type": "application/json" };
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

/** The messages of a stream of server-sent events. EventSource cannot send a token. */
export async function* events(path, signal) {
  const reader = (await request("GET", path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let part; !(part = await reader.read()).done;) {
    const blocks = (unread + part.value).split("\n\n");
    unread = blocks.pop();
    for (const block of blocks.filter((each) => each.includes("data: "))) {
      const message = JSON.parse(block.slice(block.indexOf("data: ") + "data: ".length));
      if (block.startsWith("event: error")) throw new ApiError(message.error);
      yield message;
    }
  }
}
