// The view of one log entry: what it changed, and the way to revert that.

import { link } from "./address.js";
import { ask } from "./answers.js";
import { reviewPath } from "./api.js";
import { oldComments } from "./comments.js";
import { el } from "./dom.js";
import { layoutButton } from "./file_card.js";
import { fileList } from "./file_list.js";
import { fileTree } from "./file_tree.js";
import { entryHeading } from "./headings.js";
import { Notes } from "./notes.js";
import { measureBar } from "./position.js";
import { revert } from "./reversal.js";
import { askForListing } from "./staging.js";
import { state } from "./state.js";
import { button, empty, loading, problem } from "./widgets.js";

export function checkpoint(number, folder) {
  const { value: entry, error } = ask(reviewPath("entry", { entry: number }), { isLive: true });
  if (error?.kind === "unknown_ref")
    return {
      content: empty(`There is no entry @${number}`, el("a", { href: link() }, "Show the latest work")),
    };
  if (!entry) return { content: error ? problem(error) : loading() };
  const subject = { entry: entry.entry };
  const { value: listing, error: unlisted } = askForListing(subject);
  const view = { subject, listing, notes: new Notes(folder, subject, entry.time) };
  const isDisabled = !listing?.changes.length || Boolean(state.busy);
  const revertButton = button("Revert…", () => revert(entry.entry), { id: "revert", isDisabled });
  const content = [
    entryHeading(entry),
    el(
      "div.sticky",
      { onMount: measureBar },
      el("div.bar", { tabIndex: -1 }, layoutButton(), el("span.spacer"), revertButton),
    ),
    oldComments(view.notes),
    listing ? fileList(view) : unlisted ? problem(unlisted) : loading(),
    listing?.changes.length === 0 && empty("No changes", "Nothing differs from the entry before it."),
  ];
  return { content, files: listing && fileTree(view) };
}
