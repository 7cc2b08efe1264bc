"""Reads the records of a remote of format 1 as a change to a catalog."""

import re
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Struct

from snapstore.transfer.foreign_packs import InvalidDataError
from snapstore.transfer.remotes.connection import PACKS, Connection, at_once
from snapstore.transfer.remotes.records import Change, Entry, History, Holding, Name, Pack, Tag

T = TypeVar("T")

INDEXES = "indexes"
UNFINISHED_PACK = r"\.[0-9a-f]{16}\.part"

_TREES, _TAGS = "trees", "tags"
_ID = "[0-9a-f]{64}"
_TAG_NAME = "[a-z0-9_-][a-z0-9._-]*|=[0-9a-f]{32}"


class _Contents(Struct):
    tree: str
    packs: list[Name]


class _TagFile(Struct):
    tree: str


class Records:
    """Those that exist when it is made."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # A tag was written after its tree, and that after its packs.
        self._tag_names = list(connection.list(_TAGS, _TAG_NAME))
        self._tags = dict(zip(self._tag_names, at_once(self._tagged, self._tag_names), strict=True))
        listed = connection.list(_TREES, _ID)
        # S3 gives whole seconds. The ids break the ties, so that an entry has the same number for everyone.
        oldest_first = sorted(listed, key=lambda id: (listed[id].time_ns, id))
        self._times = {bytes.fromhex(id): listed[id].time_ns for id in oldest_first}
        self._sizes = connection.list(PACKS) if listed else {}

    def _read(self, key: str, record_type: type[T]) -> T | None:
        if (fetched := self._connection.get(key)) is None:
            return None
        try:
            return msgspec.json.decode(fetched.content, type=record_type)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise InvalidDataError(f"{key} cannot be read") from None

    def _tagged(self, name: str) -> bytes | None:
        if (found := self._read(f"{_TAGS}/{name}", _TagFile)) and not re.fullmatch(_ID, found.tree):
            raise InvalidDataError(f"{_TAGS}/{name} is malformed")
        return None if found is None else bytes.fromhex(found.tree)

    def packs_of(self, tree: bytes, condemned: set[str] | None = None) -> list[Pack] | None:
        """With `condemned`, it is None unless all of them are there to stay."""
        if (found := self._read(key := f"{_TREES}/{tree.hex()}", _Contents)) is None:
            return None
        if found.tree != tree.hex():
            raise InvalidDataError(f"{key} is malformed")
        packs = [Pack(name, self._sizes[name].size) for name in found.packs if name in self._sizes]
        if condemned is not None and (len(packs) < len(found.packs) or condemned.intersection(found.packs)):
            return None
        return packs

    def listing(self) -> Change:
        """The entries and tags, without the many requests that it takes to say where each tree is."""
        return self._change(list(self._times), 0, [])

    def change(self, history: History | None) -> Change:
        """Adds the trees that `history` does not hold. None stands for the remote before its upgrade."""
        new = [tree for tree in self._times if history is None or tree not in history.holdings]
        found = at_once(partial(self.packs_of, condemned=history.condemned if history else None), new)
        holdings = [
            Holding([tree], packs) for tree, packs in zip(new, found, strict=True) if packs is not None
        ]
        change = self._change(
            [each.trees[0] for each in holdings], history.head.last_entry if history else 0, holdings
        )
        free = {name: tag for name, tag in change.tags.items() if not (history and name in history.tags)}
        return msgspec.structs.replace(change, tags=free)

    def _change(self, trees: list[bytes], last_entry: int, holdings: list[Holding]) -> Change:
        entries = [Entry(n, tree, time_ns=self._times[tree]) for n, tree in enumerate(trees, last_entry + 1)]
        held = set(trees)
        tags = {name: Tag(tree) for name, tree in self._tags.items() if tree is not None and tree in held}
        return Change(holdings=holdings, entries=entries, tags=dict(tags))

    def delete(self) -> None:
        """Without its tags, an earlier version that is still pushing fails rather than moves one unseen."""
        self._connection.delete(_TAGS, self._tag_names)
        self._connection.delete(_TREES, (tree.hex() for tree in self._times))
