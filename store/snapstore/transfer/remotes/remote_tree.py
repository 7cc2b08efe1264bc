"""Reads one tree of a remote, without storing it. It follows the tree when `gc` moves its objects."""

import threading
from collections.abc import Collection, Iterator
from functools import lru_cache

from snapstore.errors import InputError
from snapstore.objects import trees
from snapstore.objects.blobs import joined_chunks
from snapstore.objects.index import Chunk
from snapstore.objects.packs import ObjectType, PackedObject
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.transfer.foreign_packs import Arrived, InvalidDataError
from snapstore.transfer.known_objects import KnownObjects
from snapstore.transfer.remotes.catalog import Catalog
from snapstore.transfer.remotes.connection import explaining_damage, not_whole
from snapstore.transfer.remotes.pack_reader import PackReader
from snapstore.transfer.validate import checked_chunks, checked_entries

_REMEMBERED_FOLDERS = 1024


class RemoteTree:
    """Any thread may call it, apart from `fetch`."""

    def __init__(self, catalog: Catalog, id: bytes, known: KnownObjects | None = None) -> None:
        self.id = id
        self._catalog, self._known = catalog, known
        self._reader: PackReader | None = None
        self._reading = threading.Lock()
        self._claimed: dict[bytes, TreeEntry] = {}
        """What its parent says of each folder."""
        self.read_tree = lru_cache(_REMEMBERED_FOLDERS)(self._read_tree)

    def fetch(self, ids: Collection[bytes]) -> Iterator[Arrived]:
        catalog, remaining = self._catalog, dict.fromkeys(ids)
        while remaining:
            try:
                if self._reader is None:
                    if self.id not in catalog.history.trees() and self.id not in catalog.load().trees():
                        message = f"the tree {self.id.hex()[:12]} was forgotten from {catalog.connection.url}"
                        raise InputError("unknown_ref", message, "push it again from a store that has it")
                    self._reader = PackReader(catalog.connection, catalog.packs_of(self.id), self._known)
                for arrived in self._reader.read(list(remaining)):
                    for item, _ in arrived:
                        remaining.pop(item.id, None)
                    yield arrived
                if remaining:
                    raise InvalidDataError(f"the object {min(remaining).hex()} cannot be read")
            except InvalidDataError as error:
                self._reader = None
                if not catalog.has_moved_packs():
                    raise not_whole([self.id], error) from None

    def objects(self, ids: Collection[bytes]) -> dict[bytes, tuple[PackedObject, bytes]]:
        with self._reading, explaining_damage(self._catalog.connection.url):
            return {each[0].id: each for arrived in self.fetch(ids) for each in arrived}

    def _read_tree(self, id: bytes) -> list[TreeEntry]:
        with explaining_damage(self._catalog.connection.url):
            item, encoded = self.objects([id])[id]
            if item.type is not ObjectType.TREE:
                raise InvalidDataError(f"{id.hex()} is not a tree")
            entries = checked_entries(encoded)
            if (claimed := self._claimed.get(id)) and claimed != trees.summarize(claimed.name, id, entries):
                raise InvalidDataError(f"the totals of the tree {id.hex()} are wrong")
        self._claimed.update((entry.id, entry) for entry in entries if entry.kind is Kind.DIRECTORY)
        return entries

    def _content_or_chunks(self, id: bytes) -> bytes | list[Chunk]:
        with explaining_damage(self._catalog.connection.url):
            item, content = self.objects([id])[id]
            if item.type is ObjectType.TREE:
                raise InvalidDataError(f"{id.hex()} is not a file")
            return content if item.type is ObjectType.BLOB else checked_chunks(id, content)

    def chunks(self, id: bytes) -> list[Chunk]:
        """Empty for a blob that is stored in one piece."""
        return [] if isinstance(found := self._content_or_chunks(id), bytes) else found

    def stream(self, id: bytes) -> Iterator[bytes]:
        if isinstance(found := self._content_or_chunks(id), bytes):
            return iter([found])
        return joined_chunks(id, found, self._content_or_chunks)

    def read(self, id: bytes) -> bytes:
        return b"".join(self.stream(id))
