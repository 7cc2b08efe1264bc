"""Decides which packs to rewrite, and moves objects out of them and off dead bases."""

import os
from contextlib import closing, suppress
from functools import partial
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from snapstore import pause
from snapstore.objects import disk, index, keys, pack_tables, packs
from snapstore.objects.deltas import DeltaWriter
from snapstore.objects.index import BLOBS, FAMILY_BY_PREFIX, TREES, Location, ObjectFamily
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import FRAME_TARGET, PACK_TARGET, Packer
from snapstore.objects.packs import ObjectType, PackedObject
from snapstore.work import Work

_TINY_PACK_BYTES = 4 << 20


class Kept(NamedTuple):
    """An entry of the index that stays."""

    place: Location
    prefix: bytes
    id: bytes
    value: bytes

    @property
    def family(self) -> ObjectFamily:
        return FAMILY_BY_PREFIX[self.prefix]

    @property
    def type(self) -> ObjectType:
        return ObjectType.CHUNK_LIST if index.is_chunk_list(self.value) else self.family.type


class PackUse(Struct):
    id: bytes
    size: int
    live: list[Kept] = []
    has_waste: bool = False
    is_dense: bool = False

    @property
    def live_bytes(self) -> float:
        return sum(item.place.stored_share for item in self.live)

    @property
    def waste(self) -> float:
        return max(0.0, self.size - self.live_bytes) if self.has_waste else 0.0


def groups_to_rewrite(packs: list[PackUse], *, recompress: bool) -> list[list[PackUse]]:
    """Each group becomes about one pack, so that rewriting needs little free space. The worst come first.

    No waste is tolerated, since what was forgotten must really go.
    """
    in_use = [pack for pack in packs if pack.live]
    wasteful = sorted((pack for pack in in_use if pack.has_waste), key=lambda pack: -pack.waste / pack.size)
    loose = [pack for pack in in_use if recompress and not (pack.has_waste or pack.is_dense)]
    chosen = {pack.id for pack in wasteful + loose}
    tiny = [pack for pack in in_use if pack.id not in chosen and pack.size < _TINY_PACK_BYTES]
    groups: list[list[PackUse]] = []
    room = -1.0
    for pack in wasteful + loose + (tiny if chosen or len(tiny) > 1 else []):
        live_bytes = pack.live_bytes
        if live_bytes > room:
            groups.append([])
            room = PACK_TARGET
        groups[-1].append(pack)
        room -= live_bytes
    return groups


def rewrite(objects: ObjectStore, old_packs: list[PackUse], work: Work, *, recompress: bool) -> None:
    """Moves what is live to a new pack and deletes the old ones. The caller holds the lock exclusively."""
    blobs = objects.new_reader(BLOBS)
    # Otherwise one new pack in the group would undo the work of `gc`, and a trim would grow the store.
    is_dense = recompress or any(pack.is_dense for pack in old_packs)
    with closing(Packer(objects.layout, work, pack_target=2 * PACK_TARGET, is_dense=is_dense)) as packer:
        for pack in old_packs:
            # Pack order keeps neighbouring files together.
            in_order = sorted(pack.live, key=lambda item: item.place[:3])
            for frame, group in groupby(in_order, lambda item: item.place.frame):
                items = list(group)
                if _is_worth_copying(items):
                    listed = [PackedObject(item.type, item.id, item.place.size) for item in items]
                    stored, base = packs.read_stored(objects.layout, frame), items[0].place.base
                    # Trees and lists of chunks are mostly ids, which no level compresses.
                    if is_dense and not pack.is_dense and base is None and items[0].type is ObjectType.BLOB:
                        packer.add_recompressed(listed, stored)
                    else:
                        packer.add_frame(listed, stored, base)
                else:
                    for item in items:
                        packer.add(ObjectType.BLOB, item.id, blobs.content(item.id, item.value))
                work.advance(files=len(items))
        _commit_moves(objects, packer, [item for pack in old_packs for item in pack.live], old_packs)
    pause.point("gc.rewritten")
    for pack in old_packs:
        with suppress(FileNotFoundError):
            os.unlink(objects.layout.pack(pack.id))


def release_dead_frames(objects: ObjectStore, pack: PackUse) -> None:
    """Makes room on a full disk without needing any. The tables stay, so the rest can still be found."""
    copies = pack_tables.read_tables(objects.layout, pack.id, objects.pack_sizes()[pack.id])
    listed = {place.frame for copy in copies if (place := index.locate(copy.id, copy.value)) is not None}
    dead: list[tuple[int, int]] = []
    for frame in sorted(listed - {item.place.frame for item in pack.live}):
        start = dead.pop()[0] if dead and dead[-1][1] == frame.offset else frame.offset
        dead.append((start, frame.offset + frame.stored_size))
    disk.punch_holes(objects.layout.pack(pack.id), dead)
    pause.point("gc.frames_released")


def _commit_moves(objects: ObjectStore, packer: Packer, moved: list[Kept], emptied: list[PackUse]) -> None:
    """Points the entries in `moved` to the copies that `packer` was given."""
    packer.flush()
    with objects.database.writing() as transaction:
        values = packer.name_packs(transaction)
        transaction.put_all(b"", {item.prefix + item.id: values[item.id] for item in moved}, overwrite=True)
        transaction.delete_all(keys.PACK + pack.id for pack in emptied)
        packer.hand_over()


def _is_worth_copying(items: list[Kept]) -> bool:
    """Whether the frame moves as it is. Small frames of whole blobs compress better together."""
    place = items[0].place
    if items[0].type is not ObjectType.BLOB or place.base is not None:
        return True
    return sum(item.place.size for item in items) == place.frame.size >= FRAME_TARGET // 2


def rebase(objects: ObjectStore, deltas: list[Kept], dead_bases: set[bytes], work: Work) -> None:
    """Frees the bases that nothing but deltas needs, by storing those deltas again.

    No chain grows, since each new base was nearer to the chain's start, or is stored whole.
    """
    chains = []
    with objects.database.reading() as transaction:
        for delta in deltas:
            _, *links = index.chain(delta.id, delta.value, partial(delta.family.find, transaction))
            chains.append((links[-1][1], len(links), [id for id, _ in links], delta))
    work.begin("repacking", len(deltas))
    # For the dead start of a chain, the object that is stored whole in its place.
    heirs: dict[bytes, bytes] = {}
    with closing(Packer(objects.layout, work)) as packer:
        writers = {family: DeltaWriter(objects, family, packer) for family in (BLOBS, TREES)}
        # In the order of the packs, which keeps neighbouring files together, and then shortest first.
        for *_, bases, delta in sorted(chains):
            base = next((id for id in bases if id not in dead_bases), heirs.get(bases[-1]))
            if base is None:
                heirs[bases[-1]] = delta.id
            writer = writers[delta.family]
            writer.add_on(delta.id, writer.reader.content(delta.id, delta.value), base)
            work.advance(files=1)
        _commit_moves(objects, packer, deltas, [])
    pause.point("gc.rebased")
