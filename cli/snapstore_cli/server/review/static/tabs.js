// The ways to read a run: all that is staged, what is new since a result, or one commit.

import { go, link, place } from "./address.js";
import { el } from "./dom.js";

/** What the address asks for, as the server's `subject`. */
export function chosenSubject(run) {
  const chosen = ["since", "commit"].filter((name) => place().has(name)).slice(0, 1);
  return { run, ...Object.fromEntries(chosen.map((name) => [name, place().get(name)])) };
}

export const linkToNews = (run, since) => link(["run", run], ["since", since]);

const linkToCommit = (run, commit) => link(["run", run], ["commit", commit.id]);

export function tabs({ run, results }, subject, commits, readBefore) {
  const earlier = results.slice(0, -1);
  const since = subject.since ?? (readBefore || earlier.at(-1));
  const tab = (label, href, isShown) => el("a", { href, ariaCurrent: isShown }, label);
  if (!since && !commits.length && !subject.commit) return null;
  return el(
    "nav.tabs",
    { ariaLabel: "Views" },
    tab("All staged changes", link(["run", run]), !subject.since && !subject.commit),
    since && tab(`New since result ${since}`, linkToNews(run, since), Boolean(subject.since)),
    commits.length > 0 &&
      tab(`Commits (${commits.length})`, linkToCommit(run, commits[0]), Boolean(subject.commit)),
    subject.since &&
      earlier.length > 1 &&
      el(
        "select",
        {
          ariaLabel: "Earlier result",
          value: subject.since,
          onchange: ({ target }) => go(linkToNews(run, target.value)),
        },
        earlier.map((index) => el("option", { value: `${index}` }, `Result ${index}`)),
      ),
  );
}

export const commitList = (run, commits, shown) =>
  el(
    "ol.commits",
    commits.map((commit) =>
      el(
        "li",
        { key: commit.id },
        el(
          "a.item",
          { href: linkToCommit(run, commit), ariaCurrent: commit.id === shown },
          el("code.dim", commit.id.slice(0, 8)),
          el("span.clipped", commit.repository && `${commit.repository}: `, commit.subject),
        ),
        commit.id === shown && commit.body && el("p.text.dim", commit.body),
      ),
    ),
  );
