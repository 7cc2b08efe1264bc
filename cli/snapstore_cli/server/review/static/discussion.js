// A run's comments and drafts: which belong where in the shown result, and the requests that change them.

import { ask, refresh } from "./answers.js";
import { get, runPath, send } from "./api.js";
import { dropDraft, keepDraft, state, update } from "./state.js";
import { escaped } from "./words.js";

const importing = new Set();

const encoded = (path) => btoa(String.fromCharCode(...new TextEncoder().encode(path)));

export class Discussion {
  /** Unless `hasBase`, the old side of the shown diff is not the run's base, and no comment lies on it. */
  constructor(run, { hasBase }) {
    const [base, result] = run.version.split("..");
    Object.assign(this, { run: run.run, runKey: `${run.run} ${run.created}`, base, result, hasBase });
    const path = runPath(run.run, `comments?${new URLSearchParams({ result, base })}`);
    const { value, error } = ask(path, {
      slot: `comments ${run.run} ${result}`,
      isLive: true,
      canWait: true,
    });
    this.error = error;
    this.comments = (value?.comments ?? []).map((comment) => ({
      ...comment,
      name: comment.path && escaped(comment.path),
      path: comment.path_b64 ?? (comment.path && encoded(comment.path)),
    }));
    const known = new Set(this.comments.map(({ id }) => id));
    // A draft's line is a line of the state in which it was begun.
    const drafts = Object.values(state.drafts)
      .filter((draft) => draft.runKey === this.runKey && !known.has(draft.id))
      .map((draft) => {
        const isInPlace = draft.result === result && (draft.side === "new" || draft.base === base);
        return { ...draft, original_line: draft.line, line: isInPlace ? draft.line : null };
      });
    this.remarks = [...this.comments, ...drafts];
  }

  /** Comments and drafts. */
  on = (change) =>
    this.remarks.filter(({ path }) => path && (path === change.path || path === change.old_path));

  unresolvedOn = (change) =>
    this.on(change).filter((remark) => ["open", "sent"].includes(remark.state)).length;

  isOnLine = ({ side, line }, shown) =>
    line && (side === "new" ? line === shown.new : this.hasBase && line === shown.old);

  canCommentOn = (line) => this.hasBase || line.new !== null;

  /** Without a `change` it is about the run, and without a `line` about the file. */
  startDraft(change, line, quote) {
    const side = line && !line.new ? "old" : "new";
    const path = (side === "old" && change.old_path) || change?.path;
    const { base, result } = this;
    const place = { path, name: change?.name, side, line: line && (line.new ?? line.old), quote };
    this.edit({ id: crypto.randomUUID(), base, result, ...place, text: "" });
  }

  async edit(draft) {
    keepDraft({ ...draft, runKey: this.runKey });
    await update();
    document.getElementById(`draft-${draft.id}`)?.focus();
  }

  /** A draft with a `revision` is an edit. The draft stays until the server has it. */
  async save({ id, text, revision, result, base, path, side, line }) {
    if (revision === undefined && !text.trim()) return dropDraft(id);
    const comment = { id, text: text.trim(), result, base, path_b64: path, side, line };
    const saved = await (
      revision === undefined
        ? send("POST", runPath(this.run, "comments"), comment)
        : send("PATCH", runPath(this.run, `comments/${id}`), { text, expect: revision })
    ).catch((error) => this.showRival(id, error));
    // What is typed while the answer is on its way stays, as an edit of the saved comment.
    if (state.drafts[id]) keepDraft({ id, revision: saved.revision });
    await refresh();
    if (state.drafts[id]?.text === text) dropDraft(id);
    if (state.toast?.error) update({ toast: null });
  }

  /** The comment was edited elsewhere. The draft shows that text, and the next save replaces it. */
  async showRival(id, error) {
    if (error.kind === "unexpected_comment") {
      const { comments } = await get(runPath(this.run, "comments"));
      const { revision, text } = comments.find((comment) => comment.id === id);
      keepDraft({ id, revision, rival: text });
    }
    throw error;
  }

  async change(id, changes) {
    await send(changes ? "PATCH" : "DELETE", runPath(this.run, `comments/${id}`), changes);
    await refresh();
  }

  /** Moves the comments that version 0.2 kept in the browser to the store. One that is refused stays there. */
  async bringOver(notes, { changes }) {
    const waiting = notes.stored.comments.filter(({ id }) => !importing.has(id));
    for (const { id } of waiting) importing.add(id);
    for (const { id, text, path, line, isOld, quote } of waiting) {
      // That version kept a removed line of a moved file under the new path.
      const oldPath = isOld && changes.find((change) => change.path === path)?.old_path;
      const comment = { id, text, path_b64: oldPath || path, line, side: isOld ? "old" : "new", quote };
      await send("POST", runPath(this.run, "comment-imports"), comment).then(
        () => notes.dropComment(id),
        (error) => update({ toast: { error } }),
      );
    }
    if (waiting.length) await refresh();
  }
}
