"""What a run has staged: the edits from its base to its result."""

from collections.abc import Iterable

from snapstore.compare.edits import Edit, edits_from, screened, visible
from snapstore.compare.skipped import SkippedPath
from snapstore.compare.tree_diff import EVERYTHING, PathFilter, differences
from snapstore.history.runs import RunRecord
from snapstore.objects.trees import ReadTree, root_entry
from snapstore.results.entries import Skipped, public_skipped


def edits_between(
    read: ReadTree, old: bytes, new: bytes, only: PathFilter = EVERYTHING, *, allow_protected: bool = False
) -> tuple[list[Edit], list[SkippedPath]]:
    """The edits that an apply takes, and those that it skips."""
    found = differences(read, root_entry(read, old), read, root_entry(read, new), only)
    return screened(edits_from(found), links=False, protected=allow_protected)


def count_pending(read: ReadTree, run: RunRecord) -> None:
    edits, skipped = edits_between(read, run.base, run.result or run.base)
    run.holds_protected = any(remark.reason == "protected" for remark in skipped)
    run.pending = len(visible(edits))


def skipped_paths(
    by_apply: Iterable[SkippedPath], by_scan: Iterable[SkippedPath] = (), only: PathFilter = EVERYTHING
) -> tuple[Skipped, ...]:
    return public_skipped([*by_apply, *(item for item in by_scan if only.selects(item.path))])
