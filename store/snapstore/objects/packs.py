"""The parts of a pack's segments (a header, zstd frames, a table and a trailer), and reading a frame."""

import errno
import os
import struct
from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct, msgpack

from snapstore.errors import damaged, from_os_error
from snapstore.objects.compression import decompress_frame
from snapstore.objects.ids import blob_id
from snapstore.objects.layout import Layout

MAGIC = b"SNAPPACK\0\0\0"
HEADER = MAGIC + b"\1"
"""Of format 1, in a store, a bundle or a remote."""
HEADER_2 = MAGIC + b"\2"
DENSE_HEADER = MAGIC + b"\3"
"""Of a pack whose frames `gc` has compressed as hard as it ever will."""
TRAILER = struct.Struct(">I32s")
PACK_ID_SIZE = 8


class ObjectType(IntEnum):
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


class DeltaListing(FrameListing):
    """Tables are read as these, since any frame may be a delta. Only a delta is written as one."""

    base: bytes | None = None


class Frame(NamedTuple):
    """Where a frame lies, and how large it is in the pack and once decompressed."""

    pack: bytes
    offset: int
    stored_size: int
    size: int


def ending_for(listings: list[FrameListing]) -> bytes:
    """A segment's table and trailer."""
    table = msgpack.encode(listings)
    return table + TRAILER.pack(len(table), blob_id(table))


def read_frame(layout: Layout, frame: Frame, base: bytes | None = None) -> bytes:
    """Returns the frame's bytes, which the caller must still check against their ids."""
    try:
        return decompress_frame(read_stored(layout, frame), frame.size, base)
    except ValueError as error:
        raise damaged(f"a frame in {layout.pack(frame.pack)} {error}") from None


def read_stored(layout: Layout, frame: Frame) -> bytes:
    path = layout.pack(frame.pack)
    if frame.stored_size > 2 * frame.size + 1024:
        raise damaged(f"the index gives an impossible size for a frame in {path}")
    return read_range(path, frame.offset, frame.stored_size)


def read_range(path: str, offset: int, size: int) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
        try:
            data = os.pread(fd, size, offset)
        finally:
            os.close(fd)
    except FileNotFoundError:
        raise damaged(f"the pack {path} is missing") from None
    except OSError as error:
        # These are how a bad sector, and a file system's own checksum, fail.
        if error.errno in (errno.EIO, errno.EBADMSG):
            raise damaged(f"a part of the pack {path} cannot be read: {error.strerror}") from error
        raise from_os_error(error, "cannot read", path) from error
    if len(data) != size:
        raise damaged(f"the pack {path} is cut short")
    return data


def check_size(layout: Layout, pack_id: bytes, expected: int) -> int:
    """Returns the file's size, which an append that was never committed makes larger."""
    path = layout.pack(pack_id)
    try:
        size = os.stat(path).st_size
    except FileNotFoundError:
        raise damaged(f"the pack {path} is missing") from None
    if size < expected:
        raise damaged(f"the pack {path} has {size:,} bytes instead of {expected:,}")
    return size
