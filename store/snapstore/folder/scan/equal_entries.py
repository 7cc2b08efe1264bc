"""Finds what is equal in two folders by comparing bytes, so that their scans can leave it out.

It decides nothing. Whatever a scan might skip, report or refuse counts as unproven, and is left to it.
"""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

from snapstore.folder import kernels, temporary_names
from snapstore.folder.ignore.rules import RuleBook, RuleOptions, Rules
from snapstore.folder.kernels.pure import comparison
from snapstore.objects import paths
from snapstore.objects.database import inodes_in_use
from snapstore.work import Future, Work

_BATCH_FOLDERS = 32
_BATCH_NAMES = 256
_CALLS_FOR_EACH_JOB = 4
# A larger file is compared in parts, so that all cores share it and Ctrl-C need not wait for it.
_LARGEST_IN_BATCH = 4 << 20
_PIECES_IN_A_PART = 128


class EqualEntries:
    """`options` must turn the ignore files off, since those may differ between the two sides."""

    def __init__(self, old_root: int, new_root: int, options: RuleOptions, work: Work) -> None:
        assert options.no_ignore
        self._roots = old_root, new_root
        self._flags = RuleBook(Rules(options)) if options.exclude or options.withheld else None
        self._work = work
        self._avoided = b"".join(comparison.INODE.pack(*inode) for inode in inodes_in_use())
        self._unlisted = [b""]
        self._waiting: deque[tuple[Callable[[], Any], Callable[[Any], None]]] = deque()
        self._common: dict[bytes, bytes] = {}
        """For each folder, the NUL-ended names that both sides have."""
        self._unproven: defaultdict[bytes, set[bytes]] = defaultdict(set, {b"": set()})
        """For each folder that a scan must visit, its common names that are not known to be equal."""

    def compare(self) -> None:
        self._work.begin("reading")
        running: deque[tuple[Future[Any], Callable[[Any], None]]] = deque()
        try:
            while running or self._waiting or self._unlisted:
                if len(running) < _CALLS_FOR_EACH_JOB * self._work.jobs and (self._waiting or self._unlisted):
                    call, then = self._waiting.popleft() if self._waiting else self._next_listing()
                    running.append((self._work.submit(call), then))
                else:
                    result = self._work.wait_for(running[0][0])
                    running.popleft()[1](result)
        finally:
            for future, _ in running:
                future.abandon()

    def by_folder(self, wanted: Collection[bytes] = ()) -> dict[bytes, frozenset[bytes]]:
        """For `ScanRequest.left_out`. The `wanted` paths stay, with all that is below them."""
        kept = frozenset(wanted)
        for path in kept:
            self._doubt(*paths.split(path))
        return {
            folder: frozenset(self._common.get(folder, b"").split(b"\0")[:-1]) - unproven
            for folder, unproven in self._unproven.items()
            if not paths.is_within(folder, kept)
        }

    def _doubt(self, folder: bytes, *names: bytes) -> None:
        """A scan must then visit `folder`, and so every folder above it."""
        is_new = folder not in self._unproven
        self._unproven[folder].update(names)
        while is_new and folder:
            folder, name = paths.split(folder)
            is_new = folder not in self._unproven
            self._unproven[folder].add(name)

    def _next_listing(self) -> tuple[Callable[[], Any], Callable[[Any], None]]:
        folders = tuple(self._unlisted[-_BATCH_FOLDERS:])
        del self._unlisted[-_BATCH_FOLDERS:]
        return (
            lambda: [kernels.names_batch(root, folders) for root in self._roots],
            partial(self._absorb_listings, folders),
        )

    def _absorb_listings(self, folders: tuple[bytes, ...], sides: list[list[bytes | None]]) -> None:
        batch: list[tuple[bytes, list[bytes]]] = []
        size = 0
        for folder, old, new in zip(folders, *sides, strict=True):
            if old is None or new is None or paths.is_near_limits(folder + b"/"):
                self._doubt(folder)
                continue
            names = self._names_to_compare(folder, old, new)
            for start in range(0, len(names), _BATCH_NAMES):
                batch.append((folder, names[start : start + _BATCH_NAMES]))
                size += len(batch[-1][1])
                if size >= _BATCH_NAMES:
                    self._queue(batch)
                    batch, size = [], 0
        if batch:
            self._queue(batch)

    def _names_to_compare(self, folder: bytes, old: bytes, new: bytes) -> list[bytes]:
        names = old.split(b"\0")[:-1]
        self._common[folder] = old
        if old != new:
            names = sorted(set(names).intersection(new.split(b"\0")))
            self._common[folder] = _joined(names)
            self._doubt(folder)
        skippable = set(paths.git_names(names))
        if temporary_names.PREFIX in old:
            skippable.update(filter(temporary_names.is_temporary, names))
        if self._flags is not None:
            scope, prefix = self._flags.scope_of(folder), folder + b"/" if folder else b""
            skippable.update(
                name
                for name in scope.candidates(prefix, names)
                if scope.ignores(prefix + name, name, True) or scope.ignores(prefix + name, name, False)
            )
        if not skippable:
            return names
        self._doubt(folder, *skippable)
        return [name for name in names if name not in skippable]

    def _queue(self, batch: list[tuple[bytes, list[bytes]]]) -> None:
        folders, names = tuple(folder for folder, _ in batch), tuple(_joined(names) for _, names in batch)
        call = partial(kernels.compare_batch, *self._roots, folders, names, self._avoided, _LARGEST_IN_BATCH)
        self._waiting.append((call, partial(self._absorb_verdicts, batch)))

    def _absorb_verdicts(self, batch: list[tuple[bytes, list[bytes]]], verdicts: bytes) -> None:
        end = 0
        for folder, names in batch:
            start, end = end, end + len(names)
            if verdicts.count(comparison.EQUAL, start, end) == len(names):
                continue
            for name, verdict in zip(names, verdicts[start:end], strict=True):
                if verdict == comparison.FOLDERS:
                    self._unlisted.append(paths.join(folder, name))
                elif verdict == comparison.TOO_LARGE:
                    self._queue_parts(folder, name)
                elif verdict == comparison.UNPROVEN:
                    self._doubt(folder, name)
        self._work.advance(files=verdicts.count(comparison.EQUAL))

    def _queue_parts(self, folder: bytes, name: bytes) -> None:
        def is_equal(size: int, offsets: range) -> bool:
            with (
                suppress(OSError),
                kernels.folder_below(self._roots[0], folder) as old,
                kernels.folder_below(self._roots[1], folder) as new,
            ):
                has_differed = name in self._unproven.get(folder, ())
                return not has_differed and comparison.same_bytes(old, new, name, size, offsets)
            return False

        def absorb(offsets: range, was_equal: bool) -> None:
            if not was_equal:
                self._doubt(folder, name)
            self._work.advance(size=len(offsets) * offsets.step if was_equal else 0)

        try:
            with kernels.folder_below(self._roots[0], folder) as fd:
                size = os.lstat(name, dir_fd=fd).st_size
        except OSError:
            self._doubt(folder, name)
            return
        whole = comparison.piece_offsets(size)
        for start in range(0, len(whole), _PIECES_IN_A_PART):
            part = whole[start : start + _PIECES_IN_A_PART]
            self._waiting.append((partial(is_equal, size, part), partial(absorb, part)))


def _joined(names: list[bytes]) -> bytes:
    return b"\0".join([*names, b""]) if names else b""
