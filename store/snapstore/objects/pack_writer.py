"""The two ways in which frames reach the disk: in a new pack, or appended to the open one."""

import io
import os
from contextlib import suppress

from snapstore import platforms
from snapstore.errors import os_errors
from snapstore.objects import disk, index, keys, packs
from snapstore.objects.layout import Layout
from snapstore.objects.packs import HEADER_2, PACK_ID_SIZE, FrameListing
from snapstore.objects.transaction import Transaction

PACK_TARGET = 32 << 20


class Segment:
    """Works out the bytes of one segment, and where its objects will lie."""

    def __init__(self, pack_id: bytes, start: int) -> None:
        self.pack_id = pack_id
        self.end = start + len(HEADER_2)
        self._unwritten = [HEADER_2]
        self._table: list[FrameListing] = []

    def add(self, listing: FrameListing, stored: bytes) -> dict[bytes, bytes]:
        """Returns the index's values for the frame's objects."""
        frame = packs.frame_at(self.pack_id, self.end, listing)
        self.end += len(stored)
        self._table.append(listing)
        self._unwritten.append(stored)
        return index.values_in(frame, listing)

    def finish(self) -> None:
        ending, self._table = packs.ending_for(self._table), []
        self.end += len(ending)
        self._unwritten.append(ending)

    def take_unwritten(self) -> list[bytes]:
        pieces, self._unwritten = self._unwritten, []
        return pieces

    def name_in(self, transaction: Transaction) -> None:
        transaction.put(keys.PACK + self.pack_id, self.end.to_bytes(8, "big"))


class NewPack:
    """Until the database names it, it is only garbage."""

    def __init__(self, layout: Layout, mode: int = 0o400) -> None:
        self.segment = Segment(os.urandom(PACK_ID_SIZE), 0)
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


def open_pack_segment(transaction: Transaction) -> Segment | None:
    """A segment that goes on from the open pack's committed end, if there is such a pack with room."""
    pack_id = transaction.get(keys.OPEN_PACK)
    size = None if pack_id is None else transaction.get(keys.PACK + pack_id)
    if pack_id is None or size is None or int.from_bytes(size, "big") >= PACK_TARGET:
        return None
    return Segment(pack_id, int.from_bytes(size, "big"))


def append_segment(layout: Layout, segment: Segment) -> int:
    """The caller holds the write lock until it has committed the pack's new size. Returns the bytes added."""
    data = b"".join(segment.take_unwritten())
    start, path = segment.end - len(data), layout.pack(segment.pack_id)
    has_leftover = packs.check_size(layout, segment.pack_id, start) > start
    with os_errors("cannot write", path), open(path, "r+b", buffering=0) as file:
        if has_leftover:
            file.truncate(start)
        disk.append_flushed(file.fileno(), start, data)
    return len(data)
