// The changes of one run or one log entry: the list of files, and what can be done with them.

import { get, post } from "./api.js";
import {
  BATCH,
  button,
  byId,
  count,
  dialog,
  el,
  empty,
  fill,
  inBatches,
  problem,
  reveal,
  toast,
} from "./dom.js";
import { FileCard } from "./file_card.js";
import { fileTree } from "./file_tree.js";
import { entryHeading, isDelivered, runHeading, shellWord } from "./headings.js";
import { Notes } from "./notes.js";
import { Selection } from "./selection.js";

const ticksByResult = new Map();

export class Review {
  changes = [];
  cards = new Map();
  marks = new Map();
  isWhole = false;

  /** It is given a `run` or an `entry` of the overview. `reload` draws the page anew. */
  constructor(folder, { run, entry }, reload) {
    Object.assign(this, { run, entry, reload });
    this.subject = run ? { run: run.run } : { entry: entry.entry };
    this.notes = new Notes(JSON.stringify([folder, this.subject, run?.created ?? entry.time]));
    const key = run && `${run.result} ${run.run}`;
    this.selection = run && new Selection(ticksByResult.get(key));
    if (run) ticksByResult.set(key, this.selection.chosen);
    [this.bar, this.banner, this.warnings, this.list] = [el("div.bar"), el("div"), el("div"), el("div")];
    this.element = el(
      "div",
      run ? runHeading(run) : entryHeading(entry),
      this.bar,
      this.banner,
      this.warnings,
      this.list,
    );
  }

  markOf = (change) => this.marks.get(change.path) ?? this.marks.get(change.old_path);

  isSplit = () => localStorage.getItem("split") === "true" && innerWidth > 800;

  async load() {
    const say = (title, detail) => fill(this.list, empty(title, detail));
    if (this.run && !this.run.result)
      return say(
        "Nothing is staged yet",
        "The changes appear here once the run has ended, or after `snap out`.",
      );
    this.take(await get("changes", this.subject));
    this.selection?.follow(() => this.drawBar());
    if (this.changes.length === 0 && this.run?.refs.length)
      return say("No changed files", "The run's remaining work is in Git, as listed above.");
    const isApplied = this.run?.state === "applied" && !isDelivered(this.run);
    if (this.changes.length === 0)
      return say(
        "No changes",
        isApplied ? "All of this run's changes have been applied." : "Nothing differs here.",
      );
    this.showFrom(0);
    this.loadRest().catch((error) => fill(this.warnings, problem(error)));
  }

  async loadRest() {
    if (!this.isWhole) this.take(await get("changes", { ...this.subject, all: true }));
    if (!this.run) return;
    const { marks, warnings } = await get("plan", this.subject);
    this.marks = new Map(marks.map((mark) => [mark.path, mark]));
    const listed = new Set(this.changes.flatMap(({ path, old_path }) => [path, old_path]));
    const others = marks
      .filter(({ path }) => !listed.has(path))
      .slice(0, 20)
      .map(({ name, text }) => (name === "." ? text : `${name}: ${text}`));
    fill(
      this.warnings,
      [...warnings, ...others].map((text) => el("div.notice", text)),
    );
    this.selection.setFiles(
      this.changes.filter((change) => this.markOf(change)?.kind === "skipped"),
      false,
    );
    for (const card of this.cards.values()) card.drawMark();
    this.drawTree();
    this.element.classList.add("checked");
  }

  take({ version, changes, is_whole }) {
    Object.assign(this, { changes, isWhole: is_whole });
    this.subject.version = version;
    if (is_whole) this.selection?.keepOnly(changes);
    this.drawTree();
    this.drawBar();
  }

  drawTree() {
    if (this.element.isConnected && this.changes.length)
      fill(
        byId("files"),
        fileTree(this.changes, this.isWhole, this.markOf, (change) => this.show(change)),
      );
  }

  card = (change) => {
    if (!this.cards.has(change.id)) this.cards.set(change.id, new FileCard(this, change));
    return this.cards.get(change.id).element;
  };

