// One file's hunks, unified or side by side, with more context on request.

import { ask } from "./answers.js";
import { el, memo } from "./dom.js";
import { state, update } from "./state.js";
import { button } from "./widgets.js";

const MORE_LINES = 20;

export const lineText = (line) => line.spans.map(([, text]) => text).join("");

/** One table for each page. `extras` may have `control(hunk, title)` for a hunk's heading, `remarksOn(line)`,
 * and `commenter(line)`, which gives a function if the line takes comments. That may depend on `version`. */
export function diffTables(file, isSplit, extras = {}) {
  const columns = isSplit ? ["number", "code", "number", "code"] : ["number", "number", "code"];
  const wide = (selector, key, ...content) =>
    el(selector, { key }, el("td", { colSpan: columns.length }, content));

  function numberCell(line, number) {
    if (!line || !number) return el(`td.number.${line?.status ?? "absent"}`);
    const comment = extras.commenter?.(line);
    const label = comment ? button(number, comment, { title: "Comment on this line", tabIndex: -1 }) : number;
    return el(`td.number.${line.status}`, label);
  }

  function row(left, right = left) {
    const cells = () =>
      isSplit
        ? [numberCell(left, left?.old), codeCell(left), numberCell(right, right?.new), codeCell(right)]
        : [numberCell(left, left.old), numberCell(left, left.new), codeCell(left)];
    const remarks = (left === right ? [left] : [left, right]).flatMap(
      (line) => (line && extras.remarksOn?.(line)) || [],
    );
    return [
      memo([left, right, isSplit, extras.version], () => el("tr.line", cells())),
      remarks.map((remark) => wide("tr.remark", remark.key, remark)),
    ];
  }

  const rows = (lines) =>
    isSplit ? paired(lines).map(([left, right]) => row(left, right)) : lines.map((line) => row(line));

  /** The unchanged new lines `start` to `end`. Their old numbers are `shift` higher. */
  function gap(start, end, shift) {
    const key = `${start} ${file.key}`;
    const steps = { down: 0, up: 0, ...state.gaps[key] };
    const [above, below] = [[], []];
    const load = (from, to) =>
      ask(file.pathOf("lines", { start: from, end: to }), {
        slot: `lines ${from} ${to} ${file.key}`,
      }).value?.lines.map((spans, i) => ({ status: "context", new: from + i, old: from + i + shift, spans }));
    for (let step = 0, lines; step < steps.up && start <= end; step++) {
      if (!(lines = load(Math.max(start, end - MORE_LINES + 1), end))) break;
      below.unshift(...lines);
      end -= lines.length;
    }
    for (let step = 0, lines; step < steps.down && start <= end; step++) {
      if (!(lines = load(start, Math.min(end, start + MORE_LINES - 1)))) break;
      above.push(...lines);
      if (lines.length < MORE_LINES) end = 0;
      start += lines.length;
    }
    const more = (label, way) => {
      const unfold = () => update({ gaps: { ...state.gaps, [key]: { ...steps, [way]: steps[way] + 1 } } });
      return button(label, unfold, { kind: "quiet", canRepeat: true });
    };
    const isShort = end - start < MORE_LINES;
    const buttons = [
      (start > 1 || isShort) && more(isShort ? "Show unchanged lines" : "↓ More lines", "down"),
      !isShort && end < Infinity && more("↑ More lines", "up"),
    ];
    return el(
      "tbody",
      { key: `gap ${key}` },
      rows(above),
      start <= end && wide("tr.gap", "gap", buttons),
      rows(below),
    );
  }

  let [oldNext, newNext, lastId] = [1, 1, null];

  function part(hunk) {
    if (hunk.id === lastId) return el("tbody", rows(hunk.lines));
    // A side without lines starts at the line before it.
    const [oldStart, newStart] = [hunk.old_start + !hunk.old_lines, hunk.new_start + !hunk.new_lines];
    const title = `@@ −${hunk.old_start},${hunk.old_lines} +${hunk.new_start},${hunk.new_lines} @@`;
    const before = newNext < newStart && gap(newNext, newStart - 1, oldStart - newStart);
    [oldNext, newNext, lastId] = [oldStart + hunk.old_lines, newStart + hunk.new_lines, hunk.id];
    const heading = wide("tr.heading", "heading", extras.control?.(hunk, title) ?? title);
    return [before, el("tbody.hunk", { key: hunk.id, tabIndex: -1 }, heading, rows(hunk.lines))];
  }

  return file.pages.map((page, index) => {
    const { parts, has_more } = page;
    const bodies = parts.map(part);
    const ending = parts.at(-1)?.lines.slice(-3) ?? [];
    const mayGoOn = !has_more && ending.length === 3 && ending.every(({ status }) => status === "context");
    const table = el(
      "table.diff",
      el(
        "colgroup",
        columns.map((name) => el(`col.${name}`)),
      ),
      bodies,
      mayGoOn && gap(newNext, Infinity, oldNext - newNext),
    );
    return index || has_more ? whileNearScreen(`${index} ${file.key}`, page, table) : table;
  });
}

/** A page of a long file is neither laid out nor redrawn while it is far from the screen. */
function whileNearScreen(key, page, table) {
  const onMount = (element) =>
    element.addEventListener("contentvisibilityautostatechange", ({ skipped }) => {
      skipped ? state.farPages.add(key) : state.farPages.delete(key);
      update();
    });
  return el(
    "div.page",
    { key, onMount },
    memo([state.farPages.has(key) ? page : table], () => table),
  );
}

function codeCell(line) {
  if (!line) return el("td.code.absent");
  const spans = line.spans.map(([name, text, isChanged]) =>
    name || isChanged ? el(`${isChanged ? "mark" : "span"}.${name}`, text) : text,
  );
  return el(`td.code.${line.status}`, spans, line.ends === false && el("em.dim", " (no newline at the end)"));
}

/** The rows of the layout with two sides. */
function paired(lines) {
  const pairs = [];
  let [removed, added] = [[], []];
  for (const line of [...lines, null]) {
    if (!line || line.status === "context" || (line.status === "removed" && added.length)) {
      for (let i = 0; i < Math.max(removed.length, added.length); i++)
        pairs.push([removed[i] ?? null, added[i] ?? null]);
      [removed, added] = [[], []];
    }
    if (line?.status === "context") pairs.push([line, line]);
    else if (line) (line.status === "removed" ? removed : added).push(line);
  }
  return pairs;
}
