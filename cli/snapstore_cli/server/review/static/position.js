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
  const hits = heights.map((y) => document.elementFromPoint(left + width / 2, y));
  return [".hunk", ".file"].flatMap((selector) => hits.map((each) => each?.closest(selector) ?? []).flat());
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

/** Names an element, or else its hunk or file, in a way that outlasts a reload. */
function described(element) {
  const [file, hunk] = [element.closest(".file"), element.closest(".hunk")];
  return {
    id: element.id,
    path: file?.filePath,
    hunk: hunk && [...file.querySelectorAll(".hunk")].indexOf(hunk),
  };
}

function found({ id, path, hunk }) {
  const file = path && fileElement(path);
  return document.getElementById(id) ?? file?.querySelectorAll(".hunk")[hunk] ?? file;
}

export function savePlace() {
  const [first] = onScreen();
  const anchor = first && { ...described(first), top: top(first) };
  const saved = { address: location.hash, anchor, focus: described(document.activeElement) };
  sessionStorage.setItem("place", JSON.stringify(saved));
}

export async function restorePlace() {
  history.scrollRestoration = "manual";
  const { address, anchor, focus } = JSON.parse(sessionStorage.getItem("place")) ?? {};
  if (address !== location.hash) return;
  state.near.add(anchor?.path).add(focus.path);
  await settled();
  if (document.activeElement === document.body) found(focus)?.focus({ preventScroll: true });
  const element = anchor && found(anchor);
  if (element && !scrollY) scrollBy(0, top(element) - anchor.top);
}

const barObserver = new ResizeObserver(([{ target }]) => {
  if (target.isConnected) document.documentElement.style.setProperty("--bar", `${target.offsetHeight}px`);
});

/** The bar grows when it wraps, and what is scrolled to must stay clear of it. */
export function measureBar(bar) {
  barObserver.disconnect();
  barObserver.observe(bar);
}