  /** Only a window of the list is on the page, so its length costs nothing. */
  showFrom(start) {
    const earlier =
      start > 0 &&
      button(
        `Show earlier files (${start})`,
        () => this.show(this.changes[Math.max(0, start - BATCH)]),
        "wide",
      );
    fill(this.list, earlier, inBatches(() => this.changes, this.card, start));
  }

  show(change) {
    if (!this.card(change).isConnected) this.showFrom(this.changes.findIndex(({ id }) => id === change.id));
    document.body.classList.remove("menu");
    reveal(this.card(change));
  }

  drawBar() {
    const { run, selection, changes } = this;
    const hasChanges = changes.length > 0;
    const comments = this.notes.stored.comments.length;
    const ticked = selection?.chosen.size ?? 0;
    const takeable = () =>
      changes.filter((change) => !["skipped", "conflict"].includes(this.markOf(change)?.kind));
    const named = (id, label, action, disabled = false) =>
      Object.assign(button(label, action, id === "apply" ? "primary" : ""), { id, disabled });
    const tickAll = () => selection.setFiles(ticked ? changes : takeable(), !ticked);
    const apply = () => this.apply(selection.ids(), "fail");
    const cannotApply = !ticked || !this.isWhole || this.isStale;
    const focused = this.bar.contains(document.activeElement) && document.activeElement.id;
    fill(
      this.bar,
      run && hasChanges && named("all", ticked ? "Untick all" : "Tick all", tickAll, !this.isWhole),
      hasChanges && named("split", this.isSplit() ? "Unified" : "Side by side", () => this.toggleSplit()),
      el("span.spacer"),
      comments > 0 && named("prompt", `Copy ${count(comments, "comment")}`, () => this.copyComments()),
      run?.can_undo && named("undo", "Undo last apply", () => this.undo()),
      run &&
        hasChanges &&
        named("apply", ticked ? `Apply ${count(ticked, "file")}` : "Apply", apply, cannotApply),
      !run && hasChanges && named("revert", "Revert…", () => this.revert()),
    );
    if (focused) byId(focused)?.focus();
  }

  toggleSplit() {
    localStorage.setItem("split", !this.isSplit());
    this.drawBar();
    for (const card of this.cards.values()) card.drawBody();
  }

  /** Shows a banner if the run has changed. The diff stays, since the user may still be reading it. */
  notice(overview) {
    const now = this.run && overview.runs.find(({ run }) => run === this.run.run);
    if (!this.run || this.isStale) return;
    const hasSameFiles = now && now.version === (this.subject.version ?? this.run.version);
    if (hasSameFiles) {
      const inGit = ({ branches, refs, commits }) => JSON.stringify([branches, refs, commits]);
      if (inGit(now) === inGit(this.run)) return;
      if (this.changes.length === 0) return this.reload();
      this.run = now;
      this.element.firstChild.replaceWith(runHeading(now));
      return this.drawBar();
    }
    if (this.changes.length === 0) return this.reload();
    this.isStale = true;
    this.drawBar();
    const news = now ? "This run has changed since the page was loaded." : "This run has been discarded.";
    fill(
      this.banner,
      el("div.notice.stale", { role: "alert" }, el("span", news), button("Show the latest", this.reload)),
    );
  }

  async apply(hunks, on_conflict) {
    const expect = this.subject.version.split("..")[1];
    const done = await accepting()(`/runs/${encodeURIComponent(this.run.run)}/apply`, {
      hunks,
      expect,
      on_conflict,
      merge: ["fail", "markers"].includes(on_conflict),
    }).catch((error) => {
      if (error.conflicts?.some(({ can_accept }) => !can_accept)) {
        error.hint = "Settle each conflict with its buttons, or untick that file.";
        this.loadRest();
      }
      throw error;
    });
    const marked = done.conflicts.filter(({ reason }) => reason === "marked").length;
    const parts = [
      on_conflict === "ours"
        ? "Kept your version"
        : `Wrote ${count(done.applied.length + done.merged.length + marked, "file")}`,
      marked && `${marked} with conflict markers`,
      done.conflicts.length > marked && `${count(done.conflicts.length - marked, "conflict")} left`,
      ...(done.warnings ?? []),
    ];
    await this.reload();
    toast(parts.filter(Boolean).join("; "));
  }

