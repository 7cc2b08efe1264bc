"""Streams a stored tree as a tar file or a bundle."""

import os
from collections.abc import Iterator
from functools import cached_property, partial

from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_diff import Difference, differences
from snapstore.errors import os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.objects import trees
from snapstore.objects.trees import Kind
from snapstore.operations.snapshots import private_bits, sources
from snapstore.results.entries import Skipped, public_skipped
from snapstore.session import Session, StrPath
from snapstore.transfer import bundles
from snapstore.transfer.tar import tar_writer
from snapstore.work import Work


class Export:
    """A tar file or a bundle. Iterate over it for the bytes; no lock is held between two pieces."""

    def __init__(
        self, session: Session, ref: StrPath, since: StrPath | None, rules: RuleOptions, kind: str, work: Work
    ) -> None:
        """The caller holds the store's lock."""
        tree, self._skipped = sources.stored(session, ref, rules, work)
        self._session = session
        self._root = tree.entry
        self._since = None if since is None else sources.complete(session, since, work).entry
        self._private = private_bits.private_paths(session, tree)
        self._is_bundle = kind == "bundle"
        self._new_work = partial(Work, session.jobs, work.progress, work.cancel)

    @property
    def id(self) -> str:
        return self._root.id.hex()

    def __iter__(self) -> Iterator[bytes]:
        entries = ((item.path, item.new) for item in self._differences() if item.new is not None)
        with os_errors(), self._new_work() as work:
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
        if self._since is None or self._is_bundle:
            return ()
        gone = (item.path for item in self._differences() if item.new is None and not item.is_unreadable)
        return tuple(map(os.fsdecode, sorted(gone, reverse=True)))

    @cached_property
    def skipped(self) -> tuple[Skipped, ...]:
        """What could not be read when the tree was recorded, and so is missing."""
        missing = (item.path for item in self._differences() if item.new and item.new.kind is Kind.UNREADABLE)
        return public_skipped(self._skipped or (SkippedPath(path, SkipReason.UNREADABLE) for path in missing))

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
