// Keeps the user's place: the focus and the scroll position, through each drawing and through a reload.

import { settled } from "./answers.js";
import { state } from "./state.js";

const SAMPLES = 8;

const files = () => [...document.querySelectorAll(".file")];

const top = (element) => element.getBoundingClientRect().top;

/** The hunks on the screen from the top down, and then the files. */
function onScreen() {
  const { left, width } = document.getElementById("view")?.getBoundingClientRect() ?? {};
  if (!scrollY || !width) return [];
  const heights = Array.from({ length: SAMPLES }, (_, index) => (innerHeight * (index + 1)) / (SAMPLES + 1));
  const found = heights.map((y) => document.elementFromPoint(left + width / 2, y));
  return [".hunk", ".file"].flatMap((selector) => found.map((each) => each?.closest(selector) ?? []).flat());
}

/** Where the focus goes if its element is removed, best first. */
function heirsOf(element) {
  const [file, every] = [element.closest(".file"), files()];
  const at = every.indexOf(file);
  const others = file ? [...every.slice(at), ...every.slice(0, at).reverse()] : [];
  return [element.closest(".hunk"), ...others, element.closest(".bar"), document.getElementById("view")];
}

export function keepingPlace(change) {
  const focused = document.activeElement;
  const heirs = focused === document.body ? [] : heirsOf(focused);
  const anchors = onScreen().map((element) => [element, top(element)]);
  change();
  if (document.activeElement === document.body)
    [focused, ...heirs].find((each) => each?.isConnected)?.focus({ preventScroll: true });
  const [anchor, before] = anchors.find(([element]) => element.isConnected) ?? [];
  if (anchor && Math.abs(top(anchor) - before) >= 1) scrollBy(0, top(anchor) - before);
}

export function reveal(element) {
  element?.focus({ preventScroll: true });
  element?.scrollIntoView();
}

export const fileElement = (path) => files().find((file) => file.filePath === path);

export function savePlace() {
  const file = onScreen().at(0)?.closest(".file");
  const focused = document.activeElement;
  const [focusedFile, hunk] = [focused.closest(".file"), focused.closest(".hunk")];
  const focus = {
    id: focused.id,
    path: focusedFile?.filePath,
    hunk: hunk ? [...focusedFile.querySelectorAll(".hunk")].indexOf(hunk) : -1,
  };
  const saved = { address: location.hash, path: file?.filePath, top: file && top(file), focus };
  sessionStorage.setItem("place", JSON.stringify(saved));
}

export async function restorePlace() {
  history.scrollRestoration = "manual";
  const saved = JSON.parse(sessionStorage.getItem("place"));
  if (saved?.address !== location.hash) return;
  const { id, path, hunk } = saved.focus;
  state.near.add(saved.path).add(path);
  await settled();
  const file = fileElement(path);
  (document.getElementById(id) ?? file?.querySelectorAll(".hunk")[hunk] ?? file)?.focus({
    preventScroll: true,
  });
  const anchor = fileElement(saved.path);
  if (anchor && !scrollY) scrollBy(0, top(anchor) - saved.top);
}

const barObserver = new ResizeObserver(([{ target }]) => {
  if (target.isConnected) document.documentElement.style.setProperty("--bar", `${target.offsetHeight}px`);
});

/** The bar grows when it wraps, and what is scrolled to must stay clear of it. */
export function measureBar(bar) {
  barObserver.disconnect();
  barObserver.observe(bar);
}
