"""An open store, as the other packages see it: its folder, database and lock, and its trees."""

import threading
from collections.abc import Iterable
from itertools import islice

from snapstore.errors import InputError, damaged
from snapstore.objects import keys
from snapstore.objects.database import Database, create_database
from snapstore.objects.ids import tree_id
from snapstore.objects.layout import Layout
from snapstore.objects.locks import StoreLock
from snapstore.objects.trees import TreeEntry, decode_tree, root_entry


class ObjectStore:
    def __init__(self, path: str, *, create: bool = True) -> None:
        self.layout = layout = Layout(path)
        if not layout.exists():
            if not create:
                message = f"there is no store at {layout.root}"
                raise InputError("not_a_store", message, "`snap snapshot` creates one")
            layout.create(lambda: create_database(layout))
        layout.check()
        self.lock = StoreLock(layout.locks)
        self._database: Database | None = Database.acquire(layout)
        self._closing = threading.Lock()

    @property
    def database(self) -> Database:
        database = self._database
        if database is None:
            message = f"the store {self.layout.root} has been closed"
            raise InputError("closed", message, "finish with diffs and streams inside the `with` block")
        return database

    def close(self) -> None:
        with self._closing:
            database, self._database = self._database, None
        if database is not None:
            database.release()

    def read_tree(self, id: bytes) -> list[TreeEntry]:
        encoded = self.database.get(keys.TREE + id)
        if encoded is None:
            raise damaged(f"the tree {id.hex()} is missing")
        if tree_id(encoded) != id:
            raise damaged(f"the tree {id.hex()} does not match its id")
        return decode_tree(encoded)

    def root(self, id: bytes) -> TreeEntry:
        return root_entry(self.read_tree, id)

    def has_tree(self, id: bytes) -> bool:
        return not self.missing(keys.TREE, [id])

    def missing(self, prefix: bytes, ids: Iterable[bytes]) -> set[bytes]:
        """Those of `ids` that are not stored under `prefix`, which is keys.TREE or keys.BLOB."""
        with self.database.reading() as transaction:
            return {id for id in ids if not transaction.has(prefix + id)}

    def trees_beginning(self, digits: str, most: int) -> list[bytes]:
        whole_bytes = bytes.fromhex(digits[: len(digits) // 2 * 2])
        with self.database.reading() as transaction:
            ids = (key[1:] for key in transaction.keys(keys.TREE + whole_bytes))
            return list(islice((id for id in ids if id.hex().startswith(digits)), most))
