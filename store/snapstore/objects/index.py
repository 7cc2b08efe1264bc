"""The values of the blob index: a place in a frame, or a list of chunks."""

import struct
from typing import NamedTuple

from snapstore.errors import damaged
from snapstore.objects.packs import Frame

_IN_FRAME = 0
_CHUNKED = 1
_LOCATION = struct.Struct(">B8sIIIII")
_CHUNK = struct.Struct(">32sI")


class Location(NamedTuple):
    frame: Frame
    start: int
    size: int


class Chunk(NamedTuple):
    id: bytes
    size: int


def encode_location(frame: Frame, start: int, size: int) -> bytes:
    return _LOCATION.pack(_IN_FRAME, *frame, start, size)


def encode_chunks(chunks: list[Chunk]) -> bytes:
    return bytes([_CHUNKED]) + b"".join(_CHUNK.pack(*chunk) for chunk in chunks)


def decode(id: bytes, value: bytes | None) -> Location | list[Chunk]:
    if value is None:
        raise damaged(f"the blob {id.hex()} is missing")
    if len(value) == _LOCATION.size and value[0] == _IN_FRAME:
        _, pack, offset, stored_size, frame_size, start, size = _LOCATION.unpack(value)
        return Location(Frame(pack, offset, stored_size, frame_size), start, size)
    if len(value) % _CHUNK.size == 1 and value[0] == _CHUNKED:
        return [Chunk(*fields) for fields in _CHUNK.iter_unpack(value[1:])]
    raise damaged(f"the index entry of the blob {id.hex()} cannot be read")
