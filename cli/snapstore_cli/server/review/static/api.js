// Talks to the server. The token comes in the address's fragment, which no request carries.

export const place = () => new URLSearchParams(location.hash.slice(1));

export function link(parameters) {
  const query = new URLSearchParams([["project", place().get("project") ?? ""], ...parameters]);
  return `#${query}`;
}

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

async function request(path, options) {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  const project = encodeURIComponent(place().get("project"));
  const response = await fetch(`/api/v1/projects/${project}${path}`, { headers, ...options }).catch(() => {
    throw Object.assign(new Error("The server does not answer."), { hint: "Run `snap review` again." });
  });
  if (response.ok) return response;
  const { error, conflicts = [] } = await response
    .json()
    .catch(() => ({ error: { message: `The server failed (${response.status}).` } }));
  if (error.kind === "unauthorized") {
    Object.assign(error, {
      message: "This page has no valid token.",
      hint: "Open the whole address that `snap review` printed.",
    });
  }
  throw Object.assign(new Error(error.message), error, { conflicts });
}

const read = (name, query) => request(`/review/${name}?${new URLSearchParams(query)}`);

export const get = async (name, query = {}) => (await read(name, query)).json();

export const getBlob = async (name, query) => (await read(name, query)).blob();

export const post = async (path, body) =>
  (await request(path, { method: "POST", body: JSON.stringify(body) })).json();

export const fileQuery = (subject, { path, old_path, id }) => ({ ...subject, path, old_path, id });
