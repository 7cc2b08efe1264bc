"""Decides which packs are worth rewriting, and moves blobs out of them."""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from snapstore import pause
from snapstore.objects import keys
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import PACK_TARGET, Packer
from snapstore.work import Work

_TINY_PACK_BYTES = 4 << 20
_MOSTLY_DEAD = 0.5
_TOLERATED_WASTE = 0.03
_READ_BATCH_BYTES = 8 << 20


class PackUse(Struct):
    id: bytes
    size: int
    live_bytes: float = 0
    live: list[tuple[int, int, int, bytes]] = []
    """Of each blob to keep: its frame's offset, its start in the frame, its size and its id."""

    @property
    def waste(self) -> float:
        return max(0.0, self.size - self.live_bytes)


def groups_to_rewrite(packs: list[PackUse]) -> list[list[PackUse]]:
    """Each group becomes about one pack, so that rewriting needs little free space. The worst come first."""
    in_use = sorted(
        (pack for pack in packs if pack.live), key=lambda pack: pack.waste / pack.size, reverse=True
    )
    excess = sum(pack.waste for pack in in_use) - _TOLERATED_WASTE * sum(pack.live_bytes for pack in in_use)
    wasteful, tiny = [], []
    for pack in in_use:
        if pack.waste >= _MOSTLY_DEAD * pack.size or excess > 0:
            wasteful.append(pack)
            excess -= pack.waste
        elif pack.size < _TINY_PACK_BYTES:
            tiny.append(pack)
    groups: list[list[PackUse]] = []
    room = 0.0
    for pack in wasteful + (tiny if wasteful or len(tiny) > 1 else []):
        if pack.live_bytes > room:
            groups.append([])
            room = PACK_TARGET
        groups[-1].append(pack)
        room -= pack.live_bytes
    return groups


def rewrite(objects: ObjectStore, packs: list[PackUse], work: Work) -> None:
    """Moves the live blobs to a new pack and deletes the old ones. The caller holds the lock exclusively."""
    blobs = BlobReader(objects)
    packer = Packer(objects.layout, work, pack_target=2 * PACK_TARGET)
    try:
        for ids in _batches(packs):
            for id, content in zip(ids, blobs.read_batch(ids), strict=True):
                packer.add(id, content)
            work.advance(files=len(ids))
        packer.flush()
        with objects.database.writing() as transaction:
            packer.write_index(transaction, overwrite=True)
            transaction.delete_all(keys.PACK + pack.id for pack in packs)
            packer.hand_over()
    finally:
        packer.abandon()
    pause.point("gc.rewritten")
    for pack in packs:
        with suppress(FileNotFoundError):
            os.unlink(objects.layout.pack(pack.id))


def _batches(packs: list[PackUse]) -> Iterator[list[bytes]]:
    """Groups the blobs in pack order, which keeps neighbouring files together."""
    ids, batch_bytes = [], 0
    for pack in packs:
        for *_, size, id in sorted(pack.live):
            ids.append(id)
            batch_bytes += size
            if batch_bytes >= _READ_BATCH_BYTES:
                yield ids
                ids, batch_bytes = [], 0
    yield ids
