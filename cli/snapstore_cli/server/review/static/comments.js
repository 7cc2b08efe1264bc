// How comments and drafts look, and the dialog that hands the open ones to the agent.

import { refresh } from "./answers.js";
import { get, runPath, send } from "./api.js";
import { el } from "./dom.js";
import { dropDraft, keepDraft, state, update } from "./state.js";
import { badge, button, choose } from "./widgets.js";
import { count, shellWord } from "./words.js";

export function remarkBox(discussion, remark, about = null) {
  const draft = state.drafts[remark.id];
  return draft ? draftBox(discussion, draft, about) : commentBox(discussion, remark, about);
}

/** For those whose line is not on the page. Each says what it is about, and the resolved ones are folded. */
export function remarksApart(discussion, remarks) {
  const box = (remark) => remarkBox(discussion, remark, subjectOf(remark));
  const resolved = remarks.filter((remark) => remark.state === "resolved");
  return [
    remarks.filter((remark) => !resolved.includes(remark)).map(box),
    resolved.length > 0 &&
      el(
        "details.resolved-ones",
        el("summary", count(resolved.length, "resolved comment")),
        resolved.map(box),
      ),
  ];
}

function subjectOf({ name, side, line, original_line, quote }) {
  const number = line ?? original_line;
  const which = `${line ? "" : "earlier "}${side === "old" ? "removed " : ""}line ${number}`;
  const place = number ? `${name}, ${which}` : name;
  return el("div.about", el("span.dim", place || "On the whole run"), quote && el("pre", quote));
}

function commentBox(discussion, comment, about) {
  const { id, text, outdated, state: stage } = comment;
  const action = (label, act) => button(label, act, { kind: "quiet", key: label });
  const change = (changes) => () => discussion.change(id, changes);
  const remove = async () =>
    (await choose("Delete this comment?", el("p.text", text), [["Delete", true]])) && discussion.change(id);
  return el(
    `div.note.${stage}`,
    { key: id },
    about,
    el("p.text", text),
    el(
      "div.actions",
      stage !== "open" && badge(stage, stage),
      outdated && badge("outdated", "skipped"),
      el("span.spacer"),
      stage === "sent" && action("Send again", change({ resend: true })),
      stage !== "resolved" && action("Edit", () => discussion.edit(comment)),
      button(stage === "resolved" ? "Reopen" : "Resolve", change({ resolved: stage !== "resolved" }), {
        kind: "quiet",
      }),
      action("Delete", remove),
    ),
  );
}

function draftBox(discussion, draft, about) {
  function onkeydown({ key, ctrlKey, metaKey, target }) {
    if (key === "Enter" && (ctrlKey || metaKey)) target.parentNode.querySelector(".primary").click();
    // Escape leaves the field, and drops only a draft that has no text.
    if (key === "Escape")
      draft.text.trim() ? target.closest(".hunk, .file, main").focus() : dropDraft(draft.id);
  }
  return el(
    "div.draft",
    { key: draft.id },
    about,
    draft.rival && el("p.text.dim", `It now says: ${draft.rival}`),
    el("textarea", {
      id: `draft-${draft.id}`,
      placeholder: "What should change here?",
      ariaLabel: "Comment",
      value: draft.text,
      oninput: ({ target }) => keepDraft({ id: draft.id, text: target.value }),
      onkeydown,
    }),
    el(
      "div.actions",
      button("Save", () => discussion.save(draft), { kind: "primary" }),
      button("Cancel", () => dropDraft(draft.id)),
    ),
  );
}

/** The comments of version 0.2 that are still in the browser, such as those on a log entry. */
export const oldComments = (notes) =>
  notes.stored.comments.map((comment) =>
    el(
      "div.note",
      { key: `old ${comment.id}` },
      subjectOf({ ...comment, side: comment.isOld ? "old" : "new" }),
      el("p.text", comment.text),
      el(
        "div.actions",
        badge("only in this browser"),
        el("span.spacer"),
        button("Delete", () => notes.dropComment(comment.id), { kind: "quiet" }),
      ),
    ),
  );

export async function handOver(run) {
  const { text, revisions } = await get(runPath(run, "comment-prompt"));
  const content = [
    el("p", "This command starts a follow-up, and adds the open comments to the agent's arguments:"),
    el("pre.command", `snap run --continue ${shellWord(run)} --comments -- AGENT`),
    el("p", "Or copy the prompt yourself. Either way, these comments are not sent again."),
    el("textarea.prompt", { readOnly: true, value: text, ariaLabel: "Prompt" }),
  ];
  if (!(await choose("Send the comments to the agent", content, [["Copy the prompt", true]]))) return;
  await navigator.clipboard.writeText(text);
  const { marked } = await send("POST", runPath(run, "comment-prompt/sent"), { revisions });
  await refresh();
  update({ toast: { message: `Copied the prompt, and marked ${count(marked.length, "comment")} as sent.` } });
}
