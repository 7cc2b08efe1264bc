"""Sorts one folder's names into files to record, subfolders to enter, and what is left out."""

import stat
from collections.abc import Callable, Collection
from functools import reduce
from itertools import compress, filterfalse
from operator import and_
from typing import NamedTuple

from snapstore.compare.skipped import RULE_REASONS, SkipReason
from snapstore.folder import kernels, permissions
from snapstore.folder.ignore.selection import Scopes
from snapstore.folder.kernels import stats
from snapstore.folder.scan.cache_records import FolderRecord, SkippedName
from snapstore.folder.scan.files import FolderFiles
from snapstore.folder.scan.folder_state import FolderState
from snapstore.folder.scan.listing import Listing
from snapstore.folder.scan.request import ScanRequest
from snapstore.objects import paths
from snapstore.objects.database import inodes_in_use
from snapstore.objects.trees import Kind, TreeEntry


class Unvisited(NamedTuple):
    """A folder that the walk has yet to enter."""

    parent: FolderState | None
    path: bytes
    selection: Scopes
    tracked: TreeEntry | None
    ignored: bool


class EntrySorter:
    def __init__(self, request: ScanRequest) -> None:
        self._request = request
        self.never_open = inodes_in_use()

    def sort(
        self,
        state: FolderState,
        listing: Listing,
        selection: Scopes,
        same_rules: FolderRecord | None,
        answers: dict[tuple[bytes, bool], bool | None],
        is_in_index: Callable[[bytes, bytes, bool], bool],
    ) -> list[Unvisited]:
        """Puts each name among the state's files or what it leaves out, or returns it as a subfolder.

        `answers` has what the cache knows of `SkippedName.in_index`. For other names, `is_in_index` is asked,
        with the work tree, the path and whether that is a folder.
        """
        decided = _earlier_decisions(same_rules)
        prefix = state.path + b"/" if state.path else b""
        entries, near_limits = listing.entries, paths.is_near_limits(prefix)
        if same_rules is None:
            suspects = selection.candidates(prefix, entries)
            passed: Collection[bytes] = ()
        else:
            passed = set(same_rules.file_names()).difference(name for name, _ in decided)
            suspects = entries.keys() - passed
        all_packed = b"".join(entries.values())
        modes = kernels.stat_columns(all_packed)[0]
        # Most names are ordinary files, which go through no loop here.
        if near_limits or any(stats.may_have_inode(all_packed, inode) for _, inode in self.never_open):
            notable = set(entries)
        else:
            odd_modes = set(filterfalse(self._is_ordinary, set(modes)))
            notable = suspects.union(compress(entries, map(odd_modes.__contains__, modes)))
            notable.update(paths.git_names(entries))
        files, subfolders = dict(entries), []
        for name in sorted(notable):
            mode, size, inode, _, _ = stats.STAT.unpack(entries[name])
            kind = stats.kind_of(mode)
            is_folder = kind is Kind.DIRECTORY
            path = prefix + name
            if paths.is_git_name(name):
                state.skip(name, is_folder, SkipReason.GIT)
                del files[name]
                continue
            if (name, is_folder) in decided:
                reason = decided[name, is_folder]
            elif name in suspects or (is_folder and name in passed):
                reason = selection.reason_to_skip(path, name, is_folder)
            else:
                reason = None
            if reason is not None:
                if (name, is_folder) in answers:
                    in_index = answers[name, is_folder]
                elif in_index := is_in_index(selection.work_tree, path, is_folder):
                    in_index = selection.only_git_ignores(path, name, is_folder) or None
                wanted = name in state.tracked and not in_index
                wanted = wanted or (is_folder and selection.leads_to_included(path, name))
                state.skipped.append(SkippedName(name, is_folder, reason, wanted, in_index=in_index))
                if not (wanted or in_index):
                    del files[name]
                    continue
            if near_limits:
                paths.check_path_limits(path)
            if _is_unusual(mode, self._request.usual_mode):
                state.skip(name, is_folder, SkipReason.UNUSUAL_MODE)
            if mode == 0:
                state.skip_failed(name, False, error_number=size)
            elif (listing.device, inode) in self.never_open:
                state.skip(name, is_folder, SkipReason.STORE)
            elif kind is None:
                state.skip(name, False, SkipReason.SPECIAL)
            elif is_folder:
                tracked = state.tracked.get(name)
                # No rule can apply in a folder of the layer that is tracked as it is.
                if tracked is not None and state.inherited.get(name) == tracked:
                    state.untouched.append(tracked)
                else:
                    subfolders.append(Unvisited(state, path, selection, tracked, ignored=reason is not None))
            else:
                continue
            del files[name]
        state.files = FolderFiles(state.path, files)
        folder_mode = stats.STAT.unpack(listing.own_stat)[0]
        if permissions.is_private(reduce(and_, modes, folder_mode)):
            mode_of = dict(zip(entries, modes, strict=True))
            names = [name for name in files if not stat.S_ISLNK(mode_of[name])]
            names += [entry.name for entry in state.untouched]
            names += [paths.split(folder.path)[1] for folder in subfolders]
            recorded = {name: mode_of[name] for name in names}
            state.private = permissions.notes_for_folder(state.path, folder_mode, recorded)
        return subfolders

    def _is_ordinary(self, mode: int) -> bool:
        return stat.S_ISREG(mode) and not _is_unusual(mode, self._request.usual_mode)


def _earlier_decisions(record: FolderRecord | None) -> dict[tuple[bytes, bool], SkipReason | None]:
    """What the same rules said last time of each subfolder, and of each name that they left out."""
    if record is None:
        return {}
    skipped = (item for item in record.details.skipped if item.reason in RULE_REASONS)
    return {
        **{(item.name, True): None for item in record.details.subfolders},
        **{(item.name, item.is_folder): item.reason for item in skipped},
    }


def _is_unusual(mode: int, folder_mode: int | None) -> bool:
    if folder_mode is None or (kind := stats.kind_of(mode)) in (None, Kind.SYMLINK):
        return False
    return mode & 0o777 != (folder_mode & 0o666 if kind is Kind.FILE else folder_mode)
