// All that the user has done on the page. The page is drawn from this, the address and the server's answers.

// These outlast a reload of the tab.
const KEPT = ["ticks", "pages", "gaps", "windows"];

export const state = {
  /** By run and result, then by the id of a change: true, or the ids of its ticked hunks. */
  ticks: {},
  /** Comments that are being typed, by their ids. */
  drafts: storedDrafts(),
  /** How much has been unfolded: pages of a file, lines of a gap, and the stretch of a list of files. */
  pages: {},
  gaps: {},
  windows: {},
  ...JSON.parse(sessionStorage.getItem("state")),
  lengths: { runs: 200, entries: 200 },
  dialog: null,
  /** The write that is under way. */
  busy: null,
  ...ofOneView(),
};

/** What is dropped when the address changes. */
export function ofOneView() {
  return {
    /** The run as the user is reading it, which may have a newer result by now. */
    reading: null,
    /** The files that have come near the screen, and so are loaded. */
    near: new Set(),
    /** The pages of long files that the browser is skipping. */
    farPages: new Set(),
    /** Folders and compared files that the user has opened or closed. */
    isOpen: new Map(),
    /** Files whose conflict was just settled. They keep their place, so that no button moves under the pointer. */
    settled: [],
    toast: null,
    isMenuOpen: false,
  };
}

/** Drafts outlast the tab too, and all tabs share them. */
export function storedDrafts() {
  const keys = Object.keys(localStorage).filter((key) => key.startsWith("draft "));
  return Object.fromEntries(
    keys.map((key) => JSON.parse(localStorage.getItem(key))).map((draft) => [draft.id, draft]),
  );
}

/** It changes the draft in place and draws nothing, since it is called for each typed letter. */
export function keepDraft(changes) {
  const draft = Object.assign((state.drafts[changes.id] ??= {}), changes);
  localStorage.setItem(`draft ${draft.id}`, JSON.stringify(draft));
}

export function dropDraft(id) {
  delete state.drafts[id];
  localStorage.removeItem(`draft ${id}`);
  update();
}

export function saveState() {
  sessionStorage.setItem(
    "state",
    JSON.stringify(Object.fromEntries(KEPT.map((name) => [name, state[name]]))),
  );
}

let redraw = null;
let isDue = false;

export const drawWith = (callback) => (redraw = callback);

/** Takes `changes`, if any. The page is drawn once the caller returns or awaits. */
export function update(changes) {
  Object.assign(state, changes);
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    redraw();
  });
}
