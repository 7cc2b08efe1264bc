"""Streams a stored tree as a tar file or a bundle."""

import os
from collections.abc import Iterator
from functools import cached_property
from threading import Event

from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_diff import Difference, differences
from snapstore.errors import os_errors
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.objects import trees
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.results.entries import Skipped, public_skipped
from snapstore.session import Session
from snapstore.transfer import bundles
from snapstore.transfer.tar import tar_writer
from snapstore.work import ProgressCallback, Work


class Export:
    """A tar file or a bundle. Iterate over it for the bytes; no lock is held between two pieces."""

    def __init__(
        self,
        session: Session,
        root: TreeEntry,
        private: PrivatePaths,
        since: TreeEntry | None,
        skipped: tuple[SkippedPath, ...],
        is_bundle: bool,
        progress: ProgressCallback | None,
        cancel: Event | None,
    ) -> None:
        self._session = session
        self._root = root
        self._private = private
        self._since = since
        self._skipped = skipped
        self._is_bundle = is_bundle
        self._progress = progress
        self._cancel = cancel

    @property
    def id(self) -> str:
        return self._root.id.hex()

    def __iter__(self) -> Iterator[bytes]:
        entries = ((item.path, item.new) for item in self._differences() if item.new is not None)
        with os_errors(), Work(self._session.jobs, self._progress, self._cancel) as work:
            work.begin("exporting", None if self._since else self._root.files_below)
            if self._is_bundle:
                yield from bundles.write(self._session.objects, self._root, self._since, work)
            else:
                members = tar_writer.stored_members(self._session.objects, entries, work, self._private)
                yield from filter(None, members)
                yield tar_writer.END

    @cached_property
    def deleted(self) -> tuple[str, ...]:
        """With `since`: what must be removed before the tar is unpacked, each folder after its contents."""
        gone = (item.path for item in self._differences() if item.new is None and not item.is_unreadable)
        return (
            tuple(map(os.fsdecode, sorted(gone, reverse=True))) if self._since and not self._is_bundle else ()
        )

    @cached_property
    def skipped(self) -> tuple[Skipped, ...]:
        """What could not be read when the tree was recorded, and so is missing."""
        unreadable = (
            item.path for item in self._differences() if item.new and item.new.kind is Kind.UNREADABLE
        )
        return public_skipped(
            self._skipped or (SkippedPath(path, SkipReason.UNREADABLE) for path in unreadable)
        )

    def _differences(self) -> Iterator[Difference]:
        read = self._session.objects.read_tree
        if self._since is None:
            yield from (Difference(path, None, entry) for path, entry in trees.walk(read, self._root))
            return
        for item in differences(read, self._since, read, self._root):
            yield item
            # A comparison does not enter a folder that could not be read on the other side.
            if item.is_unreadable and item.new is not None:
                yield from (Difference(path, None, e) for path, e in trees.walk(read, item.new, item.path))
