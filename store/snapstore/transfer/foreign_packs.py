"""Reads the tables and frames of a pack from outside, and trusts none of it."""

from collections.abc import Container, Iterator
from typing import NamedTuple, TypeAlias

import msgspec

from snapstore.objects import index
from snapstore.objects.compression import decompress_frame
from snapstore.objects.ids import ID_SIZE, blob_id
from snapstore.objects.packs import HEADER, TRAILER, DeltaListing, PackedObject

MAX_FRAME_SIZE = 16 << 20
LARGEST_RECORD = 256 << 20
"""A tree or a list of chunks may exceed `MAX_FRAME_SIZE` if it is alone in its frame."""

_IDENTIFY = {family.type: family.identify for family in (index.BLOBS, index.TREES)}

Arrived: TypeAlias = list[tuple[PackedObject, bytes]]
"""Objects with their content. All but the lists of chunks have been checked against their ids."""


class InvalidDataError(Exception):
    """Data from outside is malformed. The caller, which knows the source, turns this into a public error."""


class DamagedFrameError(InvalidDataError):
    def __init__(self, message: str, frame: "ForeignFrame", ids: set[bytes]) -> None:
        """`ids` are all the objects that cannot be read from it."""
        super().__init__(message)
        self.frame, self.ids = frame, ids


class ForeignFrame(NamedTuple):
    offset: int
    stored_size: int
    objects: list[PackedObject]
    base: bytes | None

    @property
    def end(self) -> int:
        return self.offset + self.stored_size

    @property
    def size(self) -> int:
        return sum(item.size for item in self.objects)

    @property
    def share(self) -> float:
        """The bytes that one of its objects takes in the pack, on average."""
        return self.stored_size / len(self.objects) + index.TABLE_LINE_BYTES + len(self.base or b"")

    def cut_from(self, part: bytes, start: int = 0) -> bytes:
        """`part` is the pack from `start` on."""
        return part[self.offset - start : self.end - start]

    def content(self, stored: bytes, base: bytes | None = None) -> bytes:
        try:
            return decompress_frame(stored, self.size, base)
        except ValueError as error:
            raise DamagedFrameError(f"a frame {error}", self, {item.id for item in self.objects}) from None

    def checked(
        self, content: bytes, wanted: Container[bytes] | None = None
    ) -> Iterator[tuple[PackedObject, bytes]]:
        for item, own in self._split(content, wanted):
            if _is_damaged(item, own):
                ids = {each[0].id for each in self._split(content, None) if _is_damaged(*each)}
                raise DamagedFrameError(f"the object {item.id.hex()} does not match its id", self, ids)
            yield item, own

    def _split(self, content: bytes, wanted: Container[bytes] | None) -> Iterator[tuple[PackedObject, bytes]]:
        start = 0
        for item in self.objects:
            if wanted is None or item.id in wanted:
                yield item, content[start : start + item.size]
            start += item.size


def _is_damaged(item: PackedObject, content: bytes) -> bool:
    return item.type in _IDENTIFY and _IDENTIFY[item.type](content) != item.id


def ending_size(tail: bytes) -> int:
    """The size of a pack's table and trailer, from its last bytes."""
    if len(tail) < TRAILER.size:
        raise InvalidDataError("a pack is cut short")
    if (size := TRAILER.unpack(tail[-TRAILER.size :])[0]) > LARGEST_RECORD:
        raise InvalidDataError("a pack gives an impossible size for its table")
    return int(size) + TRAILER.size


def frames_listed(tail: bytes) -> list[ForeignFrame]:
    """`tail` is the end of a pack, from its table or before."""
    table = tail[-ending_size(tail) : -TRAILER.size]
    if blob_id(table) != tail[-ID_SIZE:]:
        raise InvalidDataError("a pack's table does not match its hash")
    try:
        listings = msgspec.msgpack.decode(table, type=list[DeltaListing])
    except msgspec.DecodeError as error:
        raise InvalidDataError(f"a pack's table cannot be read ({error})") from None
    frames, offset = [], len(HEADER)
    for listing in listings:
        _check_listing(listing)
        frames.append(ForeignFrame(offset, listing.stored_size, listing.objects, listing.base))
        offset += listing.stored_size
    return frames


def _check_listing(listing: DeltaListing) -> None:
    objects = listing.objects
    if not objects or any(item.size < 0 or len(item.id) != ID_SIZE for item in objects):
        raise InvalidDataError("a pack's table has an impossible id or size")
    if listing.base is not None and (len(objects) > 1 or len(listing.base) != ID_SIZE):
        raise InvalidDataError("a pack's table has an impossible delta")
    is_one_record = len(objects) == 1 and objects[0].type is not index.BLOBS.type
    largest = LARGEST_RECORD if is_one_record else MAX_FRAME_SIZE
    if sum(item.size for item in objects) > largest or not 0 < listing.stored_size <= largest + (1 << 20):
        raise InvalidDataError("a pack's table gives an impossible size for a frame")
