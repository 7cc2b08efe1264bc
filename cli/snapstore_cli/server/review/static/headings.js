// The heading of a run or a log entry, and the badges that every view shows beside a run's name.

import { count, el, when } from "./dom.js";

export const isDelivered = (run) => run.state === "applied" && run.branches.length > 0;

export const shellWord = (word) => (/^[\w.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

export function runFacts(run) {
  return [
    el(`span.badge.${run.state}`, isDelivered(run) ? "delivered" : run.state),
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
    run.branches.length > 0 &&
      el(
        "p.git",
        `Delivered to the Git ${run.branches.length > 1 ? "branches" : "branch"} ${run.branches.join(", ")}. `,
        "That does not change the project's files.",
      ),
    run.refs.length > 0 && [
      el(
        "p.git",
        "This Git work is stored with the run. ",
        el("kbd", `snap apply ${shellWord(run.run)} --branch NAME --ref REF`),
        " delivers it:",
      ),
      el(
        "ul.commits.refs",
        run.refs.map(({ name, subject }) => el("li", `${name}: ${subject}`)),
      ),
    ],
  );
}

export function entryHeading({ entry, message, author, time, prompt, rewound }) {
  return el(
    "div.title",
    el("h1", `@${entry} ${message}`, rewound && el("span.badge", "rewound")),
    el("p.dim", `${when(time)}, by ${author === "unknown" ? "an unknown author" : author}`, prompt && el("code", prompt)),
  );
}
