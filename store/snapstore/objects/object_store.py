"""An open store, as the other packages see it: its folder, database and lock, and its trees."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from snapstore.errors import DamageError, InputError
from snapstore.objects import disk, keys, packs, record_file, reserve
from snapstore.objects.database import Database
from snapstore.objects.environment import create_database
from snapstore.objects.index import TREES, Find, ObjectFamily
from snapstore.objects.layout import FORMAT_VERSION, Layout
from snapstore.objects.locks import StoreLock
from snapstore.objects.object_reader import Chain, ObjectReader
from snapstore.objects.trees import TreeEntry, decode_tree, root_entry
from snapstore.remedies import use


def _fill(layout: Layout) -> None:
    record_file.replace(layout, {}, 0)
    create_database(layout, layout.database, FORMAT_VERSION)
    layout.note_size(layout.data_file)


class ObjectStore:
    def __init__(self, path: str, *, create: bool = True) -> None:
        self.layout = layout = Layout(path)
        if not layout.exists():
            if not create:
                message = f"there is no store at {layout.root}"
                raise InputError("not_a_store", message, use("snapshot", "creates one"), reason="no_store")
            layout.create(partial(_fill, layout))
            reserve.create(layout)
        layout.check()
        self.lock = StoreLock(layout.locks)
        self._database: Database | None = Database.acquire(layout)
        self._closing = threading.Lock()
        self._trees = self.new_reader(TREES)

    @property
    def database(self) -> Database:
        database = self._database
        if database is None:
            message = f"the store {self.layout.root} has been closed"
            raise InputError("closed", message, "read diffs and streams before the `with` block ends")
        return database

    def close(self) -> None:
        with self._closing:
            database, self._database = self._database, None
        if database is not None:
            database.release()

    def new_reader(self, family: ObjectFamily) -> ObjectReader:
        @contextmanager
        def open_index() -> Iterator[Find]:
            with self.database.reading() as transaction:
                yield partial(family.find, transaction)

        return ObjectReader(self.layout, family, open_index)

    def read_with(self, reader: ObjectReader, id: bytes, chain: Chain | None = None) -> tuple[bytes, bytes]:
        """The object's value in the index, and its content. The caller need not hold the lock.

        `chain` is from an earlier look at the index, and may be out of date.
        """
        # Committed bytes never change, so the lock matters only if a collection has just moved the object.
        try:
            chain = chain or reader.chains([id])[0]
            return chain[0][1], reader.content(id, chain[0][1], chain)
        except DamageError:
            pass
        with self.lock.held():
            self.database.catch_up()
            return (value := reader.value(id)), reader.content(id, value)

    def encoded_tree(self, id: bytes) -> bytes:
        return self.read_with(self._trees, id)[1]

    def read_tree(self, id: bytes) -> list[TreeEntry]:
        return decode_tree(self.encoded_tree(id))

    def root(self, id: bytes) -> TreeEntry:
        return root_entry(self.read_tree, id)

    def has_tree(self, id: bytes) -> bool:
        """Whether the tree and all below it are stored. False for a readable tree with lost content."""
        return not self.missing(keys.TREE, [id])

    def missing(self, prefix: bytes, ids: Iterable[bytes]) -> set[bytes]:
        """Those of `ids` that are not stored under `prefix`, which is keys.TREE or keys.BLOB."""
        with self.database.reading() as transaction:
            return transaction.lacking(prefix, ids)

    def trees_beginning(self, digits: str) -> list[bytes]:
        whole_bytes = bytes.fromhex(digits[: len(digits) // 2 * 2])
        with self.database.reading() as transaction:
            prefixes = (keys.TREE + whole_bytes, keys.INCOMPLETE_TREE + whole_bytes)
            ids = {key[1:] for prefix in prefixes for key in transaction.keys(prefix)}
        return [id for id in ids if id.hex().startswith(digits)]

    def pack_sizes(self) -> dict[bytes, int]:
        with self.database.reading() as transaction:
            return {key[1:]: int.from_bytes(value, "big") for key, value in transaction.items(keys.PACK)}

    def check_packs(self) -> None:
        """Raises if a pack is missing or cut short; new trees would otherwise count on what it held."""
        for id, size in self.pack_sizes().items():
            packs.check_size(self.layout, id, size)

    def stray_packs(self) -> dict[str, int]:
        """The path and size of each pack that the database does not name."""
        folder, known = self.layout.packs, {f"{id.hex()}.pack" for id in self.pack_sizes()}
        unknown = (name for name in os.listdir(folder) if name.endswith(".pack") and name not in known)
        return {path: disk.usage(path) for path in (os.path.join(folder, name) for name in unknown)}
