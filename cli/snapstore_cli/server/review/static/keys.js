// Keyboard shortcuts. Each does what a click on the page would.

import { byId, dialog, el, reveal } from "./dom.js";

const focused = (selector) => document.activeElement.closest(selector);

function move(selector, step) {
  const here = focused(".hunk") && selector === ".hunk" ? focused(".hunk") : focused(".file");
  const all = [...document.querySelectorAll(selector)].filter((each) => each.offsetParent && each !== here);
  const isAfter = (each) => !here || here.compareDocumentPosition(each) & Node.DOCUMENT_POSITION_FOLLOWING;
  reveal(step > 0 ? all.find(isAfter) : all.findLast((each) => !isAfter(each)));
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
  v: [
    "Mark this file as viewed",
    () => {
      const file = focused(".file");
      file?.focus({ preventScroll: true });
      file?.querySelector(".viewed")?.click();
    },
  ],
  c: [
    "Comment on this hunk",
    () => focused(".hunk, .file")?.querySelector(":is(.added, .removed) > button")?.click(),
  ],
  s: ["Unified or side by side", () => byId("split")?.click()],
  A: ["Apply what is ticked", () => byId("apply")?.click()],
  "?": ["This list", showKeys],
};

export function showKeys() {
  const rows = [...Object.entries(KEYS), ["Ctrl+Enter", ["Save a comment"]]];
  dialog(
    "Keyboard shortcuts",
    el(
      "table.keys",
      rows.map(([key, [what]]) => el("tr", el("td", el("kbd", key)), el("td", what))),
    ),
  );
}

export function onKey(event) {
  const isTyping = focused("textarea, dialog");
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey || !Object.hasOwn(KEYS, event.key)) return;
  event.preventDefault();
  KEYS[event.key][1]();
}
