"""Gathers objects into frames and frames into packs, compressing and flushing on worker threads."""

from collections.abc import Callable
from functools import partial

from snapstore import pause
from snapstore.errors import os_errors
from snapstore.objects import disk, keys, pack_writer
from snapstore.objects.compression import compress_frame
from snapstore.objects.layout import Layout
from snapstore.objects.pack_writer import PACK_TARGET, NewPack
from snapstore.objects.packs import DeltaListing, FrameListing, ObjectType, PackedObject
from snapstore.objects.transaction import Transaction
from snapstore.work import Pipeline, Work

FRAME_TARGET = 512 << 10

_LARGEST_APPEND = 4 << 20
_LEAST_WRITE = 64 << 10
_QUEUED_WRITES = 16


class FrameBuilder:
    """Gathers objects, and hands each full frame's objects and content to `emit`."""

    def __init__(self, emit: Callable[[list[PackedObject], bytes], None]) -> None:
        self._emit = emit
        self._objects: list[PackedObject] = []
        self._contents: list[bytes] = []
        self._size = 0

    def add(self, id: bytes, content: bytes, kind: ObjectType = ObjectType.BLOB) -> None:
        size = len(content)
        # A large blob gets a frame of its own, so that reading a small neighbour stays cheap.
        if size >= FRAME_TARGET:
            self.close()
        self._objects.append(PackedObject(kind, id, size))
        self._contents.append(content)
        self._size += size
        if self._size >= FRAME_TARGET:
            self.close()

    def close(self) -> None:
        if self._objects:
            # Joining holds the GIL. On a worker it would stall this thread for longer than it takes here.
            objects, content = self._objects, b"".join(self._contents)
            self._objects, self._contents, self._size = [], [], 0
            self._emit(objects, content)


class Packer:
    def __init__(
        self, layout: Layout, work: Work, *, may_append: bool = False, pack_target: int = PACK_TARGET
    ) -> None:
        """With `may_append`, a commit that has little to write adds it to the open pack."""
        self._pack_target = pack_target
        self._layout = layout
        self._may_append = may_append
        self._compressing: Pipeline[bytes] = Pipeline(work, depth=8)
        # One thread keeps the writes in order, and its waits for the disk hold no compression up.
        self._writer = Work()
        self._writing: Pipeline[None] = Pipeline(self._writer, depth=_QUEUED_WRITES)
        # Another flushes each finished pack, so that the next one's writes need not wait for that.
        self._flusher = Work()
        self._flushing: Pipeline[None] = Pipeline(self._flusher)
        self._frames = FrameBuilder(self._compress)
        self._held: list[tuple[FrameListing, bytes]] = []
        """Frames that have no place in a pack yet."""
        self._held_bytes = 0
        self._unfinished_pack: NewPack | None = None
        self._packs: list[NewPack] = []
        self._values: dict[bytes, bytes] = {}
        self.written_bytes = 0

    def add(self, kind: ObjectType, id: bytes, content: bytes) -> None:
        """Adds a whole object. Only blobs share frames."""
        if kind is ObjectType.BLOB:
            self._frames.add(id, content)
        else:
            self.add_frame([PackedObject(kind, id, len(content))], compress_frame(content))

    def add_frame(self, objects: list[PackedObject], stored: bytes, base: bytes | None = None) -> None:
        size = len(stored)
        listing = FrameListing(size, objects) if base is None else DeltaListing(size, objects, base)
        self._held.append((listing, stored))
        self._held_bytes += size
        if self._held_bytes >= (_LARGEST_APPEND if self._will_append else _LEAST_WRITE):
            self._write_held()

    def flush(self) -> None:
        """Brings all that was added to the disk, except what `name_packs` will append."""
        self._frames.close()
        self._compressing.drain()
        if not self._will_append:
            self._write_held()
            self._finish_pack()
            self._writing.drain()
            self._flushing.drain()
            if self._packs:
                self._flush_folder()
        if self._packs or self._held:
            pause.point("pack.flushed")

    def name_packs(self, transaction: Transaction) -> dict[bytes, bytes]:
        """Follows `flush`. Returns each object's value by id, for the caller to put into the index."""
        if self._held:
            self._append_held(transaction)
        for pack in self._packs:
            pack.segment.name_in(transaction)
        values, self._values = self._values, {}
        return values

    def hand_over(self) -> None:
        """Call just before the commit. The packs then stay, since a commit that fails may still stand."""
        self._packs = []

    def close(self) -> None:
        """Deletes the packs that have not been handed over."""
        self._compressing.abandon()
        self._writing.abandon()
        self._flushing.abandon()
        self._writer.close()
        self._flusher.close()
        for pack in self._packs:
            pack.discard()

    @property
    def _will_append(self) -> bool:
        return self._may_append and not self._packs

    def _compress(self, objects: list[PackedObject], content: bytes) -> None:
        self._compressing.put(partial(compress_frame, content), partial(self.add_frame, objects))

    def _place_held(self, segment: pack_writer.Segment) -> None:
        for listing, stored in self._held:
            self._values |= segment.add(listing, stored)
        self._held, self._held_bytes = [], 0

    def _write_held(self) -> None:
        if not self._held:
            return
        if self._unfinished_pack is None:
            self._unfinished_pack = NewPack(self._layout)
            self._packs.append(self._unfinished_pack)
        pack = self._unfinished_pack
        self._place_held(pack.segment)
        self._writing.put(partial(pack.write, pack.segment.take_unwritten()))
        pause.point("pack.frame_written")
        if pack.segment.end >= self._pack_target:
            self._finish_pack()

    def _finish_pack(self) -> None:
        if self._unfinished_pack is not None:
            pack, self._unfinished_pack = self._unfinished_pack, None
            pack.segment.finish()
            flush = partial(self._flushing.put, pack.flush_and_close)
            self._writing.put(partial(pack.write, pack.segment.take_unwritten()), lambda _: flush())
            self.written_bytes += pack.segment.end

    def _append_held(self, transaction: Transaction) -> None:
        segment = pack_writer.open_pack_segment(transaction)
        if segment is None:
            pack = NewPack(self._layout, mode=0o600)
            self._packs.append(pack)
            pack.flush_and_close()
            self._flush_folder()
            segment = pack.segment
            transaction.put(keys.OPEN_PACK, segment.pack_id)
        self._place_held(segment)
        segment.finish()
        self.written_bytes += pack_writer.append_segment(self._layout, segment)
        segment.name_in(transaction)
        pause.point("pack.appended")

    def _flush_folder(self) -> None:
        with os_errors("cannot flush", self._layout.packs):
            disk.flush_path(self._layout.packs)
