// The changed files as folders. A folder's entries are made when it is first opened.

import { count, el, fill } from "./dom.js";

const MOST_OPEN_AT_FIRST = 100;

export function fileTree(changes, isWhole, markOf, show) {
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

  function folderItem([name, folder]) {
    while (folder.files.length === 0 && folder.folders.size === 1) {
      const [[inner, only]] = folder.folders;
      [name, folder] = [`${name}/${inner}`, only];
    }
    const list = el("ul");
    const open = changes.length <= MOST_OPEN_AT_FIRST;
    const ontoggle = () => list.firstChild || fill(list, entries(folder));
    if (open) ontoggle();
    return el(
      "li",
      el("details", { open, ontoggle }, el("summary", name, el("span.dim", ` ${folder.size}`)), list),
    );
  }

  function fileItem(change) {
    const mark = markOf(change);
    const label = [
      el(`span.dot.${change.status}`),
      change.name.split("/").at(-1),
      mark && el(`span.badge.${mark.kind}`, mark.kind),
    ];
    return el("li", el("button.item", { title: change.name, onclick: () => show(change) }, label));
  }

  const entries = (folder) => [[...folder.folders].map(folderItem), folder.files.map(fileItem)];
  return [el("h2", isWhole ? count(changes.length, "file") : "Files…"), el("ul.tree", entries(root))];
}
