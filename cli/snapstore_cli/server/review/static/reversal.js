// Undo and Revert: a dialog that shows what would be written, and then exactly that write.

import { get, reviewPath } from "./api.js";
import { overlaps } from "./conflict.js";
import { el } from "./dom.js";
import { state, update } from "./state.js";
import { button, choose, notice, problem } from "./widgets.js";
import { capitalized, count } from "./words.js";
import { write } from "./writes.js";

export const undoRun = (run) => reverse({ run }, "Undo", "Undo the last apply?");

export async function revert(entry) {
  const done = await reverse({ entry }, "Revert", `Revert the changes of @${entry}?`);
  const undo = () => reverse({ restore_point: done.restore_point }, "Undo", `Undo the revert of @${entry}?`);
  if (done?.restore_point) update({ toast: { ...state.toast, offer: button("Undo…", undo) } });
}

async function reverse(target, verb, title, refusal = null) {
  update({ busy: { label: "Comparing with your files" } });
  const planned = await get(reviewPath("reversal", target)).finally(() => update({ busy: null }));
  const [risks, conflicts] = ["risk", "conflict"].map((wanted) =>
    planned.conflicts.filter(({ kind }) => kind === wanted),
  );
  const choices = waysOn(verb, planned, conflicts);
  const content = [
    refusal && problem({ message: refusal.message }),
    risks.map(({ name, text }) => notice("risk", name === "." ? capitalized(text) : `${name}: ${text}`)),
    effect(planned, conflicts),
    conflicts.map((conflict) =>
      el(
        "div.clash",
        notice("conflict", `${conflict.name}: ${conflict.text}`),
        overlaps(conflict, `After the ${verb.toLowerCase()}`),
      ),
    ),
    !choices.length && el("p", "To go on, take your own change out of the way in the project."),
  ];
  const on_conflict = await choose(planned.branch ? "Undo the delivery?" : title, content, choices);
  if (!on_conflict) return null;
  const body = { ...target, seen: planned.seen, on_conflict, accept: risks.map(({ reason }) => reason) };
  update({ settled: [] });
  const { done, error } = await write(`${verb}ing`, "reverse", body);
  if (error?.kind !== "unexpected_result") return done;
  update({ toast: null });
  return reverse(target, verb, title, error);
}

function waysOn(verb, planned, conflicts) {
  if (conflicts.length === 0) return [[planned.conflicts.length ? `${verb} anyway` : verb, "fail"]];
  return [
    planned.count > 0 && [
      `Keep my ${conflicts.length > 1 ? "files" : "file"}, ${verb.toLowerCase()} the rest`,
      "skip",
    ],
    conflicts.some(({ choices }) => choices.includes("markers")) && ["Write both, with markers", "markers"],
  ].filter(Boolean);
}

function effect({ branch, commit, count: total, written }, conflicts) {
  if (branch) {
    const what = commit
      ? `moves the Git branch ${branch} back to ${commit.slice(0, 12)}`
      : `deletes the Git branch ${branch}`;
    return el("p", `This ${what}. No file of the project changes.`);
  }
  if (total === 0) return !conflicts.length && el("p", "No file of the project changes.");
  return [
    el(
      "p",
      `This writes ${count(total, "file")} of the project${conflicts.length ? " without a conflict" : ""}:`,
    ),
    el(
      "ul.written",
      written.map((line) => el("li", line)),
      total > written.length && el("li", "…"),
    ),
  ];
}
