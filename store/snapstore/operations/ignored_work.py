"""Finds what a run did in ignored paths, which no result holds.

Most of it is build output. But a run that moves a file into an ignored folder seems to have deleted
it, and applying that would lose the file. Such a path gets a `detail`, which makes the result incomplete.
"""

from itertools import islice
from typing import NamedTuple

from snapstore.compare.edits import Edit, without
from snapstore.compare.skipped import IGNORED_REASONS, SkippedPath, SkipReason
from snapstore.compare.tree_diff import PathFilter
from snapstore.folder.ignore.rules import RuleBook, RuleOptions, Rules
from snapstore.folder.scan.request import Scan
from snapstore.history import runs
from snapstore.history.family import Result
from snapstore.history.run_history import RunHistory
from snapstore.objects import paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.workspace.protocol import Workspace

_MOST_LISTED = 1000


class IgnoredWork(NamedTuple):
    skipped: list[SkippedPath]
    moved_away: dict[bytes, bytes]
    """For each deleted file that may have been moved into an ignored path, the ignored file."""


def search(
    objects: ObjectStore,
    ingest: Ingest,
    run: RunHistory,
    base: bytes,
    workspace: Workspace | None,
    found: Scan,
    excluded: tuple[bytes, ...],
) -> IgnoredWork:
    """`workspace` is None for a foreign result. What the user's `excluded` patterns match is build output."""
    sandbox = runs.require_sandbox(run.record)
    leftovers = {} if workspace is None else sandbox.leftovers
    inherited = {*leftovers, *sandbox.extras}

    def is_untouched(path: bytes) -> bool:
        if workspace is not None and path in leftovers:
            return workspace.change_time(path) == leftovers[path]
        return paths.is_within(path, inherited)

    ignored = [item for item in found.skipped if item.reason in IGNORED_REASONS]
    given_up = RuleBook(Rules(RuleOptions(exclude=excluded)))
    changed_since = {
        item.path: run.record.created_ns if paths.is_within(item.path, inherited) else 0
        for item in ignored
        if not (excluded and given_up.ignoring_pattern(item.path, item.is_folder))
    }
    moved_away: dict[bytes, bytes] = {}
    if changed_since:
        from snapstore.operations.moved_files import MoveFinder

        previous = run.latest if run.latest.origin == "elsewhere" else run.start
        previous = previous if workspace is None else run.in_workspace
        finder = MoveFinder(objects, ingest, found, {run.start.tree, base, previous.tree})
        moved_away = dict(islice(finder.moves(changed_since, previous.moved_away), _MOST_LISTED))
    details: dict[bytes, str] = {}
    for origin, path in moved_away.items():
        top = next(each for each in (path, *paths.parents(path)) if each in changed_since)
        details.setdefault(top, f"{_shown(path)} may be {_shown(origin)}, which the run deleted")
    listed = [
        SkippedPath(item.path, item.reason, details.get(item.path, ""))
        for item in ignored
        if item.path in details or item.reason is SkipReason.NEWLY_IGNORED or not is_untouched(item.path)
    ]
    plain = [item for item in listed if item.reason is SkipReason.IGNORED and not item.detail]
    unlisted = set(sorted(plain, key=lambda item: item.path.count(b"/"))[_MOST_LISTED:])
    return IgnoredWork([item for item in listed if item not in unlisted], moved_away)


def without_doubtful_deletions(
    edits: list[Edit], result: Result, only: PathFilter
) -> tuple[list[Edit], list[SkippedPath]]:
    """Sets aside the deletion of a file that may only have been moved, unless the user names that file."""
    doubtful = {
        e.path for e in edits if e.new is None and e.path in result.moved_away and e.path not in only.paths
    }
    if not doubtful:
        return edits, []
    skipped = [
        SkippedPath(
            path,
            SkipReason.IGNORED,
            f"it may be {_shown(result.moved_away[path])} now; name it after `--` to delete it",
        )
        for path in doubtful
    ]
    return without(edits, doubtful), skipped


def _shown(path: bytes) -> str:
    return path.decode(errors="replace")
