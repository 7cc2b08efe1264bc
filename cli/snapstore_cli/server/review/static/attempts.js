// Several runs side by side: for each file, which of them made the same change.

import { fileQuery, get, link } from "./api.js";
import { count, el, empty, fill, inBatches, problem, whenNearView } from "./dom.js";
import { fileBody, lineCounts, statusBadge } from "./file_body.js";
import { runFacts } from "./headings.js";

export async function attempts(runs) {
  const listings = await Promise.all(
    runs.map(({ run, result }) => (result ? get("changes", { run, all: true }) : { changes: [] })),
  );
  const byPath = new Map();
  listings.forEach(({ changes }, column) => {
    for (const change of changes) {
      if (!byPath.has(change.path))
        byPath.set(change.path, { name: change.name, cells: runs.map(() => null) });
      byPath.get(change.path).cells[column] = change;
    }
  });
  const rows = [...byPath.values()].map((row) => ({
    ...row,
    agree: new Set(row.cells.map(outcome)).size === 1,
  }));
  rows.sort((a, b) => a.agree - b.agree || a.name.localeCompare(b.name));

  function cell(change, column, { cells, agree }) {
    const twin = cells.findIndex((other) => outcome(other) === outcome(change));
    if (!change) return el("div", el("p.remarks.dim", "Not changed"));
    if (twin < column) return !agree && el("div", el("p.remarks.dim", `The same as ${runs[twin].label}`));
    const subject = { run: runs[column].run, version: listings[column].version };
    const shown = el("div", el("p.loading.dim", "Loading…"));
    const draw = (file) =>
      fill(
        shown,
        el("p.remarks", statusBadge(change), el("span.counts", lineCounts(file))),
        fileBody(subject, change, file, false),
      );
    return whenNearView(shown, () =>
      get("file", fileQuery(subject, change)).then(draw, (error) => fill(shown, problem(error))),
    );
  }

  function section(row) {
    const verdict = el(`span.badge.${row.agree ? "added" : "modified"}`, row.agree ? "all agree" : "differ");
    const cells = el(
      "div.columns",
      row.cells.map((change, column) => cell(change, column, row)),
    );
    return el(
      "details.file",
      { open: !row.agree, tabIndex: -1 },
      el("summary", verdict, el("span.path", row.name)),
      cells,
    );
  }

  const agreed = rows.filter((row) => row.agree).length;
  const heads = runs.map((run) =>
    el("div", el("a", { href: link([["run", run.run]]) }, run.label), runFacts(run)),
  );
  return el(
    "div",
    el(
      "div.title",
      el("h1", count(runs.length, "attempt")),
      el("p.dim", `They agree on ${count(agreed, "file")} and differ on ${rows.length - agreed}.`),
    ),
    el("div.bar.columns", heads),
    rows.length
      ? inBatches(() => rows, section)
      : empty("No changes", "None of these runs has staged anything."),
  );
}

const outcome = (change) => change?.outcome ?? "unchanged";
