// The lists of runs, checkpoints and files. The files come last, since their number changes with each click.

import { go, link, linkToRuns, place } from "./address.js";
import { el } from "./dom.js";
import { runFacts } from "./headings.js";
import { state, update } from "./state.js";
import { badge, button } from "./widgets.js";
import { when } from "./words.js";

const MORE = 200;

const closeMenu = () => update({ isMenuOpen: false });

function showMore(list) {
  const more = () => update({ lengths: { ...state.lengths, [list]: state.lengths[list] + MORE } });
  return el("li", button("Show older", more, { kind: "quiet" }));
}

function runItem(run, canCompare) {
  const shown = place().getAll("run");
  const isShown = shown.includes(run.run);
  const compare = el("input", {
    type: "checkbox",
    checked: isShown,
    title: "Compare side by side",
    ariaLabel: `Compare ${run.label}`,
    onchange: () => go(linkToRuns(isShown ? shown.filter((name) => name !== run.run) : [...shown, run.run])),
  });
  const properties = { href: linkToRuns([run.run]), ariaCurrent: isShown, onclick: closeMenu };
  return el(
    "li",
    { key: run.run },
    canCompare && compare,
    el("a.item", properties, el("b", run.label), runFacts(run)),
  );
}

function entryItem({ entry, message, author, time, turn, prompt, rewound }, position, entries) {
  const isShown = place().get("entry") === `${entry}`;
  return [
    turn &&
      turn !== entries[position - 1]?.turn &&
      el("li.turn", { key: `turn ${entry}`, title: prompt }, prompt || "A turn without a prompt"),
    el(
      `li.${rewound ? "rewound" : ""}`,
      { key: entry },
      el(
        "a.item",
        {
          href: link(["entry", entry]),
          title: `${message}, ${when(time)}`,
          ariaCurrent: isShown,
          onclick: closeMenu,
        },
        el("span.dim", `@${entry} ${author}`),
        rewound && badge("taken back"),
        el("span.clipped", message),
      ),
    ),
  ];
}

export function sidebar({ runs, entries, has_more_runs, has_more_entries }, files) {
  const runItems = runs.map((run) => runItem(run, runs.length > 1));
  return [
    el(
      "nav",
      { id: "runs", ariaLabel: "Runs" },
      el("h2", "Runs"),
      runs.length ? el("ul.runs", runItems, has_more_runs && showMore("runs")) : el("p.dim", "None yet"),
    ),
    el(
      "nav",
      { id: "timeline", ariaLabel: "Checkpoints" },
      entries.length > 0 && [
        el("h2", "Checkpoints"),
        el("ul.timeline", entries.map(entryItem), has_more_entries && showMore("entries")),
      ],
    ),
    el("nav", { id: "files", ariaLabel: "Files" }, files),
  ];
}
