// The changed files as folders. A folder's entries are drawn only while it is open.

import { el } from "./dom.js";
import { showFile } from "./file_list.js";
import { state, update } from "./state.js";
import { badge } from "./widgets.js";
import { count } from "./words.js";

const MOST_OPEN_AT_FIRST = 100;

const roots = new WeakMap();

function rootOf(changes) {
  if (roots.has(changes)) return roots.get(changes);
  const root = { folders: new Map(), files: [], size: 0 };
  for (const change of changes) {
    let folder = root;
    for (const name of change.name.split("/").slice(0, -1)) {
      if (!folder.folders.has(name)) folder.folders.set(name, { folders: new Map(), files: [], size: 0 });
      folder = folder.folders.get(name);
      folder.size++;
    }
    folder.files.push(change);
  }
  return roots.set(changes, root).get(changes);
}

export function fileTree(view) {
  const { changes, is_whole } = view.listing;

  function folderItem(name, folder, above) {
    while (folder.files.length === 0 && folder.folders.size === 1) {
      const [[inner, only]] = folder.folders;
      [name, folder] = [`${name}/${inner}`, only];
    }
    const path = `${above}${name}/`;
    const open = state.isOpen.get(path) ?? changes.length <= MOST_OPEN_AT_FIRST;
    const ontoggle = ({ target }) =>
      target.open !== open && update({ isOpen: state.isOpen.set(path, target.open) });
    const summary = el("summary", name, el("span.dim", ` ${folder.size}`));
    return el(
      "li",
      { key: path },
      el("details", { open, ontoggle }, summary, open && el("ul", entries(folder, path))),
    );
  }

  function fileItem(change) {
    const [mark] = view.marksOf?.(change) ?? [];
    const comments = view.discussion?.unresolvedOn(change);
    return el(
      "li",
      { key: `${change.status} ${change.path}` },
      el(
        "button.item",
        { title: change.name, onclick: () => showFile(view, change) },
        el(`span.dot.${change.status}`),
        el("span.clipped", change.name.split("/").at(-1)),
        mark && badge(mark.kind, mark.kind),
        comments > 0 && badge(count(comments, "comment")),
      ),
    );
  }

  const entries = (folder, path) => [
    [...folder.folders].map(([name, inner]) => folderItem(name, inner, path)),
    folder.files.map(fileItem),
  ];
  return (
    changes.length > 0 && [
      el("h2", is_whole ? count(changes.length, "file") : "Files…"),
      el("ul.tree", entries(rootOf(changes), "")),
    ]
  );
}
