// The dialog that delivers a run to a Git branch.

import { el } from "./dom.js";
import { update } from "./state.js";
import { choose, problem } from "./widgets.js";
import { write } from "./writes.js";

export async function deliver({ run, seen, listing }) {
  const aside = run.refs.filter(({ ref }) => ref !== null);
  const hasOwnWork = listing.changes.length > 0 || run.refs.some(({ is_aside }) => !is_aside);
  const form = {
    branch: run.branches[0] ?? run.run,
    ref: (!hasOwnWork && aside[0]?.ref) || "HEAD",
    message: "",
  };
  const field = (tag, name, label, ...options) => {
    const oninput = ({ target }) => (form[name] = target.value);
    return el("label.field", label, el(tag, { value: form[name], oninput }, options));
  };
  let refusal = null;
  const content = () => [
    refusal && problem(refusal),
    el(
      "p",
      "The branch gets the run's commits, and one more for what it left uncommitted. Your files do not change.",
    ),
    field("input", "branch", "Branch"),
    aside.length > 0 &&
      field(
        "select",
        "ref",
        "Work to deliver",
        el("option", { value: "HEAD" }, "The run's files and commits"),
        aside.map(({ ref, name, subject }) => el("option", { value: ref }, `${name}: ${subject}`)),
      ),
    field("input", "message", "Message for uncommitted changes (optional)"),
  ];
  while (await choose("Deliver to a Git branch", content, [["Deliver", true]])) {
    const where = { branch: form.branch.trim(), ref: form.ref, message: form.message.trim() || null };
    ({ error: refusal } = await write("Delivering", "deliver", { run: run.run, seen, ...where }));
    if (!refusal || refusal.kind === "unexpected_result") return;
    update({ toast: null });
  }
}
