// Talks to the server, with the token that came in the address.

import { place } from "./address.js";

export async function signIn() {
  const given = place();
  if (given.has("token")) sessionStorage.setItem("token", given.get("token"));
  if (given.has("ticket")) {
    const response = await fetch("/token", { headers: { "X-Ticket": given.get("ticket") } });
    if (response.ok) sessionStorage.setItem("token", await response.text());
  }
  given.delete("token");
  given.delete("ticket");
  history.replaceState(null, "", `#${given}`);
}

export const reviewPath = (name, query = {}) => `/review/${name}?${new URLSearchParams(query)}`;

export const runPath = (run, rest) => `/runs/${encodeURIComponent(run)}/${rest}`;

/** `path` is below the project's routes. A failure has a `kind`, a `hint` and `conflicts`. */
export async function request(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const project = encodeURIComponent(place().get("project"));
  const response = await fetch(`/api/v1/projects/${project}${path}`, { headers, ...options }).catch(() => {
    throw failure({
      kind: "unreachable",
      isUnanswered: true,
      message: "The server does not answer.",
      hint: "Run `snap review` again.",
    });
  });
  if (response.ok) return response;
  const { error, conflicts } = await response
    .json()
    .catch(() => ({ error: { message: `The server failed (${response.status}).` } }));
  if (error.kind === "unauthorized") {
    const hint = "Open the whole address that `snap review` printed.";
    throw failure({ kind: "unreachable", message: "This page has no valid token.", hint });
  }
  throw failure(error, conflicts);
}

const failure = (error, conflicts = []) => Object.assign(new Error(error.message), error, { conflicts });

export const get = async (path) => (await request(path)).json();

export const send = async (method, path, body) =>
  (await request(path, { method, body: JSON.stringify(body) })).json();
