"""Finds what a run did in ignored paths, which no result holds.

Most of it is build output. But a run that moves a file into an ignored folder seems to have deleted
it, and applying that would lose the file. Such a path gets a `detail`, which makes the result incomplete.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.renames import with_renames
from snapstore.compare.skipped import IGNORED_REASONS, SkippedPath, SkipReason
from snapstore.compare.tree_diff import differences
from snapstore.folder.ignore.rules import RuleBook, RuleOptions, Rules
from snapstore.folder.scan.ignored_files import IgnoredFiles
from snapstore.folder.scan.scanner import Scan
from snapstore.history import runs
from snapstore.history.runs import RunRecord
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry
from snapstore.workspace.protocol import Workspace

_MOST_LISTED = 1000
_MOST_FILES_SEARCHED = 100_000
_MOST_FILES_COMPARED = 200
_LARGEST_COMPARED_BYTES = 1 << 20
# Tools fill these with thousands of files under common names, and nobody moves a source file there.
_TOOL_FOLDERS = frozenset(
    b".git .gradle .mypy_cache .nox .pytest_cache .ruff_cache .tox .venv __pycache__"
    b" node_modules site-packages".split()
)


def ignored_paths(
    objects: ObjectStore,
    run: RunRecord,
    workspace: Workspace | None,
    found: Scan,
    excluded: tuple[bytes, ...],
) -> list[SkippedPath]:
    """The ignored paths that the run made or that may hold its work.

    `workspace` is None for a result from elsewhere. `excluded` are patterns that the user gave at a copy-out.
    """
    sandbox = runs.require_sandbox(run)
    base = run.base if workspace is None else run.workspace_base
    leftovers = {} if workspace is None else sandbox.leftovers
    inherited = {*leftovers, *sandbox.extras}

    def is_untouched(path: bytes) -> bool:
        if workspace is not None and path in leftovers:
            return workspace.change_time(path) == leftovers[path]
        return paths.is_within(path, inherited)

    ignored = [item for item in found.skipped if item.reason in IGNORED_REASONS]
    given_up = RuleBook(Rules(RuleOptions(exclude=excluded)))
    tops = {
        item.path: run.created_ns if paths.is_within(item.path, inherited) else 0
        for item in ignored
        if not (excluded and given_up.ignoring_pattern(item.path, item.is_folder))
    }
    details: dict[bytes, str] = {}
    # Once a deletion is applied the base no longer shows it, but the file is still only in the sandbox.
    if tops and (deleted := _deleted_files(found, {run.start, base})):
        for path, origin in _lookalikes(objects, found.ignored_files, tops, deleted):
            top = next((each for each in (path, *paths.parents(path)) if each in tops), path)
            details.setdefault(top, f"{_shown(path)} may be {_shown(origin)}, which the run deleted")
    listed = [
        SkippedPath(item.path, item.reason, details.get(item.path, ""))
        for item in ignored
        if item.path in details or item.reason is SkipReason.NEWLY_IGNORED or not is_untouched(item.path)
    ]
    plain = sorted((i for i in listed if i.reason is SkipReason.IGNORED and not i.detail), key=_depth)
    unlisted = set(plain[_MOST_LISTED:])
    return [item for item in listed if item not in unlisted]


def _depth(item: SkippedPath) -> int:
    return item.path.count(b"/")


def _shown(path: bytes) -> str:
    return path.decode(errors="replace")


def _deleted_files(found: Scan, bases: set[bytes]) -> dict[bytes, TreeEntry]:
    """Those that no added file accounts for, by having the same content or name."""
    unexplained = {}
    read = found.read_tree
    for base in bases:
        changes = [
            item
            for item in differences(read, trees.root_entry(read, base), read, found.root)
            if item.entry.kind in REGULAR_KINDS and (item.old is None or item.new is None)
        ]
        added_ids = {item.new.id for item in changes if item.new}
        added_names = Counter(item.new.name for item in changes if item.new)
        deleted = [(item.path, item.old) for item in changes if item.old]
        added_names -= Counter(entry.name for _, entry in deleted if entry.id in added_ids)
        for path, entry in deleted:
            if entry.id not in added_ids:
                added_names[entry.name] -= 1
                if added_names[entry.name] < 0:
                    unexplained[path] = entry
    return unexplained


def _lookalikes(
    objects: ObjectStore, files: IgnoredFiles, tops: dict[bytes, int], deleted: dict[bytes, TreeEntry]
) -> Iterator[tuple[bytes, bytes]]:
    """Each ignored file that has the name of a deleted one, or much of its content, with that one's path."""
    by_name = {entry.name: path for path, entry in deleted.items()}
    by_size = {entry.size: path for path, entry in deleted.items() if entry.size}
    sizes = sorted(by_size)
    candidates = []
    for path, size in islice(files.below(tops, lambda name: name not in _TOOL_FOLDERS), _MOST_FILES_SEARCHED):
        if origin := by_name.get(paths.split(path)[1]):
            yield path, origin
        elif size and size > _LARGEST_COMPARED_BYTES:
            if size in by_size:
                yield path, by_size[size]
        elif size and sizes and (distance := _size_ratio(size, sizes)) <= 3:
            candidates.append((distance, path))
    wanted = [path for _, path in sorted(candidates)[:_MOST_FILES_COMPARED]]
    if not wanted:
        return
    blobs = BlobReader(objects)
    old_sides = (
        Side(path, entry, lambda _, entry: blobs.stream(entry.id)) for path, entry in deleted.items()
    )
    pairs = [FilePair(side, None) for side in old_sides]
    pairs += [FilePair(None, _side_in_memory(path, content)) for path, content in files.read(wanted)]
    yield from ((pair.new.path, pair.old.path) for pair in with_renames(pairs) if pair.old and pair.new)


def _size_ratio(size: int, sizes: list[int]) -> float:
    """To the nearest of the sorted `sizes`; 1 or more."""
    position = bisect_left(sizes, size)
    return min(max(size / other, other / size) for other in sizes[max(position - 1, 0) : position + 1])


def _side_in_memory(path: bytes, content: bytes) -> Side:
    entry = TreeEntry(paths.split(path)[1], Kind.FILE, blob_id(content), len(content))
    return Side(path, entry, lambda *_: iter([content]))
