// Derives what a run has staged, and what an apply of it would do, from the server's answers.

import { ask } from "./answers.js";
import { reviewPath } from "./api.js";
import { state } from "./state.js";

const marksByPlan = new WeakMap();

export const askForRun = (run) => ask(reviewPath("run", { run }), { isLive: true });

/** The changes of `subject`. Of a long list, the first files come first. */
export function askForListing(subject, version = "") {
  const slot = `${JSON.stringify(subject)} ${version.split("..")[1]}`;
  const part = (all, options) => ask(reviewPath("changes", { ...subject, version, all }), options);
  const first = part(false, { slot: `first ${slot}` });
  if (!first.value || first.value.is_whole) return first;
  const whole = part(true, { slot: `whole ${slot}`, canWait: true });
  return whole.value ? whole : { ...first, error: first.error ?? whole.error };
}

function marksOf(plan) {
  if (!marksByPlan.has(plan)) {
    const byPath = new Map();
    for (const mark of plan.marks) byPath.set(mark.path, [...(byPath.get(mark.path) ?? []), mark]);
    marksByPlan.set(plan, byPath);
  }
  return marksByPlan.get(plan);
}

/** `seen` is the token for a write. It is there only while the page shows the state that it names. */
export function staging(run, { isOutdated = false } = {}) {
  const subject = { run: run.run };
  const listing = askForListing(subject, run.version);
  const options = { slot: `plan ${run.run} ${run.result}`, isLive: !isOutdated, canWait: true };
  const plan = ask(reviewPath("plan", { ...subject, version: run.version }), options);
  const marks = plan.value ? marksOf(plan.value) : new Map();
  const isReady = !isOutdated && listing.isCurrent && listing.value.is_whole && plan.isCurrent;
  // The next answer about the run says what has changed.
  const error = [listing.error, plan.error].find(
    (each) => each && !["unexpected_result", "unreachable"].includes(each.kind),
  );
  return {
    run,
    subject,
    listing: listing.value,
    plan: plan.value,
    error,
    seen: isReady && !state.busy ? plan.value.seen : null,
    marksOf: (change) => marks.get(change.path) ?? marks.get(change.old_path) ?? [],
  };
}

export const hasMark = (view, change, kind) => view.marksOf(change).some((mark) => mark.kind === kind);
