// The view of one run: its changes, its comments, and what can be done with them.

import { link } from "./address.js";
import { ask } from "./answers.js";
import { reviewPath } from "./api.js";
import { handOver, oldComments, remarksApart } from "./comments.js";
import { markNotice } from "./conflict.js";
import { deliver } from "./delivery.js";
import { Discussion } from "./discussion.js";
import { el } from "./dom.js";
import { layoutButton } from "./file_card.js";
import { fileList } from "./file_list.js";
import { fileTree } from "./file_tree.js";
import { isGone, runHeading } from "./headings.js";
import { Notes } from "./notes.js";
import { measureBar } from "./position.js";
import { undoRun } from "./reversal.js";
import { Selection } from "./selection.js";
import { askForListing, askForRun, hasMark, staging } from "./staging.js";
import { state, update } from "./state.js";
import { chosenSubject, commitList, linkToNews, tabs } from "./tabs.js";
import { button, dropOutdatedFailure, empty, loading, notice, problem, prose } from "./widgets.js";
import { capitalized, count } from "./words.js";
import { apply } from "./writes.js";

const MOST_OTHER_MARKS = 20;

export function review(name, folder) {
  const { value: latest, error } = askForRun(name);
  if (!latest) return { content: error ? problem(error) : loading() };
  if (isGone(latest)) {
    const what =
      latest.state === "gone" ? `There is no run ${latest.label}` : `Run ${latest.label} has been discarded`;
    return { content: empty(what, el("a", { href: link() }, "Show the latest work")) };
  }
  if (!latest.result) {
    const how = "The changes appear here once the run has ended, or after `snap out`.";
    return { content: [runHeading(latest), empty("Nothing is staged yet", prose(how))] };
  }
  // The user may still be reading, so a newer result replaces the shown one only on request.
  const isOutdated = state.reading?.run === name && state.reading.result !== latest.result;
  const run = isOutdated ? state.reading : latest;
  const staged = staging(run, { isOutdated });
  dropOutdatedFailure(staged.seen);
  state.reading = staged.listing?.changes.length ? run : null;

  const notes = new Notes(folder, { run: name }, run.created);
  const takeable = staged.listing?.changes.filter((change) => !hasMark(staged, change, "skipped")) ?? [];
  const selection = new Selection(run, takeable);
  const subject = chosenSubject(name);
  const isStaged = !subject.since && !subject.commit;
  const discussion = new Discussion(run, { hasBase: isStaged });
  if (staged.listing) discussion.bringOver(notes, staged.listing);
  const { value: listing, error: unlisted } = isStaged
    ? { value: staged.listing }
    : askForListing(subject, run.version);
  if (listing && run.results.length) notes.noteShown(run.results.at(-1), Boolean(subject.since));
  const view = isStaged
    ? { ...staged, notes, discussion, selection }
    : { run, subject, listing, notes, discussion: subject.since && discussion };
  const inGit = reviewPath("commits", { run: name, version: run.heads.join() });
  const { value: git, error: gitError } = ask(inGit, { slot: `commits ${name}`, canWait: true });

  const content = el(
    `div.${staged.seen ? "checked" : ""}`,
    runHeading(latest),
    tabs(run, subject, git?.commits ?? [], notes.stored.readBefore),
    el(
      "div.sticky",
      { onMount: measureBar },
      bar(staged, { latest, selection, takeable, discussion, canDeliver: git?.can_deliver }),
      isOutdated && outdatedNotice(run, latest),
    ),
    !isOutdated && notes.stored.hasNews && newsNotice(run, notes.stored.readBefore),
    [staged.error, unlisted, discussion.error, gitError].map(
      (each) => each && !isOutdated && isOwn(each) && problem(each),
    ),
    staged.plan && otherMarks(staged),
    subject.commit && commitList(name, git?.commits ?? [], subject.commit),
    listing && otherRemarks(discussion, subject.commit ? null : listing),
    oldComments(notes),
    listing
      ? [fileList(view), listing.changes.length === 0 && nothing(run, subject)]
      : !(staged.error ?? unlisted) && loading(),
  );
  return { content, files: listing && fileTree(view) };
}

