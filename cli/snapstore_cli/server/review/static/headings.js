// The heading of a run or a log entry, and the badges that every view shows beside a run's name.

import { el } from "./dom.js";
import { badge } from "./widgets.js";
import { count, when } from "./words.js";

export const isGone = (run) => ["gone", "discarded"].includes(run.state);

const isDelivered = (run) => run.state === "applied" && run.branches.length > 0;

export function runFacts(run) {
  if (isGone(run)) return badge(run.state);
  return [
    badge(
      isDelivered(run) ? "delivered" : run.state === "applied" && !run.can_undo ? "done" : run.state,
      run.state,
    ),
    run.exit_code !== null && badge(`exit ${run.exit_code}`, run.exit_code ? "conflict" : ""),
    run.commits.length > 0 && badge(count(run.commits.length, "commit")),
  ];
}

export function runHeading(run) {
  const aside = run.refs.filter(({ is_aside }) => is_aside);
  return el(
    "div.title",
    el("h1", run.label, runFacts(run)),
    el(
      "p.dim.clipped",
      when(run.created),
      run.results.length > 1 && `, result ${run.results.at(-1)}`,
      run.parent && `, forked from ${run.parent}`,
      run.command && el("code", { title: run.command }, run.command),
    ),
    run.branches.length > 0 &&
      el(
        "p",
        `Delivered to the Git ${run.branches.length > 1 ? "branches" : "branch"} ${run.branches.join(", ")}. `,
        "That does not change the project's files.",
      ),
    aside.length > 0 && [
      el("p", "This Git work is not in the run's files. You can deliver it to a branch:"),
      el(
        "ul.refs",
        aside.map(({ name, subject }) => el("li", `${name}: ${subject}`)),
      ),
    ],
  );
}

export function entryHeading({ entry, message, author, time, prompt, rewound }) {
  const by = author === "unknown" ? "an unknown author" : author;
  return el(
    "div.title",
    el("h1", `@${entry} ${message}`, rewound && badge("taken back")),
    el("p.dim.clipped", `${when(time)}, by ${by}`, prompt && el("code", { title: prompt }, prompt)),
  );
}
