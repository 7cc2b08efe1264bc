"""Reads packs that come from outside the store, and checks everything in them."""

from typing import NamedTuple

import msgspec

from snapstore.objects.compression import decompress_frame
from snapstore.objects.ids import ID_SIZE, blob_id
from snapstore.objects.packs import HEADER, TRAILER, FrameListing, ObjectType, PackedObject

MAX_FRAME_SIZE = 16 << 20
LARGEST_RECORD = 256 << 20
"""A tree or a chunk list may exceed `MAX_FRAME_SIZE` if it is alone in its frame."""


class InvalidDataError(Exception):
    """Data from outside is malformed. The caller, which knows the source, turns this into a public error."""


class ForeignFrame(NamedTuple):
    offset: int
    stored_size: int
    objects: list[PackedObject]

    @property
    def end(self) -> int:
        return self.offset + self.stored_size

    def content(self, part: bytes, start: int = 0) -> bytes:
        """`part` is the pack from `start` on."""
        stored = part[self.offset - start : self.end - start]
        try:
            return decompress_frame(stored, sum(item.size for item in self.objects))
        except ValueError as error:
            raise InvalidDataError(f"a frame {error}") from None


def frames_listed(ending: bytes) -> list[ForeignFrame]:
    """`ending` is a pack's table and trailer, or the whole pack."""
    if len(ending) < TRAILER.size:
        raise InvalidDataError("a pack is cut short")
    table_size, digest = TRAILER.unpack(ending[-TRAILER.size :])
    table = ending[max(0, len(ending) - TRAILER.size - table_size) : -TRAILER.size]
    if blob_id(table) != digest:
        raise InvalidDataError("a pack's table does not match its hash")
    try:
        listings = msgspec.msgpack.decode(table, type=list[FrameListing])
    except msgspec.DecodeError as error:
        raise InvalidDataError(f"a pack's table cannot be read ({error})") from None
    frames, offset = [], len(HEADER)
    for listing in listings:
        _check_listing(listing)
        frames.append(ForeignFrame(offset, listing.stored_size, listing.objects))
        offset += listing.stored_size
    return frames


def _check_listing(listing: FrameListing) -> None:
    objects = listing.objects
    is_one_record = len(objects) == 1 and objects[0].type is not ObjectType.BLOB
    largest = LARGEST_RECORD if is_one_record else MAX_FRAME_SIZE
    if any(item.size < 0 or len(item.id) != ID_SIZE for item in objects):
        raise InvalidDataError("a pack's table has an impossible id or size")
    if sum(item.size for item in objects) > largest or not 0 < listing.stored_size <= largest + (1 << 20):
        raise InvalidDataError("a pack's table gives an impossible size for a frame")
