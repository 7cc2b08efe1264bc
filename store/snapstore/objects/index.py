"""The values of the index: where in the packs each object lies."""

import struct
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple, TypeAlias

from snapstore.errors import damaged
from snapstore.objects import keys
from snapstore.objects.ids import blob_id, tree_id
from snapstore.objects.packs import DeltaListing, Frame, FrameListing, ObjectType
from snapstore.objects.transaction import Transaction

Find: TypeAlias = Callable[[bytes], bytes | None]
"""Gives the index's value for an id."""

_IN_FRAME = 0
_CHUNKS = 1
_DELTA = 2
_CHUNKS_IN_FRAME = 3
_LEAST_ARRAY_BYTE = 0x90
_FRAME = struct.Struct(">8sIII")
_IN_FRAME_VALUE = struct.Struct(">B8sIIIII")
_DELTA_VALUE = struct.Struct(">B8sIII32s")
_CHUNKS_IN_FRAME_VALUE = struct.Struct(">B8sIII")
_CHUNK = struct.Struct(">32sI")
TABLE_LINE_BYTES = 39
_id_of, _size_of = attrgetter("id"), attrgetter("size")

split_location: Callable[[bytes], tuple[bytes, int, int]] = struct.Struct(f">x{_FRAME.size}sII").unpack
"""The frame, still packed for quick comparison, and the blob's start and size in it."""


class ObjectFamily(NamedTuple):
    """Blobs or trees: how they are named, checked and indexed."""

    noun: str
    identify: Callable[[bytes], bytes]
    type: ObjectType
    stored: bytes
    incomplete: bytes
    """The key prefix of the objects that depend on something lost."""

    def find(self, transaction: Transaction, id: bytes) -> bytes | None:
        return transaction.get(self.stored + id) or transaction.get(self.incomplete + id)


BLOBS = ObjectFamily("blob", blob_id, ObjectType.BLOB, keys.BLOB, keys.INCOMPLETE_BLOB)
TREES = ObjectFamily("tree", tree_id, ObjectType.TREE, keys.TREE, keys.INCOMPLETE_TREE)
FAMILY_BY_PREFIX = {prefix: each for each in (TREES, BLOBS) for prefix in (each.stored, each.incomplete)}


class Location(NamedTuple):
    frame: Frame
    start: int
    size: int
    base: bytes | None = None

    @property
    def stored_share(self) -> float:
        """The object's bytes in its pack, roughly: its part of the frame, and its line in the table."""
        share = self.frame.stored_size * self.size / max(self.frame.size, 1)
        return share + TABLE_LINE_BYTES + len(self.base or b"")


class Chunk(NamedTuple):
    id: bytes
    size: int


def values_in(pack_id: bytes, offset: int, listing: FrameListing) -> Iterable[tuple[bytes, bytes]]:
    """The id and the index's value of each object of the frame that lies there."""
    first, sizes = listing.objects[0], list(map(_size_of, listing.objects))
    frame = pack_id, offset, listing.stored_size, sum(sizes)
    if isinstance(listing, DeltaListing) and listing.base is not None:
        return [(first.id, _DELTA_VALUE.pack(_DELTA, *frame, listing.base))]
    if first.type is ObjectType.CHUNK_LIST:
        return [(first.id, _CHUNKS_IN_FRAME_VALUE.pack(_CHUNKS_IN_FRAME, *frame))]
    values = map(partial(_IN_FRAME_VALUE.pack, _IN_FRAME, *frame), accumulate(sizes, initial=0), sizes)
    return zip(map(_id_of, listing.objects), values, strict=True)


def is_whole_in_frame(value: bytes) -> bool:
    return len(value) == _IN_FRAME_VALUE.size and value[0] == _IN_FRAME


def frame_of(packed: bytes) -> Frame:
    return Frame(*_FRAME.unpack(packed))


def is_chunk_list(value: bytes) -> bool:
    return bool(value) and value[0] in (_CHUNKS, _CHUNKS_IN_FRAME)


def base_of(value: bytes) -> bytes | None:
    return value[1 + _FRAME.size :] if len(value) == _DELTA_VALUE.size and value[0] == _DELTA else None


def locate(id: bytes, value: bytes) -> Location | None:
    """None where the value is the tree or the list of chunks itself, as in format 1."""
    if is_whole_in_frame(value):
        key, start, size = split_location(value)
        return Location(frame_of(key), start, size)
    base = base_of(value)
    if base is not None or (len(value) == _CHUNKS_IN_FRAME_VALUE.size and value[0] == _CHUNKS_IN_FRAME):
        frame = Frame(*_FRAME.unpack_from(value, 1))
        return Location(frame, 0, frame.size, base)
    if value and (value[0] == _CHUNKS or value[0] >= _LEAST_ARRAY_BYTE):
        return None
    raise damaged(f"the index entry of the object {id.hex()} cannot be read")


def chain(id: bytes, value: bytes, find: Find) -> Iterator[tuple[bytes, bytes]]:
    """The id and the value of an object, of its base and so on, down to a whole object."""
    yield id, value
    seen = {id}
    while (base := base_of(value)) is not None:
        found = find(base)
        if found is None or base in seen:
            raise damaged(f"the object {id.hex()} is stored as a change to {base.hex()}, which is missing")
        seen.add(base)
        value = found
        yield base, value


def encode_chunks(chunks: list[Chunk]) -> bytes:
    return bytes([_CHUNKS]) + b"".join(_CHUNK.pack(*chunk) for chunk in chunks)


def decode_chunks(id: bytes, encoded: bytes) -> list[Chunk]:
    if len(encoded) % _CHUNK.size != 1 or encoded[0] != _CHUNKS:
        raise damaged(f"the list of chunks of the blob {id.hex()} cannot be read")
    return [Chunk(*fields) for fields in _CHUNK.iter_unpack(encoded[1:])]
