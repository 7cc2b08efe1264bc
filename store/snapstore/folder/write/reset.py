"""Brings a used workspace to a new base by writing only the differences."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from snapstore import pause
from snapstore.compare.edits import Edit, edited_tree, is_folder
from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.compare.tree_diff import differences
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder import kernels, leftovers, temporary_names
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.kernels import stats
from snapstore.folder.leftovers import Leftover
from snapstore.folder.scan.request import Scan
from snapstore.folder.scan.stat_cache import StatCache
from snapstore.folder.write.bulk_writer import BulkWriter, check_writable_name
from snapstore.folder.write.checkout import set_permissions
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


class WorkspaceWriter(NamedTuple):
    """Its methods return how many files they wrote."""

    objects: ObjectStore
    root: bytes
    root_fd: int
    upper: UpperFolder | None
    """Given if the workspace is an overlay."""
    work: Work

    def reset(
        self, found: Scan, base: TreeEntry, rules: Rules | None, unwanted: list[bytes], lent_again: set[bytes]
    ) -> tuple[int, list[bytes]]:
        """`found` is a scan under the last run's rules. Also returns the ignored paths that it kept.

        Such a path stays if a tool made it, and `rules` ignore it too or are None since they are unchanged.
        The `unwanted` go in any case. Those that are `lent_again` are left for the caller to update.
        """
        book = None if rules is None else RuleBook(rules)
        skipped = [item for item in found.skipped if not paths.is_within(item.path, lent_again)]
        ignored = [item.path for item in skipped if _is_still_ignored(item, book)]
        kept = leftovers.worth_keeping(
            self._described(ignored), TreeTarget(self.objects.read_tree, base), self._names_in
        )
        spare = (item for item in skipped if item.path not in kept)
        doomed = dict.fromkeys([i.path for i in spare if i.reason is not SkipReason.UNUSUAL_MODE] + unwanted)
        memory = MemoryTrees(found.read_tree)
        present = edited_tree(memory.read, found.root, doomed, memory.add_tree)
        _reset_permissions(self.root_fd, skipped, usual_mode(self.root))
        remove_path(self.root_fd, _STAGING)
        self._remove(doomed)
        self._prune_emptied(doomed, memory.read, present)
        return self.write_differences(memory.read, present, base), [p for p in ignored if p not in doomed]

    def write_steps(self, steps: list[Edit]) -> int:
        """Carries out a plan that was just made against the workspace.

        Each file arrives whole, by a rename. So after a crash, any other content there is a person's edit.
        """
        files = {step.path: step.new for step in steps if step.new and step.new.kind in BLOB_KINDS}
        staged = {path: b"%d" % number for number, path in enumerate(files)}
        self.work.begin("writing")
        remove_path(self.root_fd, _STAGING)
        os.mkdir(_STAGING, dir_fd=self.root_fd)
        try:
            with BulkWriter(self.objects, self.root, self.root_fd, self.work) as writer:
                for path, new in files.items():
                    assert new.kind is not None
                    check_writable_name(path, paths.split(path)[1])
                    entry = TreeEntry(staged[path], new.kind, new.id, new.size)
                    writer.add(paths.join(_STAGING, entry.name), entry)
            self._remove(step.path for step in reversed(steps) if step.old)
            for step in steps:
                if step.path in staged or is_folder(step.new):
                    self._place(step.path, staged.get(step.path))
                    pause.point("update.placed")
        finally:
            remove_path(self.root_fd, _STAGING)
        return len(files)

    def write_differences(self, read_present: ReadTree, present: TreeEntry, wanted: TreeEntry) -> int:
        replaced: set[bytes] = set()
        additions = []
        for path, _, new in differences(read_present, present, self.objects.read_tree, wanted):
            if replaced.isdisjoint(paths.parents(path)):
                replaced.add(path)
                additions += [] if new is None else [(path, new)]
        return self._write(replaced, additions)

    def keep_private(self, private: list[tuple[bytes, int]]) -> None:
        """An overlay first gets its own copy of those of the paths that only the layer has."""
        if private and (upper := self.upper):
            additions = []
            for path, _ in private:
                state = upper.state_below(path) if upper.mode_of(path) is None else None
                if is_folder(state):
                    upper.make_folders(path)
                elif state is not None and state.kind is not None:
                    additions.append(
                        (path, TreeEntry(paths.split(path)[1], state.kind, state.id, state.size))
                    )
            self._write((), additions)
        set_permissions(self.root_fd, private)

    def _described(self, ignored: list[bytes]) -> list[Leftover]:
        by_folder, found = defaultdict(list), []
        for folder, name in map(paths.split, ignored):
            by_folder[folder].append(name)
        for folder, names in by_folder.items():
            with kernels.folder_below(self.root_fd, folder) as fd:
                seen = stats.STAT.iter_unpack(kernels.stat_batch(fd, tuple(names)))
            for name, (mode, size, *_) in zip(names, seen, strict=True):
                found.append(Leftover(paths.join(folder, name), stats.kind_of(mode), size))
        return found

    def _names_in(self, path: bytes) -> list[bytes]:
        with suppress(PermissionError), kernels.folder_below(self.root_fd, path) as folder:
            return kernels.names_in(folder)
        return []

    def _write(self, removals: Iterable[bytes], additions: list[tuple[bytes, TreeEntry]]) -> int:
        cache, upper = StatCache(self.objects.database, self.root), self.upper
        # Seeding waits for the clock to move on, which takes longer than reading a few files again.
        is_seeded = upper is None or sum(_READ_COST + entry.size for _, entry in additions) > _LEAST_SEEDED
        self.work.begin("writing")
        self._remove(removals)
        seed = cache.seed if is_seeded else None
        with BulkWriter(self.objects, self.root, self.root_fd, self.work, seed) as writer:
            for path, entry in additions:
                if upper is not None and entry.kind is Kind.DIRECTORY:
                    upper.make_folders(path)
                    writer.add_below(path, entry)
                    continue
                if upper is not None and entry.kind is not Kind.UNREADABLE:
                    upper.make_room(path)
                writer.add(path, entry)
        if is_seeded:
            writer.wait_for_clock()
            cache.save_seeds()
        return writer.written_files

    def _place(self, path: bytes, staged: bytes | None) -> None:
        """Moves a staged file to `path`, or makes a folder there."""
        if self.upper is not None and staged is None:
            self.upper.make_folders(path)
            return
        if self.upper is not None:
            self.upper.make_room(path)
        parent, name = paths.split(path)
        with kernels.folder_below(self.root_fd, parent) as folder:
            if staged is None:
                os.mkdir(name, dir_fd=folder)
            else:
                os.rename(paths.join(_STAGING, staged), name, src_dir_fd=self.root_fd, dst_dir_fd=folder)

    def _remove(self, these: Iterable[bytes]) -> None:
        for path in these:
            if self.upper is None:
                remove_path(self.root_fd, path)
            else:
                self.upper.remove(path)

    def _prune_emptied(self, removed: Iterable[bytes], read: ReadTree, present: TreeEntry) -> None:
        """Removes folders that held only leftovers. Left empty, they would look like the new run's work."""
        for path in sorted({folder for gone in removed for folder in paths.parents(gone)}, reverse=True):
            entry, (parent, name) = trees.find(read, present, path), paths.split(path)
            with suppress(OSError):
                if self.upper is None and (entry is None or entry.kind is not Kind.DIRECTORY):
                    with kernels.folder_below(self.root_fd, parent) as folder:
                        os.rmdir(name, dir_fd=folder)
                elif self.upper is not None and entry is None and not self.upper.names_in(path):
                    self.upper.remove(path)


def usual_mode(workspace: bytes) -> int:
    """The permission bits that folders were given there, as the folder around the workspace still shows."""
    return os.stat(os.path.dirname(workspace)).st_mode & 0o777


def _is_still_ignored(item: SkippedOnDisk, book: RuleBook | None) -> bool:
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