  async undo() {
    const path = `/runs/${encodeURIComponent(this.run.run)}/undo`;
    const write = accepting();
    const planned = await write(path, { merge: true, dry_run: true });
    if (!(await dialog("Undo the last apply?", written(planned), "Undo"))) return;
    // A delivery leaves the run's base as it is, so `expect` would not notice one.
    const again = await write(path, { merge: true, dry_run: true });
    if (again.branch !== planned.branch || again.commit !== planned.commit) return this.undo();
    await write(path, { merge: true, expect: this.subject.version.split("..")[0] });
    await this.reload();
    toast(planned.branch ? "The delivery has been undone." : "Undone. Those changes are staged again.");
  }

  async revert() {
    const ref = `@${this.entry.entry}`;
    const write = accepting();
    const planned = await write("/revert", { ref, dry_run: true });
    if (!(await dialog(`Revert the changes of ${ref}?`, written(planned), "Revert"))) return;
    const { restore_point } = await write("/revert", { ref, expect: planned.result });
    const undo = async () => {
      await accepting()("/undo", { merge: true, expect: restore_point });
      toast("The revert has been undone.");
    };
    toast(`Reverted ${ref}.`, restore_point && button("Undo", undo));
  }

  async copyComments() {
    const prompt = this.notes.prompt();
    const isCopied = await navigator.clipboard.writeText(prompt).then(
      () => true,
      () => false,
    );
    const content = [
      el("textarea.prompt", { readOnly: true, value: prompt, ariaLabel: "Prompt" }),
      this.run &&
        el(
          "p",
          "Give it to the agent with ",
          el("code", `snap run --continue ${shellWord(this.run.run)} -- AGENT PROMPT`),
        ),
    ];
    if (
      await dialog(isCopied ? "Copied as a prompt" : "Copy this prompt", content, "Delete these comments")
    ) {
      this.notes.remove(this.notes.stored.comments.map(({ id }) => id));
      for (const card of this.cards.values()) card.drawBody();
    }
  }
}

/** Returns a `post` that asks about the conflicts that can be accepted, and remembers the answer. */
function accepting() {
  const accept = [];
  const write = (path, body) =>
    post(path, { ...body, accept }).catch(async (error) => {
      const risks = error.conflicts?.filter(({ can_accept }) => can_accept) ?? [];
      const hasOthers = risks.length < error.conflicts?.length && (body.on_conflict ?? "fail") === "fail";
      if (risks.length === 0 || hasOthers) throw error;
      const lines = risks
        .slice(0, 500)
        .map(({ path, detail }) => el("li", path !== "." && `${escaped(path)}: `, escaped(detail)));
      if (!(await dialog("Go ahead anyway?", el("ul.written", lines), "Go ahead")))
        throw Object.assign(error, { hint: "" });
      accept.push(...new Set(risks.map(({ reason }) => reason)));
      return write(path, body);
    });
  return write;
}

const escaped = (text) => JSON.stringify(text).slice(1, -1);

function written({ applied, merged, branch, commit }) {
  if (branch) {
    const effect = commit
      ? `moves the Git branch ${escaped(branch)} back to ${commit.slice(0, 12)}`
      : `deletes the Git branch ${escaped(branch)}`;
    return el("p", `This ${effect}. No file of the project changes.`);
  }
  const lines = [...applied, ...merged].map(({ status, path }) => el("li", `${status} ${escaped(path)}`));
  if (lines.length === 0) return el("p", "No file of the project changes.");
  return [
    el("p", `This writes ${count(lines.length, "file")} of the project:`),
    el("ul.written", lines.slice(0, 500)),
  ];
}
