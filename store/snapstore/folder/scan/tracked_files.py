"""Finds the files that Git tracks among the paths that its rules ignore."""

import os
import time
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property

from snapstore.compare.skipped import RULE_REASONS, SkippedOnDisk
from snapstore.errors import InputError
from snapstore.folder.ignore import git_index, repositories
from snapstore.folder.ignore.rules import Rules
from snapstore.folder.kernels import stats
from snapstore.objects import paths

NOT_CONSULTED = b""
"""The stamp of a scan that leaves out every ignored path."""


class TrackedPaths:
    """What the index of one work tree lists, as paths below `root`. It is read at the first question."""

    def __init__(self, root: bytes, work_tree: bytes, *, look_above: bool = True) -> None:
        """`look_above` also finds a repository that begins above `root`."""
        top = os.path.join(root, work_tree) if work_tree else root
        self._top = (repositories.enclosing_work_tree(top) if look_above else None) or top
        self._root = root
        self._git_dir = repositories.git_dir_of(self._top)

    def stamp(self) -> bytes:
        """If two stamps are equal and not stats.UNTRUSTED, the index lists the same paths."""
        try:
            moment = time.time_ns()
            found = self._git_dir and os.stat(os.path.join(self._git_dir, b"index"))
        except FileNotFoundError:
            found = None
        except OSError:
            return stats.UNTRUSTED
        return stats.if_trusted(stats.pack(found), moment) if found else b"no index"

    @cached_property
    def _names(self) -> list[bytes] | InputError | OSError:
        try:
            return git_index.tracked_paths(self._git_dir) if self._git_dir else []
        except (InputError, OSError) as error:
            return error

    def at(self, path: bytes, is_folder: bool) -> list[bytes]:
        """That file, or the files below that folder. They need not exist."""
        if isinstance(names := self._names, Exception):
            raise names.with_traceback(None)
        name = os.path.join(self._root, path)[len(os.path.join(self._top, b"")) :]
        # `0` follows `/`, and a NUL precedes whatever could make a name longer.
        first, beyond = (name + b"/", name + b"0") if is_folder else (name, name + b"\0")
        within = names[bisect_left(names, first) : bisect_left(names, beyond)]
        return [path + each[len(name) :] for each in within if not each.endswith(b"/")]


def tracked_among(root: bytes, rules: Rules, skipped: Iterable[SkippedOnDisk]) -> list[bytes]:
    """The returned paths need not exist."""
    by_work_tree = {folder: TrackedPaths(root, folder) for folder in (b"", *rules.nested_work_trees())}
    found: set[bytes] = set()
    for item in skipped:
        if item.reason in RULE_REASONS:
            folder = next((above for above in paths.parents(item.path) if above in by_work_tree), b"")
            found.update(by_work_tree[folder].at(item.path, item.is_folder))
    return sorted(found)
