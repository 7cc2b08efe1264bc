"""Builds the packs of bundles and remotes, in memory."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from snapstore.errors import limit_passed
from snapstore.objects import packs
from snapstore.objects.compression import compress_frame
from snapstore.objects.deltas import worthwhile_delta
from snapstore.objects.packer import FRAME_TARGET, FrameBuilder
from snapstore.objects.packs import DeltaListing, FrameListing, ObjectType, PackedObject
from snapstore.transfer.foreign_packs import LARGEST_RECORD
from snapstore.work import Pipeline

PACK_TARGET = 16 << 20
# Whoever reads one path from a remote fetches a frame for each folder on the way.
_TREE_FRAME_TARGET = 64 << 10


class BuiltPack(NamedTuple):
    content: bytes
    table: list[FrameListing]


class PackWriter:
    """A frame holds one type of object, so that whoever wants the trees need not fetch blobs."""

    def __init__(self, compressing: Pipeline[bytes]) -> None:
        self._compressing = compressing
        self._kind = ObjectType.BLOB
        self._builder = FrameBuilder(self._compress)
        self._table: list[FrameListing] = []
        self._frames = bytearray(packs.HEADER_2)
        self._finished: list[BuiltPack] = []

    def add(
        self, kind: ObjectType, id: bytes, content: bytes, base: tuple[bytes, bytes] | None = None
    ) -> None:
        """`base` is the id and the content of an earlier version that the receiver has."""
        if len(content) > LARGEST_RECORD:
            raise limit_passed("a folder's listing is larger than the limit of 256 MiB", "export it as a tar")
        self._turn_to(kind)
        if base is not None and (delta := worthwhile_delta(content, base[1])) is not None:
            self.add_frame([PackedObject(kind, id, len(content))], delta, base[0])
        else:
            self._builder.add(id, content, kind)

    def add_frame(self, objects: list[PackedObject], stored: bytes, base: bytes | None) -> None:
        self._turn_to(objects[0].type)
        # It takes its turn, so that the bytes do not depend on the number of workers.
        self._compressing.put(lambda: stored, partial(self._place, objects, base))

    def finish(self) -> None:
        self._builder.close()
        self._compressing.drain()
        self._close_pack()

    def finished(self) -> Iterator[BuiltPack]:
        """Hands over the packs that are complete."""
        while self._finished:
            yield self._finished.pop(0)

    def _turn_to(self, kind: ObjectType) -> None:
        if kind is not self._kind:
            self._builder.close()
            target = FRAME_TARGET if kind is ObjectType.BLOB else _TREE_FRAME_TARGET
            self._kind, self._builder = kind, FrameBuilder(self._compress, target)

    def _compress(self, objects: list[PackedObject], content: bytes) -> None:
        self._compressing.put(partial(compress_frame, content), partial(self._place, objects, None))

    def _place(self, objects: list[PackedObject], base: bytes | None, stored: bytes) -> None:
        size = len(stored)
        self._table.append(FrameListing(size, objects) if base is None else DeltaListing(size, objects, base))
        self._frames += stored
        # A table of tiny objects can outgrow their frames.
        if len(self._frames) >= PACK_TARGET or len(self._table) >= PACK_TARGET // 256:
            self._close_pack()

    def _close_pack(self) -> None:
        if self._table:
            self._frames += packs.ending_for(self._table)
            self._finished.append(BuiltPack(bytes(self._frames), self._table))
            self._table, self._frames = [], bytearray(packs.HEADER_2)
