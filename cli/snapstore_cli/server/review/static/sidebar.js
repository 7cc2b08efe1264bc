// The lists of runs and checkpoints.

import { link, place } from "./api.js";
import { byId, el, fill, when } from "./dom.js";
import { runFacts } from "./headings.js";

export function drawSidebar({ folder, runs, entries }, shownRuns) {
  fill(byId("folder"), folder.split("/").at(-1)).title = folder;
  const runItem = (run) => {
    const isShown = shownRuns.includes(run.run);
    const others = isShown ? shownRuns.filter((name) => name !== run.run) : [...shownRuns, run.run];
    const onchange = () => (location.hash = link(others.map((name) => ["run", name])));
    const compare = el("input", {
      type: "checkbox",
      checked: isShown,
      title: "Compare side by side",
      ariaLabel: `Compare ${run.label}`,
      onchange,
    });
    return el(
      "li",
      runs.length > 1 && compare,
      el(
        "a.item",
        { href: link([["run", run.run]]), ariaCurrent: isShown },
        el("b", run.label),
        runFacts(run),
      ),
    );
  };
  fill(
    byId("runs"),
    el("h2", "Runs"),
    runs.length ? el("ul.runs", runs.map(runItem)) : el("p.dim", "None yet"),
  );

  const entryItem = ({ entry, message, author, time, turn, prompt, rewound }, position) => [
    prompt && turn !== entries[position - 1]?.turn && el("li.turn", { title: prompt }, prompt),
    el(
      "li",
      el(
        "a.item",
        {
          href: link([["entry", entry]]),
          title: when(time),
          ariaCurrent: place().get("entry") === `${entry}`,
        },
        el("span.dim", `@${entry} ${author}`),
        rewound && el("span.badge", "rewound"),
        el("span.clipped", message || "Snapshot"),
      ),
    ),
  ];
  fill(
    byId("timeline"),
    entries.length > 0 && [el("h2", "Checkpoints"), el("ul.timeline", entries.map(entryItem))],
  );
}
