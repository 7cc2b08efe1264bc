// Comments and viewed marks. The browser keeps them, for each project and run.

export class Notes {
  constructor(key) {
    this.key = `notes ${key}`;
  }

  /** Read anew each time, since another tab may have changed them. */
  get stored() {
    return JSON.parse(localStorage.getItem(this.key)) ?? { comments: [], viewed: {} };
  }

  change(edit) {
    const stored = this.stored;
    edit(stored);
    localStorage.setItem(this.key, JSON.stringify(stored));
    document.dispatchEvent(new Event("notes"));
  }

  /** A mark lapses when the file changes again. */
  isViewed = (change) => this.stored.viewed[change.path] === change.outcome;

  setViewed(change, isViewed) {
    this.change(({ viewed }) => (viewed[change.path] = isViewed ? change.outcome : undefined));
  }

  add(comment) {
    this.change(({ comments }) => comments.push({ ...comment, id: crypto.randomUUID() }));
  }

  remove(ids) {
    this.change((stored) => (stored.comments = stored.comments.filter(({ id }) => !ids.includes(id))));
  }

  prompt() {
    const inOrder = this.stored.comments.sort((a, b) => a.name.localeCompare(b.name) || a.line - b.line);
    const parts = inOrder.map(({ name, line, isOld, quote, text }) => {
      const where = isOld ? `${name}, removed line ${line}` : `${name}:${line}`;
      return `${where}\n> ${quote}\n${text}`;
    });
    return ["Please address these review comments on your changes.", ...parts].join("\n\n");
  }
}
