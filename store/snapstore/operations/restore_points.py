"""What restore, revert and rewind share: the log entry that takes them back, and care for ignored files."""

import os
from contextlib import suppress

from snapstore.compare.edits import Edit, is_folder
from snapstore.compare.skipped import SkipReason
from snapstore.compare.tree_diff import PathFilter
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.request import Scan
from snapstore.history import log
from snapstore.history.projects import ProjectRef
from snapstore.objects import paths
from snapstore.objects.transaction import Transaction


def log_restore_point(
    transaction: Transaction,
    project: ProjectRef,
    tree: bytes,
    notes: bytes,
    message: str,
    taken_back: list[int] | None = None,
) -> int:
    entry = log.append(transaction, project, "restore", tree, rules=notes, message=message)
    # Until something has been written, `undo --last` has nothing to reverse here.
    log.amend(transaction, project, entry.number, undone=True, taken_back=taken_back)
    return entry.number


def sparing_ignored(edits: list[Edit], rules: Rules, sub_path: bytes = b"") -> tuple[list[Edit], list[Edit]]:
    """Sets aside the deletions of paths that a tree lacks only because its `rules` ignored them."""
    book = RuleBook(rules)
    kept: list[Edit] = []
    spared: list[Edit] = []
    for edit in edits:
        is_spared = edit.new is None and book.ignoring_pattern(
            paths.join(sub_path, edit.path), is_folder(edit.old)
        )
        (spared if is_spared else kept).append(edit)
    return kept, spared


def ignored_left_behind(folder: bytes, found: Scan, spared: list[Edit], only: PathFilter) -> tuple[str, ...]:
    """The last changed come first, since those are the likeliest to matter. A folder ends in `/`."""
    left = {item.path: item.is_folder for item in found.skipped if item.reason is SkipReason.IGNORED}
    left |= {edit.path: is_folder(edit.old) for edit in spared}
    outermost = [p for p in sorted(left) if only.selects(p) and not left.keys() & set(paths.parents(p))]

    def changed_ns(path: bytes) -> int:
        with suppress(OSError):
            return os.lstat(os.path.join(folder, path)).st_ctime_ns
        return 0

    outermost.sort(key=changed_ns, reverse=True)
    return tuple(os.fsdecode(path) + ("/" if left[path] else "") for path in outermost)
