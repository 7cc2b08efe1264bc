"""Streams a stored tree as a tar file or a bundle."""

import os
from collections.abc import Iterator
from functools import cached_property, partial

from msgspec import msgpack

from snapstore.compare.skipped import SkippedPath, SkipReason, unreadable_in
from snapstore.compare.tree_diff import Difference, differences
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history.refs import Resolved
from snapstore.objects import trees
from snapstore.objects.exact import ExactReader, Stat
from snapstore.objects.ids import blob_id
from snapstore.objects.trees import Kind
from snapstore.operations.exchange import descriptions
from snapstore.operations.snapshots import excluding, private_bits, sources
from snapstore.remedies import use_option
from snapstore.results.entries import Skipped, public_skipped
from snapstore.session import Session, StrPath
from snapstore.transfer import bundles
from snapstore.transfer.tar.tree_tar import LAYOUT_VERSION, TarStream, TreeTar, exact_members, plain_members
from snapstore.work import Work


def open_tar(session: Session, tree: Resolved) -> TarStream:
    """The bytes of an `Export`. The caller holds the store's lock."""
    private = _private_paths(session, tree)
    inputs = (LAYOUT_VERSION, tree.entry.id, tree.exact and tree.exact.metadata.id, private.sorted_notes())
    fingerprint = blob_id(msgpack.encode(inputs)).hex()
    return TarStream(_whole_tar(session, tree, private, set()), partial(Work, session.jobs), fingerprint)


def _private_paths(session: Session, tree: Resolved) -> PrivatePaths:
    return PrivatePaths() if tree.exact else private_bits.private_paths(session, tree)


def _whole_tar(session: Session, tree: Resolved, private: PrivatePaths, left_out: set[bytes]) -> TreeTar:
    objects, root = session.objects, tree.entry
    if tree.exact:
        items, first_names = partial(ExactReader(objects).walk, tree.exact), dict[tuple[bytes, Stat], bytes]()
        return TreeTar(objects, lambda start: exact_members(items(start), first_names, left_out))
    entries = partial(trees.walk, objects.read_tree, root, b"")
    return TreeTar(objects, lambda start: plain_members(root.id, entries(start), private, left_out))


class Export:
    """A tar file or a bundle. Iterate over it for the bytes; no lock is held between two pieces."""

    def __init__(
        self, session: Session, ref: StrPath, since: StrPath | None, rules: RuleOptions, kind: str, work: Work
    ) -> None:
        """The caller holds the store's lock."""
        tree, self._skipped = sources.stored(session, ref, rules, work, is_sent=True)
        self._session = session
        self._is_bundle = kind == "bundle"
        earlier = None if since is None else sources.complete(session, since, work, is_sent=True)
        if earlier and rules.exclude and not (self._is_bundle or earlier.exact):
            # Otherwise the receiver would be told to delete what is only excluded.
            earlier = excluding.without_excluded(session, earlier, rules, work)
        if earlier and tree.exact and not self._is_bundle:
            message = "a tar cannot hold only the changes to an exact snapshot"
            raise InputError("usage", message, "export it whole", use_option("can", format="bundle"))
        self._tree, self._since = tree, earlier.entry if earlier else None
        self._root = sources.root_of(session, tree, work)
        if earlier and self._is_bundle:
            self._since = sources.root_of(session, earlier, work)
        if self._is_bundle:
            self._described = descriptions.describe(session, ref, tree)
        else:
            self._private = _private_paths(session, tree)
        self._lacks_nothing = False
        """Known after a whole tar has been written, which spares `skipped` a second walk."""
        self._new_work = partial(Work, session.jobs, work.progress, work.cancel)

    @property
    def id(self) -> str:
        return self._root.id.hex()

    def __iter__(self) -> Iterator[bytes]:
        with os_errors(), self._new_work() as work:
            work.begin("exporting", None if self._since or self._tree.exact else self._root.files_below)
            if self._is_bundle:
                yield from bundles.write(
                    self._session.objects, self._root, self._since, self._described, work
                )
            elif self._since is None:
                left_out: set[bytes] = set()
                tar = _whole_tar(self._session, self._tree, self._private, left_out)
                yield from filter(None, tar.pieces(work))
                self._lacks_nothing = not left_out
            else:
                entries = ((item.path, item.new) for item in self._differences() if item.new is not None)
                changed = plain_members(self._root.id, entries, self._private, set())
                yield from filter(None, TreeTar(self._session.objects, lambda _: changed).pieces(work))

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
        if self._lacks_nothing and not self._skipped:
            return ()
        if self._tree.exact:
            return public_skipped(unreadable_in(self._session.objects.read_tree, self._root))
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
