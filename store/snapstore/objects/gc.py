"""Deletes what no root reaches, parents before children, so that a stored tree stays whole throughout."""

import os
from collections.abc import Iterable
from itertools import islice

import msgspec

from snapstore import pause
from snapstore.errors import MachineError, damaged
from snapstore.objects import index, keys, repack, reserve
from snapstore.objects.index import Location
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.reachable import Reachable, stored_items
from snapstore.objects.repack import PackUse
from snapstore.objects.trees import decode_tree
from snapstore.work import Work

_DELETIONS_AT_ONCE = 100_000
_DELETIONS_ON_A_FULL_DISK = 32


class Garbage:
    """What a collection would delete. Working that out changes nothing."""

    def __init__(self, objects: ObjectStore, reachable: Reachable, work: Work) -> None:
        self._objects = objects
        self._work = work
        self.packs = {id: PackUse(id, size) for id, size in objects.pack_sizes().items()}
        self.stray_packs = objects.stray_packs()
        self.record_bytes = 0
        self.tree_keys = self._dead_trees(reachable)
        self.chunk_lists: list[bytes] = []
        self.blobs: list[bytes] = []
        for id, value in stored_items(objects, keys.BLOB):
            self._sort_blob(id, value, is_live=id in reachable.blobs)
        self.groups = repack.groups_to_rewrite(list(self.packs.values()))

    @property
    def pack_bytes(self) -> int:
        rewritten = sum(pack.waste for group in self.groups for pack in group)
        unused = sum(pack.size for pack in self.packs.values() if not pack.live)
        return int(rewritten) + unused + sum(self.stray_packs.values())

    def _dead_trees(self, reachable: Reachable) -> list[bytes]:
        """A parent has more entries below it than any child, so the largest come first."""
        dead = []
        for prefix in (keys.TREE, keys.INCOMPLETE_TREE):
            for id, encoded in stored_items(self._objects, prefix):
                if id not in reachable.trees:
                    self.record_bytes += len(encoded)
                    dead.append((_entries_below(encoded), prefix + id))
                    self._work.check_cancelled()
        return [key for _, key in sorted(dead, reverse=True)]

    def _sort_blob(self, id: bytes, value: bytes, *, is_live: bool) -> None:
        if not is_live:
            self.record_bytes += len(id) + len(value)
            (self.chunk_lists if index.is_chunk_list(value) else self.blobs).append(id)
        elif isinstance(place := index.decode(id, value), Location):
            pack = self.packs.get(place.frame.pack)
            if pack is None:
                raise damaged(f"the blob {id.hex()} lies in a pack that the database does not know")
            pack.live_bytes += place.stored_share
            pack.live.append((place.frame.offset, place.start, place.size, id))

    def delete_stray_packs(self) -> None:
        """It needs no write to the database, and so makes room for the rest on a full disk."""
        for path in self.stray_packs:
            os.unlink(path)

    def delete(self) -> int:
        """The caller holds the store's lock exclusively. Returns how many packs it rewrote."""
        objects = self._objects
        self._work.begin("deleting")
        delete_keys(objects, self.tree_keys, self._work)
        pause.point("gc.trees_deleted")
        delete_keys(objects, (keys.BLOB + id for id in self.chunk_lists + self.blobs), self._work)
        pause.point("gc.blobs_deleted")
        unused = [pack.id for pack in self.packs.values() if not pack.live]
        delete_keys(objects, (keys.PACK + id for id in unused), self._work)
        pause.point("gc.packs_unlisted")
        for id in unused:
            os.unlink(objects.layout.pack(id))
        self._work.begin("repacking", sum(len(pack.live) for group in self.groups for pack in group))
        return sum(map(self._rewrite, self.groups))

    def _rewrite(self, group: list[PackUse]) -> int:
        try:
            repack.rewrite(self._objects, group, self._work)
        except MachineError as error:
            if error.kind != "disk_full":
                raise
            # Each pack alone may still fit, and make room for the next.
            return sum(self._rewrite([pack]) for pack in group) if len(group) > 1 else 0
        return len(group)


def _entries_below(encoded: bytes) -> int:
    try:
        return sum(1 + entry.entries_below for entry in decode_tree(encoded))
    except msgspec.DecodeError:
        return 0


def delete_keys(objects: ObjectStore, doomed: Iterable[bytes], work: Work) -> None:
    """Deletes the keys in order, in transactions small enough for a nearly full disk."""
    remaining = iter(doomed)
    while True:
        at_once = _DELETIONS_ON_A_FULL_DISK if reserve.is_tight(objects.layout) else _DELETIONS_AT_ONCE
        batch = list(islice(remaining, at_once))
        if not batch:
            return
        with objects.database.writing() as transaction:
            transaction.delete_all(batch)
        work.advance(files=len(batch))
