// One file of a review, with its ticks, marks and comments. Its lines are fetched when it comes into view.

import { fileQuery, get } from "./api.js";
import { lineText } from "./diff_table.js";
import { button, el, fill, problem, whenNearView } from "./dom.js";
import { fileBody, lineCounts, statusBadge } from "./file_body.js";

export class FileCard {
  file = null;

  /** `review` has the subject, notes, marks and, for a run, the selection. */
  constructor(review, change) {
    Object.assign(this, { review, change });
    const { notes, selection } = review;
    this.tick = selection && el("input.tick", { type: "checkbox", ariaLabel: `Apply ${change.name}` });
    this.viewed = el("input.viewed", { type: "checkbox", checked: notes.isViewed(change) });
    this.viewed.onchange = () => {
      notes.setViewed(change, this.viewed.checked);
      this.body.hidden = this.viewed.checked;
    };
    this.counts = el("span.counts");
    this.mark = el("div");
    this.body = el("div.body", { hidden: this.viewed.checked }, el("p.loading.dim", "Loading…"));
    const name = el("span.path", change.old_name && `${change.old_name} → `, change.name);
    const header = el(
      "header",
      this.tick,
      statusBadge(change),
      name,
      this.counts,
      el("label", this.viewed, "Viewed"),
    );
    this.element = whenNearView(el("section.file", { tabIndex: -1 }, header, this.mark, this.body), () =>
      this.load(),
    );
    if (selection) {
      this.tick.onchange = () => selection.setFiles([change], this.tick.checked);
      selection.follow(() => this.drawTicks());
    }
    this.drawMark();
  }

  async load() {
    try {
      this.file = await get("file", fileQuery(this.review.subject, this.change));
      fill(this.counts, lineCounts(this.file));
      this.drawBody();
    } catch (error) {
      fill(this.body, problem(error));
    }
  }

  drawMark() {
    const { review, change } = this;
    const mark = review.markOf(change);
    const whole = (label, way) => button(label, () => review.apply([change.id], way));
    const ways = mark?.kind === "conflict" && [
      whole("Keep my file", "ours"),
      whole("Take the run's file", "theirs"),
      mark.can_merge &&
        button("Write both, with markers", () => review.apply(review.selection.idsOf(change), "markers")),
    ];
    fill(this.mark, mark && el(`div.notice.${mark.kind}`, el("span", ways && "Conflict: ", mark.text), ways));
    this.drawTicks();
  }

  drawTicks() {
    const { review, change } = this;
    const { selection } = review;
    if (!selection) return;
    const disabled = review.markOf(change)?.kind === "skipped";
    Object.assign(this.tick, {
      checked: selection.has(change),
      indeterminate: selection.hasPart(change),
      disabled,
    });
    for (const [hunk, box] of this.hunkTicks ?? [])
      Object.assign(box, { checked: selection.hasHunk(change, hunk), disabled });
  }

  drawBody() {
    const { review, change, file } = this;
    if (!file) return;
    this.hunkTicks = [];
    const unplaced = new Set(review.notes.stored.comments.filter(({ path }) => path === change.path));
    const commentsOn = (line) => {
      const isHere = (c) =>
        c.isOld === !line.new && c.line === (line.new ?? line.old) && c.quote === lineText(line);
      const here = [...unplaced].filter(isHere);
      for (const comment of here) unplaced.delete(comment);
      return here.map((comment) => this.comment(comment));
    };
    const extras = { commentsOn, comment: (line, row) => this.startComment(line, row) };
    if (review.selection && file.hunks.length > 1) extras.tick = (hunk) => this.hunkTick(hunk);
    const body = fileBody(review.subject, change, file, review.isSplit(), extras);
    fill(
      this.body,
      [...unplaced].map((comment) => this.comment(comment, `Line ${comment.line}: ${comment.quote}`)),
      body,
    );
    this.drawTicks();
  }

  hunkTick(hunk) {
    const box = el("input.tick", { type: "checkbox", ariaLabel: "Apply this hunk" });
    box.onchange = () => this.review.selection.setHunk(this.change, this.file.hunks, hunk, box.checked);
    this.hunkTicks.push([hunk, box]);
    return box;
  }

  comment({ id, text }, context) {
    const remove = () => {
      this.review.notes.remove([id]);
      (shown.closest("tr") ?? shown).remove();
    };
    const shown = el(
      "div.note",
      el("div", context && el("p.dim", context), text),
      button("Delete", remove, "quiet"),
    );
    return shown;
  }

  startComment(line, row) {
    const field = el("textarea", { placeholder: "What should change here?", ariaLabel: "Comment" });
    const cell = el("td", { colSpan: row.cells.length });
    const draft = el("tr.remark", cell);
    const cancel = () => {
      draft.remove();
      row.closest(".hunk, .file").focus({ preventScroll: true });
    };
    const save = () => {
      if (!field.value.trim()) return cancel();
      const { path, name } = this.change;
      this.review.notes.add({
        path,
        name,
        line: line.new ?? line.old,
        isOld: !line.new,
        quote: lineText(line),
        text: field.value.trim(),
      });
      fill(cell, this.comment(this.review.notes.stored.comments.at(-1)));
      row.closest(".hunk, .file").focus({ preventScroll: true });
    };
    field.onkeydown = ({ key, ctrlKey, metaKey }) => {
      if (key === "Enter" && (ctrlKey || metaKey)) save();
      if (key === "Escape") cancel();
    };
    fill(
      cell,
      el("div.draft", field, el("div.actions", button("Save", save, "primary"), button("Cancel", cancel))),
    );
    row.after(draft);
    field.focus();
  }
}
