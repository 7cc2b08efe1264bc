"""What a run has staged: the edits from its base to its result."""

import os
from collections.abc import Iterable

from snapstore.compare.edits import Edit, Remark, edits_from, screened, visible
from snapstore.compare.tree_diff import EVERYTHING, PathFilter, differences
from snapstore.history.runs import RunRecord
from snapstore.objects.trees import ReadTree, root_entry
from snapstore.results.snapshots import Skipped


def edits_between(
    read: ReadTree, old: bytes, new: bytes, only: PathFilter = EVERYTHING, *, allow_protected: bool = False
) -> tuple[list[Edit], list[Remark]]:
    """The edits that an apply takes, and those that it skips."""
    found = differences(read, root_entry(read, old), read, root_entry(read, new), only)
    return screened(edits_from(found), links=False, protected=allow_protected)


def count_pending(read: ReadTree, run: RunRecord) -> None:
    edits, skipped = edits_between(read, run.base, run.result or run.base)
    run.holds_protected = any(remark.reason == "protected" for remark in skipped)
    run.pending = len(visible(edits))


def skipped_paths(
    remarks: Iterable[Remark], omitted: Iterable[tuple[bytes, str, str]] = (), only: PathFilter = EVERYTHING
) -> tuple[Skipped, ...]:
    by_path = {path: Skipped(os.fsdecode(path), reason) for path, reason in remarks}
    for path, reason, detail in omitted:
        if only.selects(path):
            by_path[path] = Skipped(os.fsdecode(path), reason, detail)
    return tuple(by_path[path] for path in sorted(by_path))
