// What a changed file looks like: its lines, its images, or a sentence that says why there are none.

import { ask } from "./answers.js";
import { reviewPath } from "./api.js";
import { diffTables } from "./diff_table.js";
import { el } from "./dom.js";
import { state, update } from "./state.js";
import { badge, loading, placeholder, problem } from "./widgets.js";

const IMAGE_TYPES = new Map([
  ...["png", "jpeg", "gif", "webp", "avif", "bmp"].map((type) => [type, type]),
  ...Object.entries({ jpg: "jpeg", ico: "x-icon", svg: "svg+xml" }),
]);
const LARGEST_IMAGE = 16 << 20;
const WORDS = { added: "new", modified: "edited", deleted: "deleted", renamed: "moved" };

export const statusBadge = ({ status }) => badge(WORDS[status], status);

/** The pages of a file's lines that have been unfolded. After an apply, the old ones stay until the new arrive. */
export function loadFile(subject, change) {
  const { path, old_path, id } = change;
  const key = `${JSON.stringify(subject)} ${path} ${change.outcome}`;
  const pathOf = (route, query) => reviewPath(route, { ...subject, path, old_path, id, ...query });
  const file = { key, change, pathOf, pages: [], error: null, isLoading: false };
  while (file.pages.length < (state.pages[key] ?? 1) && file.pages.at(-1)?.has_more !== false) {
    const page = file.pages.length;
    const { value, error } = ask(pathOf("file", { page }), { slot: `page ${page} ${key}` });
    if (!value) return Object.assign(file, { error, isLoading: !error });
    file.pages.push(value);
  }
  return file;
}

export function lineCounts(file) {
  const { added, removed } = file?.pages[0] ?? {};
  return el(
    "span.counts",
    added > 0 && el("span.plus", `+${added}`),
    removed > 0 && el("span.minus", `−${removed}`),
  );
}

/** `extras` are those of `diffTables`. */
export function fileBody(file, isSplit, extras) {
  const { key, pages, error, isLoading } = file;
  const more = () => update({ pages: { ...state.pages, [key]: pages.length + 1 } });
  const end = error
    ? problem(error)
    : isLoading
      ? loading()
      : pages.at(-1).has_more && placeholder(pages.length, more);
  if (pages.length === 0) return end;
  const [{ old, new: fresh, notes, parts }] = pages;
  const remark = notes.join(", ") || (parts.length === 0 && "the content is the same");
  return [
    remark && el("p.remarks.dim", remark),
    images(
      file,
      Object.entries({ old, new: fresh }).filter(([, side]) => side),
    ),
    parts.length > 0 && diffTables(file, Boolean(isSplit && old && fresh), extras),
    end,
  ];
}

function images(file, sides) {
  const type = IMAGE_TYPES.get(file.change.name.split(".").at(-1).toLowerCase());
  if (!type || !sides.every(([, { size, kind }]) => size && size <= LARGEST_IMAGE && kind !== "symlink"))
    return null;
  const figures = sides.map(([side]) => {
    const title = side === "old" ? "Before" : "After";
    const { value, error } = ask(file.pathOf("content", { side }), {
      read: (response) => dataUrl(response, type),
    });
    const shown = value
      ? el("img", { src: value, alt: `${title}: an image that cannot be shown` })
      : error && problem(error);
    return el("figure", el("figcaption.dim", title), shown);
  });
  return el("div.images", figures);
}

/** A data: URL has no origin, so even an SVG opened in its own tab cannot reach the server. */
async function dataUrl(response, type) {
  const reader = new FileReader();
  reader.readAsDataURL(new Blob([await response.blob()], { type: `image/${type}` }));
  return new Promise((resolve) => (reader.onload = () => resolve(reader.result)));
}
