// The heading of a run or a log entry, and the badges that every view shows beside a run's name.

import { count, el, when } from "./dom.js";

export function runFacts(run) {
  return [
    el(`span.badge.${run.state}`, run.state),
    run.exit_code !== null && el(`span.badge.${run.exit_code ? "conflict" : ""}`, `exit ${run.exit_code}`),
    run.commits.length > 0 && el("span.badge", count(run.commits.length, "commit")),
  ];
}

export function runHeading(run) {
  const about = el(
    "p.dim",
    when(run.created),
    run.parent && `, forked from ${run.parent}`,
    run.command && el("code", { title: run.command }, run.command),
  );
  return el(
    "div.title",
    el("h1", run.label, runFacts(run)),
    about,
    el(
      "ul.commits",
      run.commits.map((subject) => el("li", subject)),
    ),
  );
}

export function entryHeading({ entry, message, author, time, prompt }) {
  return el(
    "div.title",
    el("h1", `@${entry} ${message}`),
    el("p.dim", `${when(time)}, by ${author}`, prompt && el("code", prompt)),
  );
}
