// Keyboard shortcuts. Each does what a click on the page would.

import { settled } from "./answers.js";
import { el } from "./dom.js";
import { reveal } from "./position.js";
import { state, update } from "./state.js";
import { choose } from "./widgets.js";

const focused = (selector) => document.activeElement.closest(selector);

const click = (id) => document.getElementById(id)?.click();

/** What has not been loaded yet may hold the next one, so it is loaded on the way. */
async function move(selector, step) {
  const here = focused(selector) ?? focused(".file");
  const isAfter = (each) => !here || here.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING;
  const isCandidate = (each) =>
    each !== here && (each.matches(selector) || selector === ".hunk" || !each.closest(".file"));
  for (;;) {
    const all = [...document.querySelectorAll(`#view :is(${selector}, .pending)`)].filter(isCandidate);
    const next = step > 0 ? all.find(isAfter) : all.findLast((each) => !isAfter(each));
    if (!next?.matches(".pending")) return reveal(next);
    next.load?.();
    await settled();
    if (next.isConnected && !next.load) return;
  }
}

const KEYS = {
  j: ["Next file", () => move(".file", 1)],
  k: ["Previous file", () => move(".file", -1)],
  n: ["Next hunk", () => move(".hunk", 1)],
  p: ["Previous hunk", () => move(".hunk", -1)],
  x: [
    "Tick this hunk or file",
    () => (focused(".hunk")?.querySelector(".tick") ?? focused(".file")?.querySelector(".tick"))?.click(),
  ],
  v: ["Mark this file as viewed", () => focused(".file")?.querySelector(".viewed")?.click()],
  c: [
    "Comment on this hunk",
    () => focused(".hunk, .file")?.querySelector(":is(.added, .removed) > button")?.click(),
  ],
  s: ["Unified or side by side", () => click("split")],
  A: ["Apply what is ticked", () => click("apply")],
  "?": ["This list", showKeys],
};

export function showKeys() {
  const rows = [
    ...Object.entries(KEYS),
    ["Ctrl+Enter", ["Save a comment"]],
    ["Escape", ["Close the menu or a message"]],
  ];
  const table = el(
    "table.keys",
    rows.map(([key, [what]]) => el("tr", el("td", el("kbd", key)), el("td", what))),
  );
  choose("Keyboard shortcuts", table);
}

// A key acts on what the key before it has moved to, even if that had to be loaded first.
let queue = Promise.resolve();

export function onKey(event) {
  if (event.target.closest("textarea, select, dialog") || event.ctrlKey || event.metaKey || event.altKey)
    return;
  if (event.key === "Escape") {
    if (state.isMenuOpen) document.getElementById("menu").focus();
    return update(state.isMenuOpen ? { isMenuOpen: false } : { toast: null });
  }
  if (!Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  queue = queue.then(KEYS[event.key][1]).catch(reportError);
}
