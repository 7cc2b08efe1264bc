"""Gathers blobs into frames and frames into packs, compressing and flushing on worker threads."""

from functools import partial

from snapstore import pause
from snapstore.errors import os_errors
from snapstore.objects import disk, index, keys
from snapstore.objects.layout import Layout
from snapstore.objects.packs import ObjectType, PackedObject, PackWriter, compress_frame
from snapstore.objects.transaction import Transaction
from snapstore.work import Pipeline, Work

FRAME_TARGET = 512 << 10
PACK_TARGET = 32 << 20


class Packer:
    def __init__(self, layout: Layout, work: Work, pack_target: int = PACK_TARGET) -> None:
        self._pack_target = pack_target
        self._layout = layout
        self._compressing: Pipeline[bytes] = Pipeline(work)
        self._flushing: Pipeline[None] = Pipeline(work)
        self._frame_objects: list[PackedObject] = []
        self._frame_contents: list[bytes] = []
        self._frame_size = 0
        self._open_pack: PackWriter | None = None
        self._packs: list[PackWriter] = []
        self._locations: dict[bytes, bytes] = {}
        self.written_bytes = 0

    def add(self, id: bytes, content: bytes) -> None:
        # A large blob gets a frame of its own, so that reading a small neighbour stays cheap.
        if len(content) >= FRAME_TARGET:
            self._close_frame()
        self._frame_objects.append(PackedObject(ObjectType.BLOB, id, len(content)))
        self._frame_contents.append(content)
        self._frame_size += len(content)
        if self._frame_size >= FRAME_TARGET:
            self._close_frame()

    def flush(self) -> None:
        """Brings every blob added so far to the disk."""
        self._close_frame()
        self._compressing.drain()
        self._close_pack()
        self._flushing.drain()
        if self._packs:
            with os_errors("cannot flush", self._layout.packs):
                disk.flush_path(self._layout.packs)
            pause.point("pack.flushed")

    def write_index(self, transaction: Transaction, *, overwrite: bool) -> None:
        """Names the flushed packs and their blobs in `transaction`."""
        for pack in self._packs:
            transaction.put(keys.PACK + pack.id, pack.size.to_bytes(8, "big"))
        transaction.put_all(keys.BLOB, self._locations, overwrite=overwrite)
        self._locations = {}

    def hand_over(self) -> None:
        """Call just before the commit. One that reports failure may have happened, so the packs must stay."""
        self._packs = []

    def abandon(self) -> None:
        self._compressing.abandon()
        self._flushing.abandon()
        for pack in self._packs:
            pack.discard()

    def _close_frame(self) -> None:
        if not self._frame_objects:
            return
        objects, contents = self._frame_objects, self._frame_contents
        self._frame_objects, self._frame_contents, self._frame_size = [], [], 0
        self._compressing.put(partial(compress_frame, contents), partial(self._write_frame, objects))

    def _write_frame(self, objects: list[PackedObject], stored: bytes) -> None:
        if self._open_pack is None:
            self._open_pack = PackWriter(self._layout)
            self._packs.append(self._open_pack)
        frame = self._open_pack.add_frame(stored, objects)
        start = 0
        for item in objects:
            self._locations[item.id] = index.encode_location(frame, start, item.size)
            start += item.size
        if self._open_pack.size >= self._pack_target:
            self._close_pack()

    def _close_pack(self) -> None:
        if self._open_pack is not None:
            pack, self._open_pack = self._open_pack, None
            pack.write_table()
            self.written_bytes += pack.size
            self._flushing.put(pack.flush_and_close, lambda _: None)
