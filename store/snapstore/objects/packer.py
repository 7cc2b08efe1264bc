"""Gathers blobs into frames and frames into packs, compressing and flushing on worker threads."""

from functools import partial

from snapstore import pause
from snapstore.errors import os_errors
from snapstore.objects import disk, index, keys
from snapstore.objects.layout import Layout
from snapstore.objects.packs import HEADER, ObjectType, PackedObject, PackWriter, compress_frame
from snapstore.objects.transaction import Transaction
from snapstore.work import Pipeline, Work

FRAME_TARGET = 512 << 10
PACK_TARGET = 32 << 20

_QUEUED_WRITES = 16


class Packer:
    def __init__(self, layout: Layout, work: Work, pack_target: int = PACK_TARGET) -> None:
        self._pack_target = pack_target
        self._layout = layout
        self._compressing: Pipeline[bytes] = Pipeline(work, depth=8)
        # One thread keeps the writes in order, and its waits for the disk hold no compression up.
        self._writer = Work()
        self._writing: Pipeline[None] = Pipeline(self._writer, depth=_QUEUED_WRITES)
        # Another flushes each finished pack, so that the next one's writes need not wait for that.
        self._flusher = Work()
        self._flushing: Pipeline[None] = Pipeline(self._flusher)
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
        self._writing.drain()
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
        self._writing.abandon()
        self._flushing.abandon()
        self._writer.close()
        self._flusher.close()
        for pack in self._packs:
            pack.discard()

    def _close_frame(self) -> None:
        if not self._frame_objects:
            return
        # Joining holds the GIL. On a worker it would stall this thread for longer than it takes here.
        objects, content = self._frame_objects, b"".join(self._frame_contents)
        self._frame_objects, self._frame_contents, self._frame_size = [], [], 0
        self._compressing.put(partial(compress_frame, content), partial(self._write_frame, objects))

    def _write_frame(self, objects: list[PackedObject], stored: bytes) -> None:
        if self._open_pack is None:
            self._open_pack = PackWriter(self._layout)
            self._packs.append(self._open_pack)
            self._writing.put(partial(self._open_pack.write, HEADER))
        self._locations |= index.locations_in(self._open_pack.place_frame(stored, objects), objects)
        self._writing.put(partial(self._open_pack.write, stored))
        pause.point("pack.frame_written")
        if self._open_pack.size >= self._pack_target:
            self._close_pack()

    def _close_pack(self) -> None:
        if self._open_pack is not None:
            pack, self._open_pack = self._open_pack, None
            flush = partial(self._flushing.put, pack.flush_and_close)
            self._writing.put(partial(pack.write, pack.ending()), lambda _: flush())
            self.written_bytes += pack.size
