// Which files and hunks are ticked. A file is ticked whole, or has a set of ticked hunks.

export class Selection extends EventTarget {
  chosen = new Map();

  has = (change) => this.chosen.get(change.id) === true;

  hasPart = (change) => this.chosen.get(change.id) instanceof Set;

  hasHunk = (change, hunk) => this.has(change) || (this.hasPart(change) && this.chosen.get(change.id).has(hunk.id));

  setFiles(changes, isTicked) {
    for (const { id } of changes) isTicked ? this.chosen.set(id, true) : this.chosen.delete(id);
    this.dispatchEvent(new Event("change"));
  }

  setHunk(change, hunks, target, isTicked) {
    const ticked = hunks.filter((hunk) => (hunk === target ? isTicked : this.hasHunk(change, hunk)));
    if (ticked.length === 0 || ticked.length === hunks.length) return this.setFiles([change], isTicked);
    this.chosen.set(change.id, new Set(ticked.map(({ id }) => id)));
    this.dispatchEvent(new Event("change"));
  }

  ids = () => [...this.chosen].flatMap(([id, part]) => (part === true ? [id] : [...part]));

  /** Calls `update` now and after each change. */
  follow(update) {
    this.addEventListener("change", update);
    update();
  }
}
