// Several runs side by side: for each file, which of them made the same change. Any of those can be taken.

import { linkToRuns } from "./address.js";
import { markNotice } from "./conflict.js";
import { el } from "./dom.js";
import { fileBody, lineCounts, loadFile, statusBadge } from "./file_body.js";
import { windowed } from "./file_list.js";
import { isGone, runFacts } from "./headings.js";
import { measureBar } from "./position.js";
import { undoRun } from "./reversal.js";
import { askForListing, askForRun, hasMark, staging } from "./staging.js";
import { state, update } from "./state.js";
import { badge, button, empty, loading, placeholder, problem } from "./widgets.js";
import { count } from "./words.js";
import { apply } from "./writes.js";

/** A run's whole `work` is compared, since an apply does not change what the run did. */
function column(name) {
  const { value: run, error } = askForRun(name);
  if (!run || isGone(run) || !run.result) return { name, run, error };
  const staged = staging(run);
  const work = askForListing({ run: name, since: 0 }, run.version);
  const byPath = (listing) =>
    listing &&
    new Map(
      listing.changes.flatMap((c) => [
        [c.old_path || c.path, c],
        [c.path, c],
      ]),
    );
  const isListed = staged.listing?.is_whole && work.value?.is_whole;
  const failure = staged.error ?? (work.error?.kind !== "unexpected_result" && work.error);
  return {
    ...staged,
    name,
    error: failure,
    work: isListed && byPath(work.value),
    staged: byPath(staged.listing),
  };
}

const outcome = (change) => (change ? `${change.path} ${change.outcome}` : "unchanged");

/** A moved file is in the row of its old path, where the other runs have it. */
function rowsOf(columns) {
  const compared = columns.filter(({ work }) => work);
  const names = new Map();
  for (const { work } of compared)
    for (const change of work.values())
      names.set(change.old_path || change.path, change.old_name || change.name);
  const rows = [...names].map(([path, name]) => {
    const outcomes = new Set(compared.map(({ work }) => outcome(work.get(path))));
    return { path, name, agree: outcomes.size === 1 && compared.length > 1 };
  });
  return rows.sort((a, b) => a.agree - b.agree || (a.name < b.name ? -1 : 1));
}

function absence({ run }) {
  if (run && isGone(run)) return run.state === "gone" ? "No such run" : "Discarded";
  return run?.result ? "Loading…" : run?.state === "running" ? "Still running" : "No result yet";
}

function cell(own, { path }, columns) {
  const title = el("b.owner", own.run?.label);
  const remark = (...content) => el("p.remarks", title, content);
  if (!own.work) return remark(el("span.dim", absence(own)));
  const [done, pending] = [own.work.get(path), own.staged.get(path)];
  if (!done)
    return remark(
      el("span.dim", own.run.state === "running" ? "Not changed yet, and still running" : "Not changed"),
    );
  const change = pending ?? done;
  const twin = columns.find(({ work }) => work && outcome(work.get(path)) === outcome(done));
  const file = twin === own && loadFile(pending ? own.subject : { ...own.subject, since: 0 }, change);
  const isDisabled = !own.seen || (pending && hasMark(own, pending, "skipped"));
  const take = (label, id, kind) => button(label, () => apply(own, { hunks: [id] }), { kind, isDisabled });
  const hasHunks = pending && file && (file.pages[0]?.has_more || file.pages[0]?.parts.length > 1);
  const control = (hunk, heading) =>
    el("div.take", el("span", heading), take("Take this hunk", hunk.id, "quiet"));
  return [
    remark(
      statusBadge(done),
      done.old_name && el("span.path", `→ ${done.name}`),
      lineCounts(file || null),
      !pending && badge("applied or settled", "applied"),
      pending && pending.origin !== done.origin && badge("partly applied", "applied"),
      el("span.spacer"),
      pending && !hasMark(own, pending, "conflict") && take("Take this file", pending.id),
    ),
    pending && own.marksOf(pending).map((mark) => markNotice(own, mark)),
    file
      ? fileBody(file, false, hasHunks ? { control } : {})
      : el("p.remarks.dim", `The same as ${twin.run.label}`),
  ];
}

function section(row, columns) {
  const { path, name, agree } = row;
  const open = state.isOpen.get(path) ?? !agree;
  // A row that the user is reading must not close because the runs have come to agree.
  if (open) state.isOpen.set(path, true);
  const ontoggle = ({ target }) =>
    target.open !== open && update({ isOpen: state.isOpen.set(path, target.open) });
  const cells = () =>
    el(
      "div.columns",
      columns.map((own) => el("div", { key: own.name }, cell(own, row, columns))),
    );
  const hasRivals = columns.filter(({ work }) => work).length > 1;
  return el(
    "details.file",
    { key: path, filePath: path, tabIndex: -1, open, ontoggle },
    el(
      "summary",
      hasRivals && badge(agree ? "agree" : "differ", agree ? "added" : "modified"),
      el("span.path", name),
    ),
    open &&
      (state.near.has(path) ? cells() : placeholder("near", () => update({ near: state.near.add(path) }))),
  );
}

function head({ name, run }, names) {
  const others = linkToRuns(names.filter((other) => other !== name));
  return el(
    "div",
    { key: name },
    run && [el("a", { href: linkToRuns([name]) }, run.label), runFacts(run)],
    run?.can_undo && button("Undo…", () => undoRun(name), { kind: "quiet", isDisabled: Boolean(state.busy) }),
    el(
      "a.dim",
      { href: others, title: "Remove from the comparison", ariaLabel: `Remove ${run?.label}` },
      "✕",
    ),
  );
}

export function attempts(names) {
  const columns = names.map(column);
  const rows = rowsOf(columns);
  const isLoading = columns.some(
    ({ run, work, error }) => !error && (!run || (run.result && !isGone(run) && !work)),
  );
  const [compared, agreed] = [
    columns.filter(({ work }) => work).length,
    rows.filter(({ agree }) => agree).length,
  ];
  const who = compared === names.length ? "They" : `The ${compared} with a result`;
  const verdict =
    compared > 1
      ? `${who} agree on ${count(agreed, "file")} and differ on ${rows.length - agreed}.`
      : "Fewer than two of them have a result.";
  const heads = columns.map((own) => head(own, names));
  const content = el(
    `div.${!isLoading && columns.every(({ work, seen }) => !work || seen) ? "checked" : ""}`,
    el(
      "div.title",
      el("h1", count(names.length, "attempt")),
      el("p.dim", isLoading ? "Comparing…" : verdict),
    ),
    el("div.sticky", { onMount: measureBar }, el("div.bar.columns", { tabIndex: -1 }, heads)),
    columns.map(({ error }) => error && error.kind !== "unreachable" && problem(error)),
    windowed(JSON.stringify(names), rows, (row) => section(row, columns)),
    rows.length === 0 &&
      (isLoading ? loading() : empty("No changes", "None of these runs has changed a file.")),
  );
  return { content };
}
