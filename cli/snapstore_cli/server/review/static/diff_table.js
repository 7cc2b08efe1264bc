// One file's hunks, unified or side by side, with more context on request.

import { fileQuery, get } from "./api.js";
import { button, el, fill } from "./dom.js";

const MORE_LINES = 20;
const MARKS = { added: "+", removed: "−", context: "" };

export const lineText = (line) => line.spans.map(([, text]) => text).join("");

/** `extras` may have `tick(hunk)`, `comment(line, row)` and `commentsOn(line)`. */
export function diffTable(subject, change, file, isSplit, extras = {}) {
  const columns = isSplit ? ["number", "code", "number", "code"] : ["number", "number", "code"];
  const wide = (selector, ...content) => el(selector, el("td", { colSpan: columns.length }, content));

  function numberCell(line, number) {
    if (!line || !number) return el(`td.number.${line?.status ?? "absent"}`);
    const comment = ({ target }) => extras.comment(line, target.closest("tr"));
    const label = extras.comment
      ? el("button", { title: "Comment on this line", tabIndex: -1, onclick: comment }, `${number}`)
      : `${number}`;
    return el(`td.number.${line.status}`, label);
  }

  function codeCell(line) {
    if (!line) return el("td.code.absent");
    const spans = line.spans.map(([name, text, isChanged]) =>
      el(`${isChanged ? "mark" : "span"}.${name}`, text),
    );
    const cell = el(
      `td.code.${line.status}`,
      spans,
      line.ends === false && el("em.dim", " (no newline at the end)"),
    );
    cell.dataset.mark = MARKS[line.status];
    return cell;
  }

  function row(left, right = left) {
    const cells = isSplit
      ? [numberCell(left, left?.old), codeCell(left), numberCell(right, right?.new), codeCell(right)]
      : [numberCell(left, left.old), numberCell(left, left.new), codeCell(left)];
    const comments = [...new Set([left, right])].flatMap((line) => (line && extras.commentsOn?.(line)) || []);
    return [el("tr.line", cells), comments.map((comment) => wide("tr.remark", comment))];
  }

  function rows(lines) {
    if (!isSplit) return lines.map((line) => row(line));
    const made = [];
    let [removed, added] = [[], []];
    for (const line of [...lines, null]) {
      if (line && line.status !== "context") {
        (line.status === "removed" ? removed : added).push(line);
        continue;
      }
      for (let i = 0; i < Math.max(removed.length, added.length); i++)
        made.push(row(removed[i] ?? null, added[i] ?? null));
      [removed, added] = [[], []];
      if (line) made.push(row(line));
    }
    return made;
  }

  /** The unchanged new lines `start` to `end`. Their old numbers are `shift` higher. */
  function gap(start, end, shift) {
    const body = el("tbody");
    const above = [];
    const below = [];
    async function load(from, to) {
      const { lines } = await get("lines", { ...fileQuery(subject, change), start: from, end: to });
      return lines.map((spans, i) => ({ status: "context", new: from + i, old: from + i + shift, spans }));
    }
    async function down() {
      const lines = await load(start, Math.min(end, start + MORE_LINES - 1));
      above.push(...lines);
      start = lines.length < MORE_LINES ? Infinity : start + MORE_LINES;
      draw();
    }
    async function up() {
      below.unshift(...(await load(Math.max(start, end - MORE_LINES + 1), end)));
      end -= MORE_LINES;
      draw();
    }
    function draw() {
      const isShort = end - start < MORE_LINES;
      const buttons = [
        (start > 1 || isShort) && button(isShort ? "Show unchanged lines" : "↓ More lines", down, "quiet"),
        !isShort && end < Infinity && button("↑ More lines", up, "quiet"),
      ];
      fill(body, rows(above), start <= end && start < Infinity && wide("tr.gap", buttons), rows(below));
    }
    draw();
    return body;
  }

  const bodies = [];
  let [oldNext, newNext] = [1, 1];
  for (const hunk of file.hunks) {
    // A side without lines starts at the line before it.
    const [oldStart, newStart] = [hunk.old_start + !hunk.old_lines, hunk.new_start + !hunk.new_lines];
    const title = `@@ −${hunk.old_start},${hunk.old_lines} +${hunk.new_start},${hunk.new_lines} @@`;
    const heading = wide("tr.heading", el("label", extras.tick?.(hunk), title));
    bodies.push(
      gap(newNext, newStart - 1, oldStart - newStart),
      el("tbody.hunk", { tabIndex: -1 }, heading, rows(hunk.lines)),
    );
    [oldNext, newNext] = [oldStart + hunk.old_lines, newStart + hunk.new_lines];
  }
  const mayGoOn = file.hunks
    .at(-1)
    .lines.slice(-3)
    .every(({ status }) => status === "context");
  if (mayGoOn) bodies.push(gap(newNext, Infinity, oldNext - newNext));
  return el(
    "table.diff",
    el(
      "colgroup",
      columns.map((name) => el(`col.${name}`)),
    ),
    bodies,
  );
}
