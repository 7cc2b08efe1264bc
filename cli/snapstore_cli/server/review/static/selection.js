// Which files and hunks are ticked. A file is ticked whole, or has a set of ticked hunks.

export class Selection extends EventTarget {
  constructor(chosen = new Map()) {
    super();
    this.chosen = chosen;
  }

  has = (change) => this.chosen.get(change.id) === true;

  hasPart = (change) => this.chosen.get(change.id) instanceof Set;

  hasHunk = (change, hunk) =>
    this.has(change) || (this.hasPart(change) && this.chosen.get(change.id).has(hunk.id));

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

  /** Its ticked hunks, or all of it if none is ticked. */
  idsOf = (change) => (this.hasPart(change) ? [...this.chosen.get(change.id)] : [change.id]);

  /** After an apply: keeps the ticks of the files that it has not touched. */
  keepOnly(changes) {
    const listed = new Set(changes.map(({ id }) => id));
    for (const id of this.chosen.keys()) if (!listed.has(id)) this.chosen.delete(id);
  }

  /** Calls `update` now and after each change. */
  follow(update) {
    this.addEventListener("change", update);
    update();
  }
}
