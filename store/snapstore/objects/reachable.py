"""Finds all that some roots refer to, and whether it can be read."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from snapstore.errors import DamageError
from snapstore.objects import index, keys
from snapstore.objects.blobs import BlobReader
from snapstore.objects.index import BLOBS, TREES, ObjectFamily
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.work import Work

_LOOKUPS_AT_ONCE = 10_000
_BATCH_BYTES = 1 << 20


class Root(NamedTuple):
    """One thing that history keeps, such as a log entry. `label` names it for people."""

    label: str
    trees: tuple[bytes, ...] = ()
    blobs: tuple[bytes, ...] = ()


class Reachable:
    """Grows with each root. `size` estimates the bytes that all of it takes on the disk."""

    def __init__(self, objects: ObjectStore, work: Work) -> None:
        self._objects = objects
        self._work = work
        self.trees: set[bytes] = set()
        self.blobs: set[bytes] = set()
        self.size = 0.0
        self.lacking: set[bytes] = set()
        """The objects among them, or among their bases, that are not stored."""
        self.bases: dict[ObjectFamily, set[bytes]] = {BLOBS: set(), TREES: set()}
        """What their deltas need. `size` counts these too."""
        self._measured: set[bytes] = set()

    def add(self, root: Root) -> None:
        """Raises DamageError if one of its trees cannot be read."""
        new_blobs = self._unseen(root.blobs)
        new_trees, pending = [], list(root.trees)
        while pending:
            id = pending.pop()
            if id in self.trees:
                continue
            entries = self._objects.read_tree(id)
            self.trees.add(id)
            new_trees.append(id)
            pending += [entry.id for entry in entries if entry.kind is Kind.DIRECTORY]
            new_blobs += self._unseen([entry.id for entry in entries if entry.kind in BLOB_KINDS])
            self._work.check_cancelled()
        self._measure(TREES, new_trees)
        for id in self._measure(BLOBS, new_blobs):
            self._measure(BLOBS, self._unseen(chunk.id for chunk in BlobReader(self._objects).chunks(id)))

    def size_with(self, more: Iterable[Root]) -> int:
        """Adds what can be read of `more`. Damage must not stop measuring, or forgetting."""
        for root in more:
            with suppress(DamageError):
                self.add(root)
        return int(self.size)

    def _unseen(self, ids: Iterable[bytes]) -> list[bytes]:
        unseen = set(ids).difference(self.blobs)
        self.blobs |= unseen
        return list(unseen)

    def _measure(self, family: ObjectFamily, ids: list[bytes]) -> list[bytes]:
        """Counts the sizes of the objects and their bases, and returns those that are lists of chunks."""
        chunked, pending = [], sorted(ids)
        while pending:
            batch = set(pending[-_LOOKUPS_AT_ONCE:]) - self._measured
            del pending[-_LOOKUPS_AT_ONCE:]
            self._measured |= batch
            with self._objects.database.reading() as transaction:
                values = [(id, family.find(transaction, id)) for id in batch]
            for id, value in values:
                if value is None:
                    self.lacking.add(id)
                    continue
                place = index.locate(id, value)
                self.size += len(value) if place is None else place.stored_share
                if place is not None and place.base is not None:
                    self.bases[family].add(place.base)
                    pending.append(place.base)
                elif index.is_chunk_list(value):
                    chunked.append(id)
            self._work.advance(files=len(batch))
        return chunked


def stored_items(objects: ObjectStore, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The ids and values under `prefix`, read in short transactions so that the caller may write between."""
    start = b""
    while True:
        with objects.database.reading() as transaction:
            batch_keys, values = next(transaction.batches(prefix, _BATCH_BYTES, start), ([], ()))
        if not batch_keys:
            return
        yield from zip((key[len(prefix) :] for key in batch_keys), values, strict=True)
        start = batch_keys[-1][len(prefix) :] + b"\0"


def is_whole(objects: ObjectStore, top: TreeEntry) -> bool:
    """Whether all at and below `top` can be read by now. Only objects that are marked incomplete are read."""
    pending, seen = [top], set()
    try:
        while pending:
            entry = pending.pop()
            if entry.id in seen:
                continue
            seen.add(entry.id)
            if entry.kind is Kind.DIRECTORY and not objects.has_tree(entry.id):
                pending += objects.read_tree(entry.id)
            elif entry.kind in BLOB_KINDS and objects.missing(keys.BLOB, [entry.id]):
                for _ in BlobReader(objects).stream(entry.id):
                    pass
    except DamageError:
        return False
    return True
