"""The values of the blob index: a place in a frame, or a list of chunks."""

import struct
from typing import NamedTuple

from snapstore.errors import damaged
from snapstore.objects.packs import Frame, PackedObject

_IN_FRAME = 0
_CHUNKED = 1
_LOCATION = struct.Struct(">B8sIIIII")
_FRAME = struct.Struct(">8sIII")
_SPLIT_LOCATION = struct.Struct(f">x{_FRAME.size}sII")
_CHUNK = struct.Struct(">32sI")
_TABLE_LINE_BYTES = 39


class Location(NamedTuple):
    frame: Frame
    start: int
    size: int

    @property
    def stored_share(self) -> float:
        """The blob's bytes in its pack, roughly: its part of the frame, and its line in the table."""
        return self.frame.stored_size * self.size / max(self.frame.size, 1) + _TABLE_LINE_BYTES


class Chunk(NamedTuple):
    id: bytes
    size: int


def locations_in(frame: Frame, objects: list[PackedObject]) -> dict[bytes, bytes]:
    """The index's value for each object of a frame, by id."""
    locations, start = {}, 0
    for item in objects:
        locations[item.id] = _LOCATION.pack(_IN_FRAME, *frame, start, item.size)
        start += item.size
    return locations


def encode_chunks(chunks: list[Chunk]) -> bytes:
    return bytes([_CHUNKED]) + b"".join(_CHUNK.pack(*chunk) for chunk in chunks)


def is_location(value: bytes) -> bool:
    return len(value) == _LOCATION.size and value[0] == _IN_FRAME


def split_location(value: bytes) -> tuple[bytes, int, int]:
    """The frame, still packed for quick comparison, and the blob's start and size in it."""
    fields: tuple[bytes, int, int] = _SPLIT_LOCATION.unpack(value)
    return fields


def frame_of(packed: bytes) -> Frame:
    return Frame(*_FRAME.unpack(packed))


def is_chunk_list(value: bytes) -> bool:
    return value[:1] == bytes([_CHUNKED])


def decode(id: bytes, value: bytes | None) -> Location | list[Chunk]:
    if value is None:
        raise damaged(f"the blob {id.hex()} is missing")
    if is_location(value):
        key, start, size = split_location(value)
        return Location(frame_of(key), start, size)
    if len(value) % _CHUNK.size == 1 and is_chunk_list(value):
        return [Chunk(*fields) for fields in _CHUNK.iter_unpack(value[1:])]
    raise damaged(f"the index entry of the blob {id.hex()} cannot be read")
