"""Gathers objects into frames and frames into packs, compressing and flushing on worker threads."""

import io
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import repeat

from snapstore import pause, platforms
from snapstore.errors import os_errors
from snapstore.objects import disk, index, keys, packs
from snapstore.objects.batching import BatchLimit
from snapstore.objects.compression import compress_densely, compress_frame, compress_quickly, recompress_frame
from snapstore.objects.layout import Layout
from snapstore.objects.packs import (
    DENSE_HEADER,
    HEADER_2,
    DeltaListing,
    FrameListing,
    ObjectType,
    PackedObject,
)
from snapstore.objects.transaction import Transaction
from snapstore.work import Pipeline, Work

PACK_TARGET = 32 << 20
FRAME_TARGET = 512 << 10

_LARGEST_APPEND = 4 << 20
_LEAST_WRITE = 64 << 10
_QUEUED_WRITES = 16


class FrameBuilder:
    """Gathers objects, and hands each full frame's objects and content to `emit`."""

    def __init__(self, emit: Callable[[list[PackedObject], bytes], None], target: int = FRAME_TARGET) -> None:
        self._emit = emit
        self._target = target
        self._objects: list[PackedObject] = []
        self._contents: list[bytes] = []
        self._limit = BatchLimit(target)

    def add(self, id: bytes, content: bytes, kind: ObjectType = ObjectType.BLOB) -> None:
        self.add_all({id: content}, kind)

    def add_all(self, by_id: dict[bytes, bytes], kind: ObjectType = ObjectType.BLOB) -> None:
        contents = list(by_id.values())
        sizes = list(map(len, contents))
        objects = list(map(PackedObject, repeat(kind), by_id, sizes))
        for part, is_full in self._limit.cut(sizes):
            self._objects += objects[part]
            self._contents += contents[part]
            # A large blob gets a frame of its own, so that reading a small neighbour stays cheap.
            if sizes[part.stop - 1] >= self._target:
                large, content = self._objects.pop(), self._contents.pop()
                self.close()
                self._emit([large], content)
            elif is_full:
                self.close()

    def close(self) -> None:
        if self._objects:
            # Joining holds the GIL. On a worker it would stall this thread for longer than it takes here.
            objects, content = self._objects, b"".join(self._contents)
            self._objects, self._contents = [], []
            self._limit.reset()
            self._emit(objects, content)


class _Segment:
    """Works out the bytes of one segment, and where its objects will lie."""

    def __init__(self, pack_id: bytes, start: int, header: bytes = HEADER_2) -> None:
        self.pack_id = pack_id
        self.end = start + len(header)
        self._unwritten = [header]
        self._table: list[FrameListing] = []

    def add(self, listings: list[FrameListing], stored: bytes, values: dict[bytes, bytes]) -> None:
        """Adds frames that lie back to back, and puts the index's values for their objects into `values`."""
        for listing in listings:
            values.update(index.values_in(self.pack_id, self.end, listing))
            self.end += listing.stored_size
        self._table += listings
        self._unwritten.append(stored)

    def finish(self) -> list[bytes]:
        """Returns all that is still unwritten."""
        ending, self._table = packs.ending_for(self._table), []
        self.end += len(ending)
        return [*self.take_unwritten(), ending]

    def take_unwritten(self) -> list[bytes]:
        pieces, self._unwritten = self._unwritten, []
        return pieces

    def name_in(self, transaction: Transaction) -> None:
        transaction.put(keys.PACK + self.pack_id, self.end.to_bytes(8, "big"))


class _NewPack:
    """Until the database names it, it is only garbage."""

    def __init__(self, layout: Layout, mode: int = 0o400, header: bytes = HEADER_2) -> None:
        self.segment = _Segment(os.urandom(packs.PACK_ID_SIZE), 0, header)
        self._path = layout.pack(self.segment.pack_id)
        with os_errors("cannot create", self._path):
            self._file = io.FileIO(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "w")

    def write(self, pieces: list[bytes]) -> None:
        with os_errors("cannot write", self._path):
            disk.write_all(self._file.fileno(), b"".join(pieces))

    def flush_and_close(self) -> None:
        with os_errors("cannot flush", self._path):
            platforms.flush(self._file.fileno())
        self._file.close()

    def discard(self) -> None:
        self._file.close()
        with suppress(OSError):
            os.unlink(self._path)


