"""Brings a used workspace to a new base by writing only the differences.

With a `layer`, the workspace is the upper folder of an overlay on it.
"""

import os
from collections.abc import Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from snapstore import pause
from snapstore.compare.edits import Edit, edited_tree, is_folder
from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.compare.tree_diff import differences
from snapstore.folder import kernels, temporary_names
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.overlay import LayerTree
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import Scan
from snapstore.folder.scan.stat_cache import StatCache
from snapstore.folder.write.bulk_writer import BulkWriter, check_writable_name
from snapstore.folder.write.removal import remove_path
from snapstore.folder.write.upper_folder import UpperFolder
from snapstore.objects import paths, trees
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, MemoryTrees, ReadTree, TreeEntry
from snapstore.work import Work

_IGNORED_AT_THE_START = (SkipReason.IGNORED, SkipReason.RULE_LIFTED)
_STAGING = temporary_names.PREFIX + b"00000000-0000000000000000.new"
"""Always the same, so that each update clears what a killed one left."""
_READ_COST, _LEAST_SEEDED = 32 << 10, 8 << 20
"""In bytes."""


class Leftovers(NamedTuple):
    """What becomes of the paths that the last run's rules ignored."""

    rules: Rules | None
    """A leftover stays if these rules ignore it too. None means that the rules are unchanged."""
    unwanted: list[bytes]
    """These go in any case."""
    lent_again: set[bytes]
    """These are left as they are, for the caller to bring up to date."""


def reset_folder(
    objects: ObjectStore,
    workspace: bytes,
    layer: LayerTree | None,
    found: Scan,
    base: TreeEntry,
    leftovers: Leftovers,
    work: Work,
) -> tuple[int, list[bytes]]:
    """Returns how many files it wrote, and the ignored paths that it kept.

    `found` is a scan of the workspace under its last run's rules.
    """
    book = None if leftovers.rules is None else RuleBook(leftovers.rules)
    skipped = [item for item in found.skipped if not paths.is_within(item.path, leftovers.lent_again)]
    doomed = [item.path for item in skipped if not _stays(item, book)] + leftovers.unwanted
    memory = MemoryTrees(found.read_tree)
    present = edited_tree(memory.read, found.root, dict.fromkeys(doomed), memory.add_tree)
    with open_root(workspace) as root_fd:
        _reset_permissions(root_fd, skipped, usual_mode(workspace))
        upper = None if layer is None else UpperFolder(root_fd, layer)
        remove_path(root_fd, _STAGING)
        for path in doomed:
            _remove(root_fd, upper, path)
        _prune_emptied(root_fd, upper, doomed, memory, present)
    written_files = write_differences(objects, workspace, layer, memory.read, present, base, work)
    removed = set(doomed)
    ignored = (item.path for item in skipped if item.reason in _IGNORED_AT_THE_START)
    return written_files, [p for p in ignored if p not in removed]


def write_steps(
    objects: ObjectStore, workspace: bytes, layer: LayerTree | None, steps: list[Edit], work: Work
) -> int:
    """Carries out a plan that was just made against the workspace. Returns how many files it wrote.

    Each file arrives whole, by a rename. So after a crash, any other content there is a person's edit.
    """
    files = {step.path: step.new for step in steps if step.new is not None and step.new.kind in BLOB_KINDS}
    staged = {path: b"%d" % number for number, path in enumerate(files)}
    work.begin("writing")
    with open_root(workspace) as root_fd:
        upper = None if layer is None else UpperFolder(root_fd, layer)
        remove_path(root_fd, _STAGING)
        os.mkdir(_STAGING, dir_fd=root_fd)
        try:
            with closing(BulkWriter(objects, workspace, root_fd, work, None)) as writer:
                for path, new in files.items():
                    assert new.kind is not None
                    check_writable_name(path, paths.split(path)[1])
                    writer.add(
                        paths.join(_STAGING, staged[path]),
                        TreeEntry(staged[path], new.kind, new.id, new.size),
                    )
                writer.finish()
            for step in reversed(steps):
                if step.old:
                    _remove(root_fd, upper, step.path)
            for step in steps:
                if step.path in staged or is_folder(step.new):
                    _place(root_fd, upper, step.path, staged.get(step.path))
                    pause.point("update.placed")
        finally:
            remove_path(root_fd, _STAGING)
    return len(files)


def _place(root_fd: int, upper: UpperFolder | None, path: bytes, staged: bytes | None) -> None:
    """Moves a staged file to `path`, or makes a folder there."""
    if upper is not None and staged is None:
        upper.make_folders(path)
        return
    if upper is not None:
        upper.make_room(path)
    parent, name = paths.split(path)
    with kernels.folder_below(root_fd, parent) as folder:
        if staged is None:
            os.mkdir(name, dir_fd=folder)
        else:
            os.rename(paths.join(_STAGING, staged), name, src_dir_fd=root_fd, dst_dir_fd=folder)


