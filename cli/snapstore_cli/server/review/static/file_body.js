// What a changed file looks like: its lines, its images, or a sentence that says why there are none.

import { fileQuery, getBlob } from "./api.js";
import { diffTable } from "./diff_table.js";
import { el, fill, problem } from "./dom.js";

const IMAGE_TYPES = new Map([
  ...["png", "jpeg", "gif", "webp", "avif", "bmp"].map((type) => [type, type]),
  ...Object.entries({ jpg: "jpeg", ico: "x-icon", svg: "svg+xml" }),
]);
const LARGEST_IMAGE = 16 << 20;

export function fileBody(subject, change, file, isSplit, extras) {
  const type = IMAGE_TYPES.get(change.name.split(".").at(-1).toLowerCase());
  const sides = [
    ["Before", file.old, true],
    ["After", file.new, false],
  ].filter(([, side]) => side);
  const isImage =
    type && sides.every(([, side]) => side.size && side.size <= LARGEST_IMAGE && side.kind !== "symlink");
  const images =
    isImage &&
    sides.map(([title, , isOld]) => image({ ...fileQuery(subject, change), is_old: isOld }, type, title));
  const notes = [...file.notes];
  if (file.is_too_long) notes.push("too many changed lines to show; `snap diff --patch` has them");
  if (!notes.length && !file.hunks.length) notes.push("the content is the same");
  return [
    notes.length > 0 && el("p.remarks.dim", notes.join(", ")),
    images && el("div.images", images),
    file.hunks.length > 0 && diffTable(subject, change, file, isSplit && sides.length === 2, extras),
  ];
}

/** Uses a data: URL, which has no origin, so even an SVG opened in its own tab cannot reach the server. */
function image(query, type, title) {
  const figure = el("figure", el("figcaption.dim", title));
  const reader = new FileReader();
  reader.onload = () =>
    figure.append(el("img", { src: reader.result, alt: `${title}: an image that cannot be shown` }));
  getBlob("content", query).then(
    (blob) => reader.readAsDataURL(new Blob([blob], { type: `image/${type}` })),
    (error) => fill(figure, problem(error)),
  );
  return figure;
}

export function lineCounts({ added, removed }) {
  return [added > 0 && el("span.plus", `+${added}`), removed > 0 && el("span.minus", `−${removed}`)];
}

const WORDS = { added: "new", modified: "edited", deleted: "deleted", renamed: "moved" };

export const statusBadge = ({ status }) => el(`span.badge.${status}`, WORDS[status]);
