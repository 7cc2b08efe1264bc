// Sends a write, shows its progress, and then says what the server did.

import { refresh } from "./answers.js";
import { get, reviewPath, send } from "./api.js";
import { el } from "./dom.js";
import { state, update } from "./state.js";
import { choose } from "./widgets.js";
import { capitalized, escaped } from "./words.js";

const PROGRESS_MILLISECONDS = 300;
const MOST_LISTED = 500;

/** `body` has the token `seen`. Resolves to `{done}` or `{error}`, or to neither if the user backs out. */
export async function write(label, route, body) {
  if (state.busy) return {};
  const busy = { label, action: crypto.randomUUID() };
  update({ busy, toast: null });
  const watching = setInterval(async () => {
    const answer = await get(reviewPath("progress", { action: busy.action })).catch(() => null);
    busy.progress = answer?.progress ?? busy.progress;
    update();
  }, PROGRESS_MILLISECONDS);
  const outcome = await accepting(reviewPath(route, { action: busy.action }), body);
  clearInterval(watching);
  await refresh();
  update({ busy: null, toast: outcome.done ?? (outcome.error && outcome) });
  return outcome;
}

/** Asks about conflicts that can be accepted, if nothing else stands in the way. */
async function accepting(path, body) {
  try {
    return { done: await send("POST", path, body) };
  } catch (error) {
    // The server may have written before the connection broke.
    if (error.isUnanswered) {
      const message = "No answer came, so this may or may not have been done.";
      return { error: { message, hint: "The page shows the present state once the server answers." } };
    }
    const risks = error.conflicts.filter(({ can_accept }) => can_accept);
    const others = error.conflicts.filter(({ can_accept }) => !can_accept);
    if (others.length && (!risks.length || (body.on_conflict ?? "fail") === "fail")) {
      const names = others.slice(0, 5).map((conflict) => escaped(conflict.path));
      error.hint = `Settle the conflict in ${names.join(", ")}, or leave ${others.length > 1 ? "those" : "that"} out.`;
      return { error };
    }
    if (error.kind === "unexpected_result") error.hint = "Look at it as it is now, and decide again.";
    if (!risks.length) return { error };
    const lines = risks
      .slice(0, MOST_LISTED)
      .map(({ path, detail }) =>
        el("li", path === "." ? capitalized(escaped(detail)) : escaped(`${path}: ${detail}`)),
      );
    if (!(await choose("Go ahead anyway?", el("ul.risks", lines), [["Go ahead", true]]))) return {};
    return accepting(path, {
      ...body,
      accept: [...(body.accept ?? []), ...new Set(risks.map(({ reason }) => reason))],
    });
  }
}

/** `part` has `hunks` or `paths`, and may have `on_conflict`. */
export const apply = ({ run, seen }, part) => write("Applying", "apply", { run: run.run, seen, ...part });