def write_differences(
    objects: ObjectStore,
    workspace: bytes,
    layer: LayerTree | None,
    read_present: ReadTree,
    present: TreeEntry,
    wanted: TreeEntry,
    work: Work,
) -> int:
    replaced: set[bytes] = set()
    additions = []
    for path, _, new in differences(read_present, present, objects.read_tree, wanted):
        if replaced.isdisjoint(paths.parents(path)):
            replaced.add(path)
            additions += [] if new is None else [(path, new)]
    return _write(objects, workspace, layer, replaced, additions, work)


def copy_up(
    objects: ObjectStore, workspace: bytes, layer: LayerTree, wanted: list[bytes], work: Work
) -> None:
    """Gives the upper folder its own copy of those of the paths that only the layer has."""
    additions = []
    with open_root(workspace) as root_fd:
        upper = UpperFolder(root_fd, layer)
        for path in wanted:
            state = upper.state_below(path) if upper.mode_of(path) is None else None
            if is_folder(state):
                upper.make_folders(path)
            elif state is not None and state.kind is not None:
                additions.append((path, TreeEntry(paths.split(path)[1], state.kind, state.id, state.size)))
    _write(objects, workspace, layer, (), additions, work)


def _write(
    objects: ObjectStore,
    workspace: bytes,
    layer: LayerTree | None,
    removals: Iterable[bytes],
    additions: list[tuple[bytes, TreeEntry]],
    work: Work,
) -> int:
    cache = StatCache(objects.database, workspace)
    # Seeding the cache waits for the clock to move on, which takes longer than reading a few files again.
    is_worth_seeding = layer is None or sum(_READ_COST + entry.size for _, entry in additions) > _LEAST_SEEDED
    work.begin("writing")
    with (
        open_root(workspace) as root_fd,
        closing(BulkWriter(objects, workspace, root_fd, work, cache if is_worth_seeding else None)) as writer,
    ):
        upper = None if layer is None else UpperFolder(root_fd, layer)
        for path in removals:
            _remove(root_fd, upper, path)
        for path, entry in additions:
            if upper is not None and entry.kind is Kind.DIRECTORY:
                upper.make_folders(path)
                writer.add_below(path, entry)
                continue
            if upper is not None and entry.kind is not Kind.UNREADABLE:
                upper.make_room(path)
            writer.add(path, entry)
        writer.finish()
    cache.save_seeds()
    return writer.written_files


def _remove(root_fd: int, upper: UpperFolder | None, path: bytes) -> None:
    if upper is None:
        remove_path(root_fd, path)
    else:
        upper.remove(path)


def usual_mode(workspace: bytes) -> int:
    """The permission bits that folders were given there, as the folder around the workspace still shows."""
    return os.stat(os.path.dirname(workspace)).st_mode & 0o777


def _stays(item: SkippedOnDisk, book: RuleBook | None) -> bool:
    if item.reason is SkipReason.UNUSUAL_MODE:
        return True
    if item.reason not in _IGNORED_AT_THE_START:
        return False
    return book is None or book.ignoring_pattern(item.path, item.is_folder) is not None


def _reset_permissions(root_fd: int, skipped: list[SkippedOnDisk], folder_mode: int) -> None:
    os.fchmod(root_fd, folder_mode)
    for item in skipped:
        if item.reason is SkipReason.UNUSUAL_MODE:
            folder_path, name = paths.split(item.path)
            with kernels.folder_below(root_fd, folder_path) as folder:
                executable = item.is_folder or os.lstat(name, dir_fd=folder).st_mode & 0o100
                os.chmod(name, folder_mode if executable else folder_mode & 0o666, dir_fd=folder)


def _prune_emptied(
    root_fd: int, upper: UpperFolder | None, removed: list[bytes], memory: MemoryTrees, present: TreeEntry
) -> None:
    """Removes folders that held only leftovers. Left empty, they would look like the new run's work."""
    for path in sorted({folder for gone in removed for folder in paths.parents(gone)}, reverse=True):
        entry = trees.find(memory.read, present, path)
        if entry is None or entry.kind is not Kind.DIRECTORY:
            parent, name = paths.split(path)
            with suppress(OSError):
                if upper is None:
                    with kernels.folder_below(root_fd, parent) as folder:
                        os.rmdir(name, dir_fd=folder)
                elif entry is None and not upper.names_in(path):
                    upper.remove(path)
