// The server's answers. A view asks for what it needs while it is drawn, and is drawn again when that arrives.

import { request } from "./api.js";
import { update } from "./state.js";

const POLL_MILLISECONDS = 2000;
// An answer that is slow to make is asked for so rarely that the server stays idle most of the time.
const REST_FOR_EACH_BUSY_MILLISECOND = 5;

const slots = new Map();
const waiting = [];

/** Returns `{value, error, isCurrent}`. While the answer is on its way, `value` is the last one of that `slot`.
 * One that `isLive` is asked for again and again. One that `canWait` lets the others go first.
 * `read` turns the response into text, if that is not JSON. */
export function ask(path, { slot = path, isLive = false, canWait = false, read = null } = {}) {
  if (!slots.has(slot)) slots.set(slot, {});
  const known = slots.get(slot);
  if (known.path !== path) Object.assign(known, { path, error: null, loading: null, isWanted: true });
  Object.assign(known, { isLive, canWait, read, isUsed: true });
  return { value: known.value, error: known.error, isCurrent: known.answered === path && !known.error };
}

/** Call it after each drawing. It forgets what no view has asked for, and sends the requests. */
export function fetchAsked() {
  for (const [slot, known] of slots) {
    if (!known.isUsed) slots.delete(slot);
    known.isUsed = false;
  }
  sendWanted();
}

function sendWanted() {
  const every = [...slots.values()];
  const isUrgent = (known) => !known.canWait && (known.isWanted || (known.loading && !known.text));
  const mustWait = every.some(isUrgent);
  for (const known of every) if (known.isWanted && !(known.canWait && mustWait)) load(known);
  if (every.some((known) => known.isWanted || known.loading)) return;
  for (const resolve of waiting.splice(0)) resolve();
}

async function load(known) {
  const [mine, { path, read }, started] = [{}, known, performance.now()];
  Object.assign(known, { loading: mine, isWanted: false });
  const { text = known.text, error = null } = await request(path)
    .then(read ?? ((response) => response.text()))
    .then(
      (text) => ({ text }),
      (error) => ({ error }),
    );
  if (known.loading !== mine) return;
  const isNews = text !== known.text || error?.message !== known.error?.message || known.answered !== path;
  if (text !== known.text) known.value = read ? text : JSON.parse(text);
  const rest = Math.max(POLL_MILLISECONDS, (performance.now() - started) * REST_FOR_EACH_BUSY_MILLISECOND);
  Object.assign(known, { text, error, answered: path, loading: null, due: performance.now() + rest });
  isNews ? update() : sendWanted();
}

/** Resolves once every view has its answers. */
export function settled() {
  update();
  return new Promise((resolve) => waiting.push(resolve));
}

/** Asks again for all that can change. Answers to earlier requests are dropped, since they may be older. */
export function refresh() {
  for (const known of slots.values())
    if (known.isLive || known.error) Object.assign(known, { isWanted: true, loading: null });
  return settled();
}

export function poll() {
  if (document.hidden) return;
  for (const known of slots.values())
    if ((known.isLive || known.error) && !known.loading && known.due <= performance.now())
      known.isWanted = true;
  sendWanted();
}