/** The other failures are told elsewhere: a lost server in a toast, and a changed run by its notice. */
const isOwn = (error) => !["unreachable", "unexpected_result"].includes(error.kind);

function bar(staged, { latest, selection, takeable, discussion, canDeliver }) {
  const { ticked } = selection;
  const clean = takeable.filter((change) => !hasMark(staged, change, "conflict"));
  const open = discussion.comments.filter((comment) => comment.state === "open").length;
  const hasWork = staged.listing?.changes.length > 0 || latest.refs.length > 0;
  const tickAll = () => selection.setFiles(ticked.length ? ticked : clean, !ticked.length);
  async function applyTicked() {
    update({ settled: [] });
    if ((await apply(staged, { hunks: selection.ids() })).done) selection.setFiles(ticked, false);
  }
  return el(
    "div.bar",
    { tabIndex: -1 },
    button(ticked.length ? "Untick all" : "Tick all", tickAll, {
      id: "all",
      isDisabled: !ticked.length && !(staged.seen && clean.length),
    }),
    layoutButton(),
    button("Comment", () => discussion.startDraft(), { id: "comment", title: "Comment on the whole run" }),
    el("span.spacer"),
    open > 0 && button(`Send ${count(open, "comment")}…`, () => handOver(latest.run), { id: "prompt" }),
    latest.can_undo &&
      button("Undo…", () => undoRun(latest.run), { id: "undo", isDisabled: Boolean(state.busy) }),
    canDeliver &&
      hasWork &&
      button("Deliver…", () => deliver(staged), {
        id: "deliver",
        title: "Deliver to a Git branch",
        isDisabled: !staged.seen,
      }),
    button(ticked.length ? `Apply ${count(ticked.length, "file")}` : "Apply", applyTicked, {
      id: "apply",
      kind: "primary",
      isDisabled: !ticked.length || !staged.seen,
    }),
  );
}

function outdatedNotice(run, latest) {
  const read = run.results.at(-1);
  const hasNews = latest.created === run.created && latest.results.at(-1) > read;
  const showLatest = () => update({ reading: null, settled: [], toast: null });
  return notice(
    "stale",
    hasNews ? "This run has a newer result." : "This run has changed since you opened it.",
    hasNews && el("a.button", { href: linkToNews(run.run, read), onclick: showLatest }, "Show what is new"),
    button("Show the latest", showLatest),
  );
}

const newsNotice = ({ run, results }, read) =>
  notice(
    "merged",
    `This is result ${results.at(-1)}. You last read result ${read}.`,
    el("a.button", { href: linkToNews(run, read) }, "Show what is new"),
  );

const pathsOf = ({ changes }) => new Set(changes.flatMap(({ path, old_path }) => [path, old_path]));

/** The warnings, and the marks that belong to no listed file. */
function otherMarks(staged) {
  const { plan, listing } = staged;
  const listed = listing?.is_whole && pathsOf(listing);
  const others = listed ? plan.marks.filter(({ path }) => !listed.has(path)) : [];
  return [
    plan.warnings.map((text) => notice("", prose(capitalized(text)))),
    others
      .slice(0, MOST_OTHER_MARKS)
      .map((mark) => markNotice(staged, mark, { prefix: mark.name === "." ? "" : `${mark.name}: ` })),
  ];
}

/** The comments on the whole run and, with a `listing`, those on files that it lacks. */
function otherRemarks(discussion, listing) {
  if (discussion.remarks.length === 0) return null;
  const listed = listing?.is_whole && pathsOf(listing);
  const others = discussion.remarks.filter(({ path }) => !path || (listed && !listed.has(path)));
  return el("div.apart", remarksApart(discussion, others));
}

function nothing(run, { since, commit }) {
  if (since) return empty("Nothing new", `The run has changed no file since result ${since}.`);
  if (commit) return empty("No changed files", "This commit changes no file of the project.");
  if (run.refs.length) return empty("No changed files", "The run's remaining work is in Git.");
  if (!run.can_undo) return empty("Nothing is staged", "The run has no change for the project.");
  // What can be undone may be a delivery alone.
  return empty(
    "Nothing is staged",
    run.branches.length ? "Nothing is left to apply." : "Each change has been applied or settled.",
  );
}
