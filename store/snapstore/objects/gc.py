"""Deletes what no root reaches, in an order that keeps whatever is still stored whole and readable."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TypeVar

import msgspec

from snapstore import pause
from snapstore.errors import DamageError, damaged, unless_disk_is_full
from snapstore.objects import index, keys, pack_tables, packs, repack, reserve
from snapstore.objects.index import BLOBS, FAMILY_BY_PREFIX, TREES
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.reachable import Reachable, stored_items
from snapstore.objects.repack import Kept, PackUse
from snapstore.work import Work

T = TypeVar("T")

_DELETIONS_AT_ONCE = 100_000
_DELETIONS_ON_A_FULL_DISK = 32


class _Sweep:
    """Plans the deletion of all garbage except the bases of live deltas. Only `run` changes the store."""

    def __init__(
        self, objects: ObjectStore, reachable: Reachable, dead_bases: set[bytes], work: Work, recompress: bool
    ) -> None:
        self._objects = objects
        self._recompress = recompress
        self._work = work
        self.packs = {id: PackUse(id, size) for id, size in objects.pack_sizes().items()}
        self.dead: dict[bytes, bytes] = {}
        """The keys to delete, with their values."""
        self.on_dead_bases: list[Kept] = []
        self.postponed: list[PackUse] = []
        """Those that `run` had no room to rewrite."""
        self._demoted: dict[bytes, bytes] = {}
        """Trees that stay only as bases, and lose what is below them."""
        for prefix, family in FAMILY_BY_PREFIX.items():
            live = reachable.trees if family is TREES else reachable.blobs
            for id, value in stored_items(objects, prefix):
                if id in live:
                    self._keep(prefix, id, value, index.base_of(value) in dead_bases)
                elif id not in dead_bases:
                    self.dead[prefix + id] = value
                elif prefix == keys.TREE:
                    self._demoted[prefix + id] = value
                    self._keep(keys.INCOMPLETE_TREE, id, value)
                else:
                    self._keep(prefix, id, value)
            work.check_cancelled()
        for pack in self.packs.values():
            self._check_against_tables(pack)
        self.groups = repack.groups_to_rewrite(list(self.packs.values()), recompress=recompress)

    def _keep(self, prefix: bytes, id: bytes, value: bytes, has_dead_base: bool = False) -> None:
        if (place := index.locate(id, value)) is None:
            raise damaged(f"the index entry of the object {id.hex()} cannot be read; nothing was deleted")
        if place.frame.pack not in self.packs:
            raise damaged(f"the object {id.hex()} lies in a pack that the database does not know")
        kept = Kept(place, prefix, id, value)
        self.packs[place.frame.pack].live.append(kept)
        if has_dead_base:
            self.on_dead_bases.append(kept)

    def _check_against_tables(self, pack: PackUse) -> None:
        """A wrong entry in the index would make the object's true place pass for garbage."""
        layout = self._objects.layout
        listed = {(copy.id, copy.value) for copy in pack_tables.read_tables(layout, pack.id, pack.size)}
        if not listed.issuperset((item.id, item.value) for item in pack.live):
            raise damaged(f"the index does not agree with {layout.pack(pack.id)}; nothing was deleted")
        file_size = packs.check_size(layout, pack.id, pack.size)
        pack.has_waste = len(listed) > len(pack.live) or file_size > pack.size
        pack.size, pack.is_dense = file_size, pack_tables.is_dense(layout, pack.id)
        self._work.check_cancelled()

    def run(self) -> int:
        """Returns how many packs it rewrote."""
        objects = self._objects
        self._work.begin("deleting")
        self._retire_trees()
        pause.point("gc.trees_deleted")
        delete_keys(objects, self._dependents_first(), self._work)
        pause.point("gc.blobs_deleted")
        unused = [pack.id for pack in self.packs.values() if not pack.live]
        delete_keys(objects, (keys.PACK + id for id in unused), self._work)
        pause.point("gc.packs_unlisted")
        for id in unused:
            os.unlink(objects.layout.pack(id))
        self._work.begin("repacking", sum(len(pack.live) for group in self.groups for pack in group))
        return sum(map(self._rewrite, self.groups))

    def _retire_trees(self) -> None:
        """Parents stop counting as stored before their children do. A base stays readable for now."""
        retired = {key: value for key, value in self.dead.items() if key[:1] == keys.TREE} | self._demoted
        bases = set(map(index.base_of, self.dead.values()))
        # A parent has more entries below it than any child.
        for batch in _batches(self._objects, sorted(retired, key=self._entries_below, reverse=True)):
            with self._objects.database.writing() as transaction:
                transaction.delete_all(batch)
                for key in batch:
                    is_dead = self.dead.pop(key, None) is not None
                    if key[1:] in bases or not is_dead:
                        transaction.put(keys.INCOMPLETE_TREE + key[1:], retired[key])
                        if is_dead:
                            self.dead[keys.INCOMPLETE_TREE + key[1:]] = retired[key]
            self._work.advance(files=len(batch))

    def _entries_below(self, key: bytes) -> int:
        self._work.check_cancelled()
        try:
            return sum(1 + entry.entries_below for entry in self._objects.read_tree(key[1:]))
        except (DamageError, msgspec.DecodeError):
            return 0

    def _dependents_first(self) -> list[bytes]:
        """Lists of chunks go before chunks, and deltas before their bases."""
        values = {key[1:]: value for key, value in self.dead.items()}

        def rank(key: bytes) -> tuple[bool, int]:
            depth = 0
            with suppress(DamageError):
                for _ in index.chain(key[1:], self.dead[key], values.get):
                    depth += 1
            return index.is_chunk_list(self.dead[key]), depth

        return sorted(self.dead, key=rank, reverse=True)

    def _rewrite(self, group: list[PackUse]) -> int:
        if self._try_rewriting(group):
            return len(group)
        for pack in group:
            repack.release_dead_frames(self._objects, pack)
        # Each pack alone may fit now, and make room for the next.
        left = [pack for pack in group if not self._try_rewriting([pack])]
        self.postponed += left
        return len(group) - len(left)

    def _try_rewriting(self, group: list[PackUse]) -> bool:
        with unless_disk_is_full():
            repack.rewrite(self._objects, group, self._work, recompress=self._recompress)
            return True
        return False


