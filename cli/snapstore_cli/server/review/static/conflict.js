// What stands in the way of a file: the user's lines beside the incoming ones, and the choices that work.

import { el } from "./dom.js";
import { button, notice } from "./widgets.js";
import { count } from "./words.js";
import { apply } from "./writes.js";

const CHOICES = { ours: "Keep my file", theirs: "Take the run's file", markers: "Write both, with markers" };

/** `incoming` is the title of the other side. */
export function overlaps(conflict, incoming) {
  const lines = (texts, kind) => texts.map((text) => el(`div.${kind}`, text || " "));
  function side(title, kind, { before, after }, texts) {
    const own = texts?.length ? lines(texts, "own") : el("div.own.dim", "(no lines)");
    const content = texts
      ? [lines(before, "dim"), own, lines(after, "dim")]
      : el("div.dim", "(no such file)");
    return el(`div.side.${kind}`, el("h3", title), el("pre", content));
  }
  return [
    conflict.overlaps.map((overlap) =>
      el(
        "div.overlap",
        side(overlap.ours ? `Yours, line ${overlap.line}` : "Yours", "ours", overlap, overlap.ours),
        side("Before either change", "base", overlap, overlap.base),
        side(incoming, "theirs", overlap, overlap.theirs),
      ),
    ),
    conflict.more_overlaps > 0 && el("p.remarks.dim", `And ${count(conflict.more_overlaps, "more place")}.`),
  ];
}

/** A mark of the plan. `hunks` are the file's ticked ones, if only some are. `whileSettling` gets the write. */
export function markNotice(view, mark, { prefix = "", hunks = null, whileSettling = () => {} } = {}) {
  if (mark.kind !== "conflict") return notice(mark.kind, prefix + mark.text);
  async function settle(on_conflict) {
    const part = on_conflict === "markers" && hunks ? { hunks } : { paths: mark.together };
    await whileSettling(apply(view, { ...part, on_conflict }));
  }
  const choices = mark.choices.map((way) =>
    button(CHOICES[way], () => settle(way), { key: way, isDisabled: !view.seen }),
  );
  const advice = choices.length ? "" : ". Move it out of the way in the project, or leave this file staged.";
  return [
    notice("conflict", `${prefix}Conflict: ${mark.text}${advice}`, choices),
    overlaps(mark, "The run's"),
  ];
}
