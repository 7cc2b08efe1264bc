// Draws what the address names, and notices when the project's runs change.

import { get, place, signIn } from "./api.js";
import { attempts } from "./attempts.js";
import { byId, empty, fill, problem, toast } from "./dom.js";
import { onKey, showKeys } from "./keys.js";
import { Review } from "./review.js";
import { drawSidebar } from "./sidebar.js";

const POLL_MILLISECONDS = 2000;

let current = {};

const show = (content) => fill(byId("view"), content);

async function draw() {
  const mine = (current = { shownRuns: [] });
  try {
    await signIn();
    const overview = await get("overview");
    if (mine === current) await drawView(overview, mine);
  } catch (error) {
    if (mine === current) show(problem(error));
  }
}

async function drawView(overview, state) {
  const [named, number] = [place().getAll("run"), place().get("entry")];
  const hasWork = ({ pending, held_back, refs }) => pending || held_back || refs.length;
  const latest = overview.runs.find(hasWork) ?? overview.runs[0];
  state.shownRuns = named.length || number || !latest ? named : [latest.run];
  state.sidebar = JSON.stringify(overview);
  drawSidebar(overview, state.shownRuns);
  fill(byId("files"));
  document.body.classList.remove("menu");

  const runs = state.shownRuns.map((name) => overview.runs.find(({ run }) => run === name));
  const entry = runs.length ? null : overview.entries.find((each) => !number || `${each.entry}` === number);
  if (runs.includes(undefined) || (number && !entry)) {
    show(empty("That is gone", "It has been discarded or forgotten. Choose another from the list."));
  } else if (runs.length > 1) {
    const view = await attempts(runs);
    if (state === current) show(view);
  } else if (runs.length || entry) {
    // Without its name in the address, a reload could move on to a newer run.
    if (runs.length && !named.length)
      history.replaceState(null, "", `${location.hash}&${new URLSearchParams({ run: runs[0].run })}`);
    state.review = new Review(overview.folder, { run: runs[0], entry }, draw);
    show(state.review.element);
    await state.review.load();
  } else {
    state.isEmpty = true;
    show(
      empty(
        "Nothing to review yet",
        "Start a run with `snap run -- COMMAND`, or record an agent's steps with `snap hook install AGENT`.",
      ),
    );
  }
}

async function poll() {
  const state = current;
  try {
    const overview = !document.hidden && state.sidebar && (await get("overview"));
    if (overview && state === current) {
      if (state.hasFailed) fill(byId("toast"));
      const [before, now] = [state.sidebar, JSON.stringify(overview)];
      Object.assign(state, { sidebar: now, hasFailed: false });
      if (now !== before) {
        state.isEmpty ? draw() : drawSidebar(overview, state.shownRuns);
        state.review?.notice(overview);
      }
    }
  } catch (error) {
    if (!state.hasFailed) toast(problem(error));
    state.hasFailed = true;
  }
  setTimeout(poll, POLL_MILLISECONDS);
}

function setTheme(theme) {
  document.documentElement.dataset.theme =
    theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
}

setTheme(localStorage.getItem("theme"));
byId("theme").onclick = () => {
  localStorage.setItem("theme", document.documentElement.dataset.theme === "dark" ? "light" : "dark");
  setTheme(localStorage.getItem("theme"));
};
byId("menu").onclick = () => (byId("menu").ariaExpanded = document.body.classList.toggle("menu"));
byId("help").onclick = showKeys;
document.addEventListener("keydown", onKey);
document.addEventListener("notes", () => current.review?.drawBar());
addEventListener("hashchange", () => draw().then(() => scrollTo(0, 0)));
await draw();
setTimeout(poll, POLL_MILLISECONDS);
