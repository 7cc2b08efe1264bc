"""Finds all that some roots refer to."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from snapstore.errors import DamageError
from snapstore.objects import index, keys
from snapstore.objects.index import Location
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, decode_tree
from snapstore.work import Work

_LOOKUPS_AT_ONCE = 10_000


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
        """The blobs among them that are not stored."""

    def add(self, root: Root) -> None:
        """Raises DamageError if one of its trees cannot be read."""
        new_blobs = self._unseen(root.blobs)
        pending = list(root.trees)
        while pending:
            id = pending.pop()
            if id in self.trees:
                continue
            encoded = self._objects.encoded_tree(id)
            entries = decode_tree(encoded)
            self.trees.add(id)
            self.size += len(encoded)
            pending += [entry.id for entry in entries if entry.kind is Kind.DIRECTORY]
            new_blobs += self._unseen([entry.id for entry in entries if entry.kind in BLOB_KINDS])
            self._work.check_cancelled()
        chunks = self._unseen(self._measure(new_blobs))
        self._measure(chunks)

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

    def _measure(self, blobs: list[bytes]) -> list[bytes]:
        """Counts the blobs' sizes, and returns the chunks of the chunked ones."""
        chunks: list[bytes] = []
        remaining = iter(sorted(blobs))
        while batch := list(islice(remaining, _LOOKUPS_AT_ONCE)):
            with self._objects.database.reading() as transaction:
                values = [(id, transaction.get(keys.BLOB + id)) for id in batch]
            for id, value in values:
                if value is None:
                    self.lacking.add(id)
                elif isinstance(place := index.decode(id, value), Location):
                    self.size += place.stored_share
                else:
                    chunks += [chunk.id for chunk in place]
            self._work.advance(files=len(batch))
        return chunks


def stored_items(
    objects: ObjectStore, prefix: bytes, batch_bytes: int = 1 << 20
) -> Iterator[tuple[bytes, bytes]]:
    """The ids and values under `prefix`, read in short transactions so that the caller may write between."""
    start = b""
    while True:
        with objects.database.reading() as transaction:
            batch_keys, values = next(transaction.batches(prefix, batch_bytes, start), ([], ()))
        if not batch_keys:
            return
        yield from zip((key[len(prefix) :] for key in batch_keys), values, strict=True)
        start = batch_keys[-1][len(prefix) :] + b"\0"
