// Draws the whole page from the state, whenever that, the address or an answer of the server changes.

import { linkToRuns, place } from "./address.js";
import { ask, fetchAsked, poll, refresh } from "./answers.js";
import { reviewPath, signIn } from "./api.js";
import { attempts } from "./attempts.js";
import { checkpoint } from "./checkpoint.js";
import { draw, el } from "./dom.js";
import { onKey, showKeys } from "./keys.js";
import { keepingPlace, restorePlace, savePlace } from "./position.js";
import { review } from "./review.js";
import { sidebar } from "./sidebar.js";
import { drawWith, ofOneView, saveState, state, storedDrafts, update } from "./state.js";
import { button, dialog, empty, loading, problem, prose, toast } from "./widgets.js";

const TICK_MILLISECONDS = 250;

const isDark = () =>
  (localStorage.getItem("theme") ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) ===
  "dark";

/** Returns the `content` that the address names, and its list of `files` for the sidebar. */
function view(overview) {
  const isNamed = place().has("run") || place().has("entry");
  // Without its name in the address, the page would move on to each newer run.
  if (!isNamed && overview.first_run) history.replaceState(null, "", linkToRuns([overview.first_run]));
  else if (!isNamed && overview.entries.length)
    history.replaceState(null, "", `${linkToRuns([])}&entry=${overview.entries[0].entry}`);
  const [runs, entry] = [[...new Set(place().getAll("run"))], place().get("entry")];
  if (runs.length > 1) return attempts(runs);
  if (runs.length) return review(runs[0], overview.folder);
  if (entry) return checkpoint(entry, overview.folder);
  const how =
    "Start a run with `snap run -- COMMAND`, or record an agent's steps with `snap hook install AGENT`.";
  return { content: empty("Nothing to review yet", prose(how)) };
}

function topBar(folder = "") {
  const switchTheme = () => update(localStorage.setItem("theme", isDark() ? "light" : "dark"));
  return el(
    "header",
    { id: "top" },
    button("Menu", () => update({ isMenuOpen: !state.isMenuOpen }), {
      id: "menu",
      ariaExpanded: state.isMenuOpen,
    }),
    el("strong", "snap review"),
    el("span.dim", { id: "folder", title: folder }, folder.split("/").at(-1)),
    button("Theme", switchTheme, { title: "Switch between light and dark" }),
    button("Keys", showKeys, { id: "help", title: "Keyboard shortcuts (?)" }),
  );
}

function page() {
  const { value: overview, error } = ask(reviewPath("overview", state.lengths), {
    slot: "overview",
    isLive: true,
  });
  const { content, files } = overview ? view(overview) : { content: !error && loading() };
  return [
    topBar(overview?.folder),
    el(`aside.${state.isMenuOpen ? "open" : ""}`, { id: "side" }, overview && sidebar(overview, files)),
    el(
      "main",
      { id: "view", tabIndex: -1 },
      el("div", { key: location.hash.replace(/&(since|commit)=.*/, "") }, content),
    ),
    el("div", { id: "toast", role: "status" }, error && el("div.toast", problem(error)), toast()),
    dialog(),
  ];
}

async function onNewAddress() {
  await signIn();
  update(ofOneView());
  scrollTo(0, 0);
}

drawWith(() => {
  document.documentElement.dataset.theme = isDark() ? "dark" : "light";
  keepingPlace(() => draw(document.getElementById("page"), page()));
  fetchAsked();
});
await signIn();
update();
restorePlace();
setInterval(poll, TICK_MILLISECONDS);
document.addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("hashchange", onNewAddress);
addEventListener("resize", () => update());
addEventListener("storage", () => update({ drafts: storedDrafts() }));
addEventListener("pagehide", () => {
  saveState();
  savePlace();
});
