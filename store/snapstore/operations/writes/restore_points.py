"""What restore, revert and rewind share: the log entry that takes them back, and care for ignored files."""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from snapstore.compare.edits import Edit, is_folder
from snapstore.compare.plan import PathConflict, Plan
from snapstore.compare.skipped import SkipReason
from snapstore.compare.tree_diff import PathFilter
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.request import Scan
from snapstore.history import log
from snapstore.history.evidence import Turn
from snapstore.history.refs import Named
from snapstore.history.writes import Write
from snapstore.objects import paths
from snapstore.operations.writes.folder_transaction import FolderTransaction


def carry_out(
    write: FolderTransaction,
    plan: Plan,
    present: Named,
    message: str,
    taken_back: Iterable[int] = (),
    turns: Iterable[Turn] = (),
) -> tuple[int, PathConflict | None]:
    """Logs the folder as it is, and then writes the plan. Also returns the number of that entry."""
    project, kind = write.project, write.options.kind
    elsewhere = None if write.folder == project.folder else write.folder
    fields: dict[str, Any] = {"rules": present.rules, "message": message, "restored_folder": elsewhere}
    with write.session.objects.database.writing() as transaction:
        entry = log.append(transaction, project, "restore", present.tree, write=kind, **fields).number
    record = Write(
        kind, write.folder, plan.steps, entry=entry, taken_back=list(taken_back), turns=list(turns)
    )
    return entry, write.carry_out(record)


def sparing_ignored(edits: list[Edit], rules: Rules, sub_path: bytes = b"") -> tuple[list[Edit], list[Edit]]:
    """Sets aside the deletions of paths that a tree lacks only because its `rules` ignored them."""
    book = RuleBook(rules)
    kept: list[Edit] = []
    spared: list[Edit] = []
    for edit in edits:
        path = paths.join(sub_path, edit.path)
        is_spared = edit.new is None and book.ignoring_pattern(path, is_folder(edit.old))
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
