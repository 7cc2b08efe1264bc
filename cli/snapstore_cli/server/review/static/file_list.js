// Only a window of a list of files is on the page, so its length costs nothing.

import { cardKey, fileCard, settledCard } from "./file_card.js";
import { fileElement, reveal } from "./position.js";
import { state, update } from "./state.js";
import { button, placeholder } from "./widgets.js";

const BATCH = 25;
const LOADED_AT_ONCE = 3;

/** The window is held by the path at its start, since an apply shortens the list above it. */
function windowOf(key, items) {
  const { path, index, size } = state.windows[key] ?? { index: 0, size: BATCH };
  const found = index ? items.findIndex((item) => item.path === path) : 0;
  return [found >= 0 ? found : Math.max(0, Math.min(index, items.length - BATCH)), size];
}

function setWindow(key, items, index, size) {
  update({ windows: { ...state.windows, [key]: { path: items[index].path, index, size } } });
}

/** Draws each of `items` in the window with `drawItem`. They have a `path`. */
export function windowed(key, items, drawItem) {
  const [start, size] = windowOf(key, items);
  const end = Math.min(items.length, start + size);
  for (const { path } of items.slice(start, start + LOADED_AT_ONCE)) state.near.add(path);
  const earlier = () => setWindow(key, items, Math.max(0, start - BATCH), size + Math.min(start, BATCH));
  return [
    start > 0 &&
      button(`Show earlier files (${start})`, earlier, {
        kind: "wide.pending",
        load: earlier,
        canRepeat: true,
      }),
    items.slice(start, end).map((item, index) => drawItem(item, start + index)),
    end < items.length && placeholder(`after ${end}`, () => setWindow(key, items, start, size + BATCH)),
  ];
}

/** The view's changes, and in their old places those that were just settled. */
function itemsOf({ listing, selection }) {
  const items = [...listing.changes];
  for (const settled of selection ? state.settled.toSorted((a, b) => a.index - b.index) : [])
    if (!items.some((item) => cardKey(item.change ?? item) === cardKey(settled.change)))
      items.splice(settled.index, 0, { ...settled, path: settled.change.path });
  return items;
}

const keyOf = (view) => JSON.stringify(view.subject);

export const fileList = (view) =>
  windowed(keyOf(view), itemsOf(view), (item, index) =>
    item.change ? settledCard(item) : fileCard(view, item, index),
  );

export async function showFile(view, change) {
  const items = itemsOf(view);
  if (!fileElement(change.path)) setWindow(keyOf(view), items, items.indexOf(change), BATCH);
  await update({ isMenuOpen: false, near: state.near.add(change.path) });
  reveal(fileElement(change.path));
}
