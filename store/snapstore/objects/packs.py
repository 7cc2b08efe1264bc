"""Pack files: a header, zstd frames, a table of what the frames hold, and a trailer."""

import os
import struct
import threading
from contextlib import suppress
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct, msgpack

from snapstore.errors import damaged, os_errors
from snapstore.objects import disk
from snapstore.objects.ids import blob_id
from snapstore.objects.layout import Layout
from snapstore.objects.transaction import decode_record

HEADER = b"SNAPPACK\0\0\0\1"
TRAILER = struct.Struct(">I32s")
PACK_ID_SIZE = 8
MAX_FRAME_SIZE = 16 << 20

_COMPRESSION_LEVEL = 1

# A compressor or decompressor that threads share crashes the process.
_per_thread = threading.local()


class ObjectType(IntEnum):
    """The store's own packs hold only blobs. Those of bundles and remotes hold all three."""

    BLOB = 0
    TREE = 1
    CHUNK_LIST = 2


class PackedObject(Struct, array_like=True, gc=False):
    type: ObjectType
    id: bytes
    size: int


class FrameListing(Struct, array_like=True):
    stored_size: int
    objects: list[PackedObject]


class Frame(NamedTuple):
    """Where a frame lies, and how large it is in the pack and once decompressed."""

    pack: bytes
    offset: int
    stored_size: int
    size: int


def compress_frame(content: bytes) -> bytes:
    import zstandard

    if not hasattr(_per_thread, "compressor"):
        _per_thread.compressor = zstandard.ZstdCompressor(level=_COMPRESSION_LEVEL)
    stored: bytes = _per_thread.compressor.compress(content)
    return stored


def decompress_frame(stored: bytes, size: int) -> bytes:
    """Raises ValueError, whose text goes on from "a frame"."""
    import zstandard

    if not hasattr(_per_thread, "decompressor"):
        _per_thread.decompressor = zstandard.ZstdDecompressor()
    try:
        # zstandard allocates whatever a frame declares, and ignores any limit that it is given.
        if zstandard.frame_content_size(stored) != size:
            raise ValueError("declares another size than its index")
        content: bytes = _per_thread.decompressor.decompress(stored)
    except zstandard.ZstdError as error:
        raise ValueError(f"cannot be decompressed ({error})") from None
    return content


def read_frame(layout: Layout, frame: Frame) -> bytes:
    """Returns the frame's bytes, which the caller must still check against their ids."""
    path = layout.pack(frame.pack)
    if max(frame.size, frame.stored_size // 2) > MAX_FRAME_SIZE:
        raise damaged(f"the index gives an impossible size for a frame in {path}")
    try:
        return decompress_frame(_read_range(path, frame.offset, frame.stored_size), frame.size)
    except ValueError as error:
        raise damaged(f"a frame in {path} {error}") from None


def ending_for(listings: list[FrameListing]) -> bytes:
    """A pack's table and trailer."""
    table = msgpack.encode(listings)
    return table + TRAILER.pack(len(table), blob_id(table))


def check_size(layout: Layout, pack_id: bytes, expected: int) -> None:
    path = layout.pack(pack_id)
    try:
        size = os.stat(path).st_size
    except FileNotFoundError:
        raise damaged(f"the pack {path} is missing") from None
    if size != expected:
        raise damaged(f"the pack {path} has {size:,} bytes instead of {expected:,}")


def read_table(layout: Layout, pack_id: bytes, size: int) -> list[FrameListing]:
    """Checks all of a pack but its frames, and returns what it says they hold."""
    check_size(layout, pack_id, size)
    path = layout.pack(pack_id)
    table_size, digest = TRAILER.unpack(_read_range(path, max(0, size - TRAILER.size), TRAILER.size))
    table_start = size - TRAILER.size - table_size
    if (
        table_start < len(HEADER)
        or _read_range(path, 0, len(HEADER)) != HEADER
        or blob_id(table := _read_range(path, table_start, table_size)) != digest
    ):
        raise damaged(f"the header or the table of the pack {path} is damaged")
    return decode_record(table, list[FrameListing])


def _read_range(path: str, offset: int, size: int) -> bytes:
    with os_errors("cannot read", path):
        try:
            fd = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            raise damaged(f"the pack {path} is missing") from None
        try:
            data = os.pread(fd, size, offset)
        finally:
            os.close(fd)
    if len(data) != size:
        raise damaged(f"the pack {path} is cut short")
    return data


class PackWriter:
    """Writes one new pack. Until the database names it, it is only garbage."""

    def __init__(self, layout: Layout) -> None:
        self.id = os.urandom(PACK_ID_SIZE)
        self.size = len(HEADER)
        self._path = layout.pack(self.id)
        self._table: list[FrameListing] = []
        with os_errors("cannot create", self._path):
            self._fd: int | None = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o400)

    def place_frame(self, stored: bytes, objects: list[PackedObject]) -> Frame:
        """Says where the frame will lie. The caller then has it written, in the same order."""
        frame = Frame(self.id, self.size, len(stored), sum(item.size for item in objects))
        self.size += len(stored)
        self._table.append(FrameListing(len(stored), objects))
        return frame

    def ending(self) -> bytes:
        """The table and the trailer, which the caller has written last."""
        ending, self._table = ending_for(self._table), []
        self.size += len(ending)
        return ending

    def flush_and_close(self) -> None:
        assert self._fd is not None
        with os_errors("cannot flush", self._path):
            disk.flush(self._fd)
        self._close()

    def discard(self) -> None:
        self._close()
        with suppress(OSError):
            os.unlink(self._path)

    def _close(self) -> None:
        if self._fd is not None:
            fd, self._fd = self._fd, None
            os.close(fd)

    def write(self, data: bytes) -> None:
        assert self._fd is not None
        with os_errors("cannot write", self._path):
            disk.write_all(self._fd, data)