class Garbage:
    """What a collection would delete. Working that out changes nothing."""

    def __init__(self, objects: ObjectStore, reachable: Reachable, work: Work, *, recompress: bool) -> None:
        """With `recompress`, it also compresses harder each pack that has not had that yet."""
        self._objects = objects
        self._plan = partial(_Sweep, objects, reachable, work=work, recompress=recompress)
        self._work = work
        tree_bases = reachable.bases[TREES] - reachable.trees
        self._dead_bases = tree_bases | (reachable.bases[BLOBS] - reachable.blobs)
        self._sweep = sweep = self._plan(self._dead_bases)
        self.stray_packs = objects.stray_packs()
        self.tree_count = len(tree_bases) + sum(FAMILY_BY_PREFIX[key[:1]] is TREES for key in sweep.dead)
        self.blob_count = len(self._dead_bases) + len(sweep.dead) - self.tree_count
        self.unused_packs = [pack for pack in sweep.packs.values() if not pack.live]
        self.packs_to_rewrite = [pack for group in sweep.groups for pack in group]

    @property
    def size(self) -> int:
        """The bytes to be freed. Dead bases are not counted, since their deltas grow to replace them."""
        in_packs = sum(pack.waste for pack in self.packs_to_rewrite) + sum(p.size for p in self.unused_packs)
        in_database = sum(len(key) + len(value) for key, value in self._sweep.dead.items())
        return int(in_packs) + in_database + sum(self.stray_packs.values())

    def delete_stray_packs(self) -> None:
        """Needs no write to the database, so on a full disk it makes room for the other steps."""
        for path in self.stray_packs:
            os.unlink(path)

    def delete(self) -> int:
        """The caller holds the store's lock exclusively. Returns how many packs it rewrote."""
        if not self._dead_bases or self._free_bases():
            return self._sweep.run()
        # The disk was too full to rebase. Deleting the other garbage may make room for it.
        rewritten = self._sweep.run()
        postponed, self._sweep = self._sweep.postponed, self._plan(self._dead_bases)
        if self._free_bases():
            return rewritten + self._sweep.run()
        self._sweep.postponed = postponed
        return rewritten

    @property
    def postponed_packs(self) -> int:
        """After `delete`: how many packs the disk had no room to rewrite."""
        return len(self._sweep.postponed)

    @property
    def is_left(self) -> bool:
        """After `delete`: whether the disk was too full to remove all of it."""
        return bool(self._dead_bases) or any(pack.has_waste for pack in self._sweep.postponed)

    def _free_bases(self) -> bool:
        with unless_disk_is_full():
            repack.rebase(self._objects, self._sweep.on_dead_bases, self._dead_bases, self._work)
            self._dead_bases = set()
            self._sweep = self._plan(self._dead_bases)
            return True
        return False


def _batches(objects: ObjectStore, items: Iterable[T]) -> Iterator[list[T]]:
    """Each is small enough for one transaction, even on a nearly full disk."""
    remaining = iter(items)
    while True:
        at_once = _DELETIONS_ON_A_FULL_DISK if reserve.is_tight(objects.layout) else _DELETIONS_AT_ONCE
        if not (batch := list(islice(remaining, at_once))):
            return
        yield batch


def delete_keys(objects: ObjectStore, doomed: Iterable[bytes], work: Work) -> None:
    """Deletes the keys in order."""
    for batch in _batches(objects, doomed):
        with objects.database.writing() as transaction:
            transaction.delete_all(batch)
        work.advance(files=len(batch))
