// Which files and hunks of a result are ticked. A file is ticked whole, or has a list of ticked hunks.

import { state, update } from "./state.js";

export class Selection {
  /** Only the ticks of `changes` count, so those of files that are no longer staged need no clearing. */
  constructor(run, changes) {
    this.ticks = state.ticks[`${run.result} ${run.run}`] ??= {};
    this.ticked = changes.filter(({ id }) => this.ticks[id]);
  }

  has = (change) => this.ticks[change.id] === true;

  hunksOf = (change) => (Array.isArray(this.ticks[change.id]) ? this.ticks[change.id] : null);

  hasHunk = (change, id) => this.has(change) || Boolean(this.hunksOf(change)?.includes(id));

  ids = () => this.ticked.flatMap((change) => this.hunksOf(change) ?? change.id);

  setFiles(changes, value) {
    for (const { id } of changes) value ? (this.ticks[id] = value) : delete this.ticks[id];
    update({ toast: state.toast?.error ? null : state.toast });
  }

  /** `every` has the ids of all the file's hunks. */
  setHunk(change, every, target, isTicked) {
    const ticked = every.filter((id) => (id === target ? isTicked : this.hasHunk(change, id)));
    this.setFiles([change], ticked.length === every.length || (ticked.length > 0 && ticked));
  }
}
