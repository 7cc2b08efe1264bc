// One file of a view, with its ticks, marks and comments. Its lines are fetched when it comes near the screen.

import { get } from "./api.js";
import { remarkBox, remarksApart } from "./comments.js";
import { markNotice } from "./conflict.js";
import { lineText } from "./diff_table.js";
import { el } from "./dom.js";
import { fileBody, lineCounts, loadFile, statusBadge } from "./file_body.js";
import { hasMark } from "./staging.js";
import { state, update } from "./state.js";
import { badge, button, notice, placeholder } from "./widgets.js";
import { count } from "./words.js";

const WIDE_ENOUGH_TO_SPLIT = 800;

const isSplit = () => localStorage.getItem("split") === "true" && innerWidth > WIDE_ENOUGH_TO_SPLIT;

export const layoutButton = () =>
  button(isSplit() ? "Unified" : "Side by side", () => update(localStorage.setItem("split", !isSplit())), {
    id: "split",
    canRepeat: true,
  });

const nameOf = (change) => el("span.path", change.old_name && `${change.old_name} → `, change.name);

/** A file and the folder that replaces it have one path. */
export const cardKey = (change) => `${change.status === "deleted"} ${change.path}`;

export const settledCard = ({ change, message }) =>
  el(
    "section.file.settled",
    { key: cardKey(change), tabIndex: -1 },
    el("header", nameOf(change)),
    notice("done", message),
  );

/** `view` has a `subject` and `notes`. That of a run may also have a `discussion`, and a `selection` with marks. */
export function fileCard(view, change, index) {
  const { notes, selection, discussion } = view;
  const isViewed = notes.isViewed(change);
  const file = state.near.has(change.path) ? loadFile(view.subject, change) : null;
  const setViewed = ({ target }) => notes.setViewed(change, target.checked);
  const comments = discussion?.unresolvedOn(change);
  const comment = () => {
    notes.setViewed(change, false);
    discussion.startDraft(change);
  };
  return el(
    "section.file",
    { key: cardKey(change), filePath: change.path, tabIndex: -1 },
    el(
      "header",
      selection && fileTick(view, change),
      statusBadge(change),
      nameOf(change),
      isViewed && comments > 0 && badge(count(comments, "comment")),
      lineCounts(file),
      discussion && button("Comment", comment, { kind: "quiet", title: "Comment on this file" }),
      el("label", el("input.viewed", { type: "checkbox", checked: isViewed, onchange: setViewed }), "Viewed"),
    ),
    selection && marks(view, change, index),
    !isViewed && el("div.body", body(view, change, file)),
  );
}

function marks(view, change, index) {
  async function whileSettling(write) {
    const entry = { change, index, message: "Settling…" };
    state.settled.push(entry);
    const { done } = await write;
    entry.message = done?.message;
    update({ settled: state.settled.filter(({ message }) => message) });
  }
  const hunks = view.selection.hunksOf(change);
  return view.marksOf(change).map((mark) => markNotice(view, mark, { hunks, whileSettling }));
}

function body(view, change, file) {
  const { discussion, selection } = view;
  const unplaced = new Set(discussion?.on(change));
  const extras = {};
  if (discussion) {
    extras.version = view.run.version;
    extras.commenter = (line) =>
      discussion.canCommentOn(line) && (() => discussion.startDraft(change, line, lineText(line)));
    extras.remarksOn = (line) =>
      unplaced.size > 0 &&
      [...unplaced]
        .filter((remark) => discussion.isOnLine(remark, line) && unplaced.delete(remark))
        .map((remark) => remarkBox(discussion, remark));
  }
  if (selection && file && (file.pages[0]?.has_more || loadedHunks(file).length > 1))
    extras.control = (hunk, title) => el("label", hunkTick(view, file, hunk), title);
  const load = () => update({ near: state.near.add(change.path) });
  const lines = file ? fileBody(file, isSplit(), extras) : placeholder("near", load);
  return [remarksApart(discussion, [...unplaced]), el("div", lines)];
}

const loadedHunks = (file) => [...new Set(file.pages.flatMap(({ parts }) => parts.map(({ id }) => id)))];

function fileTick(view, change) {
  const { selection } = view;
  return el("input.tick", {
    type: "checkbox",
    ariaLabel: `Apply ${change.name}`,
    checked: selection.has(change),
    indeterminate: selection.hunksOf(change) !== null,
    disabled: hasMark(view, change, "skipped"),
    onchange: ({ target }) => selection.setFiles([change], target.checked),
  });
}

function hunkTick(view, file, hunk) {
  const { selection } = view;
  const { change, pages } = file;
  async function onchange({ target: { checked } }) {
    try {
      const every = pages.at(-1).has_more ? (await get(file.pathOf("hunks"))).ids : loadedHunks(file);
      selection.setHunk(change, every, hunk.id, checked);
    } catch (error) {
      update({ toast: { error } });
    }
  }
  const [checked, disabled] = [selection.hasHunk(change, hunk.id), hasMark(view, change, "skipped")];
  return el("input.tick", { type: "checkbox", ariaLabel: "Apply this hunk", checked, disabled, onchange });
}
