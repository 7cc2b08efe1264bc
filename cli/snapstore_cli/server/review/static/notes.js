// What the browser remembers about a run or a log entry: the viewed marks, and which result was read.

import { update } from "./state.js";

export class Notes {
  /** `subject` is `{run}` or `{entry}`, and `time` is when that was made. */
  constructor(folder, subject, time) {
    this.key = `notes ${JSON.stringify([folder, subject, time])}`;
    this.stored = this.load();
  }

  /** `comments` are those that version 0.2 kept here. */
  load = () => ({ comments: [], viewed: {}, read: 0, ...JSON.parse(localStorage.getItem(this.key)) });

  /** Reads anew, since another tab may have changed them. */
  change(edit) {
    this.stored = this.load();
    edit(this.stored);
    localStorage.setItem(this.key, JSON.stringify(this.stored));
    update();
  }

  /** A mark lapses when the file changes again. */
  isViewed = (change) => this.stored.viewed[change.path] === change.outcome;

  setViewed(change, isViewed) {
    this.change(({ viewed }) => (viewed[change.path] = isViewed ? change.outcome : undefined));
  }

  /** The result `index` is on the screen. The one read before it stays `readBefore` until the news were shown. */
  noteShown(index, showsNews) {
    const { read, hasNews } = this.stored;
    if (index > read)
      this.change((stored) =>
        Object.assign(stored, {
          read: index,
          hasNews: read > 0,
          readBefore: hasNews ? stored.readBefore : read,
        }),
      );
    if (showsNews && this.stored.hasNews) this.change((stored) => (stored.hasNews = false));
  }

  dropComment(id) {
    this.change((stored) => (stored.comments = stored.comments.filter((comment) => comment.id !== id)));
  }
}
