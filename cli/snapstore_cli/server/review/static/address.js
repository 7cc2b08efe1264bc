// What the page shows is named in the address's fragment, which no request carries.

export const place = () => new URLSearchParams(location.hash.slice(1));

/** `parameters` are pairs, such as ["run", "fix"]. */
export const link = (...parameters) =>
  `#${new URLSearchParams([["project", place().get("project") ?? ""], ...parameters])}`;

export const linkToRuns = (names) => link(...names.map((name) => ["run", name]));

export function go(address) {
  location.hash = address;
}