class Packer:
    def __init__(
        self,
        layout: Layout,
        work: Work,
        *,
        may_append: bool = False,
        pack_target: int = PACK_TARGET,
        is_dense: bool = False,
    ) -> None:
        """With `may_append`, a commit that has little to write adds it to the open pack."""
        self._is_dense = is_dense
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
        self._held: list[tuple[list[FrameListing], bytes]] = []
        """Frames that have no place in a pack yet."""
        self._held_bytes = 0
        self._unfinished_pack: _NewPack | None = None
        self._packs: list[_NewPack] = []
        self._values: dict[bytes, bytes] = {}
        self.written_bytes = 0

    def add(self, kind: ObjectType, id: bytes, content: bytes) -> None:
        """Adds a whole object. Only blobs share frames."""
        if kind is ObjectType.BLOB:
            self._frames.add(id, content)
        else:
            self.add_frame([PackedObject(kind, id, len(content))], compress_frame(content))

    def add_blobs(self, blobs: dict[bytes, bytes]) -> None:
        self._frames.add_all(blobs)

    def add_recompressed(self, objects: list[PackedObject], stored: bytes) -> None:
        recompress = partial(recompress_frame, stored, sum(item.size for item in objects))
        self._compressing.put(recompress, partial(self.add_frame, objects))

    def add_frame(self, objects: list[PackedObject], stored: bytes, base: bytes | None = None) -> None:
        size = len(stored)
        listing = FrameListing(size, objects) if base is None else DeltaListing(size, objects, base)
        self.add_frames([listing], stored)

    def add_frames(self, listings: list[FrameListing], stored: bytes) -> None:
        self._held.append((listings, stored))
        self._held_bytes += len(stored)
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
        compress = compress_densely if self._is_dense else compress_quickly
        self._compressing.put(partial(compress, content), partial(self.add_frame, objects))

    def _place_held(self, segment: _Segment) -> None:
        for listings, stored in self._held:
            segment.add(listings, stored, self._values)
        self._held, self._held_bytes = [], 0

    def _write_held(self) -> None:
        if not self._held:
            return
        if self._unfinished_pack is None:
            self._unfinished_pack = _NewPack(
                self._layout, header=DENSE_HEADER if self._is_dense else HEADER_2
            )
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
            flush = partial(self._flushing.put, pack.flush_and_close)
            self._writing.put(partial(pack.write, pack.segment.finish()), lambda _: flush())
            self.written_bytes += pack.segment.end

    def _append_held(self, transaction: Transaction) -> None:
        """The caller holds the write lock until it has committed the pack's new size."""
        segment = self._next_segment(transaction)
        self._place_held(segment)
        data = b"".join(segment.finish())
        start, path = segment.end - len(data), self._layout.pack(segment.pack_id)
        has_leftover = packs.check_size(self._layout, segment.pack_id, start) > start
        with os_errors("cannot write", path), open(path, "r+b", buffering=0) as file:
            if has_leftover:
                file.truncate(start)
            disk.append_flushed(file.fileno(), start, data)
        self.written_bytes += len(data)
        segment.name_in(transaction)
        pause.point("pack.appended")

    def _next_segment(self, transaction: Transaction) -> _Segment:
        """Goes on from the open pack's committed end, or opens a new pack if that has no room."""
        pack_id = transaction.get(keys.OPEN_PACK)
        size = None if pack_id is None else transaction.get(keys.PACK + pack_id)
        if pack_id is not None and size is not None and int.from_bytes(size, "big") < PACK_TARGET:
            return _Segment(pack_id, int.from_bytes(size, "big"))
        pack = _NewPack(self._layout, mode=0o600)
        self._packs.append(pack)
        pack.flush_and_close()
        self._flush_folder()
        transaction.put(keys.OPEN_PACK, pack.segment.pack_id)
        return pack.segment

    def _flush_folder(self) -> None:
        with os_errors("cannot flush", self._layout.packs):
            disk.flush_path(self._layout.packs)
