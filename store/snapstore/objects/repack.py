"""Decides which packs to rewrite, and moves objects out of them."""

import os
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from snapstore import pause
from snapstore.objects import disk, index, keys, pack_tables, packs
from snapstore.objects.index import BLOBS, FAMILY_BY_PREFIX, Location
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.pack_writer import PACK_TARGET
from snapstore.objects.packer import FRAME_TARGET, Packer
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
    def type(self) -> ObjectType:
        return (
            ObjectType.CHUNK_LIST if index.is_chunk_list(self.value) else FAMILY_BY_PREFIX[self.prefix].type
        )


class PackUse(Struct):
    id: bytes
    size: int
    live: list[Kept] = []
    has_waste: bool = False

    @property
    def live_bytes(self) -> float:
        return sum(item.place.stored_share for item in self.live)

    @property
    def waste(self) -> float:
        return max(0.0, self.size - self.live_bytes) if self.has_waste else 0.0


def groups_to_rewrite(packs: list[PackUse]) -> list[list[PackUse]]:
    """Each group becomes about one pack, so that rewriting needs little free space. The worst come first.

    No waste is tolerated, since what was forgotten must really go.
    """
    in_use = [pack for pack in packs if pack.live]
    wasteful = sorted((pack for pack in in_use if pack.has_waste), key=lambda pack: -pack.waste / pack.size)
    tiny = [pack for pack in in_use if not pack.has_waste and pack.size < _TINY_PACK_BYTES]
    groups: list[list[PackUse]] = []
    room = -1.0
    for pack in wasteful + (tiny if wasteful or len(tiny) > 1 else []):
        live_bytes = pack.live_bytes
        if live_bytes > room:
            groups.append([])
            room = PACK_TARGET
        groups[-1].append(pack)
        room -= live_bytes
    return groups


def rewrite(objects: ObjectStore, old_packs: list[PackUse], work: Work) -> None:
    """Moves what is live to a new pack and deletes the old ones. The caller holds the lock exclusively."""
    packer = Packer(objects.layout, work, pack_target=2 * PACK_TARGET)
    blobs = objects.new_reader(BLOBS)
    try:
        for pack in old_packs:
            # Pack order keeps neighbouring files together.
            for frame, group in groupby(sorted(pack.live, key=_position), lambda item: item.place.frame):
                items = list(group)
                if _is_worth_copying(items):
                    listed = [PackedObject(item.type, item.id, item.place.size) for item in items]
                    packer.add_frame(listed, packs.read_stored(objects.layout, frame), items[0].place.base)
                else:
                    for item in items:
                        packer.add(ObjectType.BLOB, item.id, blobs.content(item.id, item.value))
                work.advance(files=len(items))
        moved = [(item.prefix, item.id) for pack in old_packs for item in pack.live]
        commit_moves(objects, packer, moved, [pack.id for pack in old_packs])
    finally:
        packer.abandon()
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


def commit_moves(
    objects: ObjectStore, packer: Packer, moved: list[tuple[bytes, bytes]], emptied_packs: list[bytes]
) -> None:
    """Points the keys in `moved`, each a prefix and an id, to the copies that `packer` was given."""
    packer.flush()
    with objects.database.writing() as transaction:
        values = packer.name_packs(transaction)
        transaction.put_all(b"", {prefix + id: values[id] for prefix, id in moved}, overwrite=True)
        transaction.delete_all(keys.PACK + id for id in emptied_packs)
        packer.hand_over()


def _position(item: Kept) -> tuple[int, int, int]:
    return item.place.frame.offset, item.place.start, item.place.size


def _is_worth_copying(items: list[Kept]) -> bool:
    """Whether the frame moves as it is. Small frames of whole blobs compress better together."""
    place = items[0].place
    if items[0].type is not ObjectType.BLOB or place.base is not None:
        return True
    return (
        place.frame.size >= FRAME_TARGET // 2 and sum(item.place.size for item in items) == place.frame.size
    )
