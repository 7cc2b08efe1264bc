"""What a pack says it holds. The tables are what the index is checked against, and rebuilt from."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from snapstore.errors import DamageError, damaged, os_errors
from snapstore.objects import index, packs
from snapstore.objects.ids import blob_id
from snapstore.objects.index import BLOBS, TREES, ObjectFamily
from snapstore.objects.layout import Layout
from snapstore.objects.packs import DENSE_HEADER, HEADER, HEADER_2, MAGIC, TRAILER, DeltaListing, ObjectType
from snapstore.objects.transaction import decode_record

_SEARCH_BYTES = 4096


class Copy(NamedTuple):
    """One stored copy of an object."""

    family: ObjectFamily
    id: bytes
    value: bytes


class _Segment(NamedTuple):
    start: int
    end: int
    has_header: bool
    listings: list[DeltaListing]


def read_tables(layout: Layout, pack_id: bytes, size: int) -> list[Copy]:
    """Checks all of a pack's first `size` bytes but its frames."""
    packs.check_size(layout, pack_id, size)
    segments = _segments(layout.pack(pack_id), size)
    if sum(each.end - each.start for each in segments if each.has_header) != size:
        raise damaged(f"a header or a table of the pack {layout.pack(pack_id)} is damaged")
    return list(_copies(pack_id, segments))


def is_dense(layout: Layout, pack_id: bytes) -> bool:
    return packs.read_range(layout.pack(pack_id), 0, len(DENSE_HEADER)) == DENSE_HEADER


def salvage_tables(layout: Layout, pack_id: bytes, size: int) -> tuple[list[Copy], int]:
    """What any valid table in the file lists, and where the last of them ends. `size` is a likely end."""
    path = layout.pack(pack_id)
    if not os.path.isfile(path):
        return [], 0
    beyond = [each for each in _segments(path, os.stat(path).st_size, size) if each.start >= size]
    segments = _segments(path, size) + beyond
    return list(_copies(pack_id, segments)), max((each.end for each in segments), default=0)


def _segments(path: str, end: int, stop: int = 0) -> list[_Segment]:
    """The valid segments that end after `stop`, and at `end` or before it. They are found last first."""
    segments = []
    with os_errors("cannot read", path):
        end = min(end, os.stat(path).st_size)
    while end > stop:
        segment = _segment_ending(path, end)
        if segment is not None:
            segments.append(segment)
        end = _header_before(path, end) if segment is None else segment.start
    return segments[::-1]


def _segment_ending(path: str, end: int) -> _Segment | None:
    table_end, read = end - TRAILER.size, partial(packs.read_range, path)
    if table_end < len(HEADER):
        return None
    with suppress(DamageError):
        table_size, digest = TRAILER.unpack(read(table_end, TRAILER.size))
        table_start = table_end - table_size
        if table_start >= len(HEADER) and blob_id(table := read(table_start, table_size)) == digest:
            listings = decode_record(table, list[DeltaListing])
            start = table_start - sum(listing.stored_size for listing in listings) - len(HEADER)
            if start >= 0:
                return _Segment(start, end, _has_header(path, start), listings)
    return None


def _has_header(path: str, start: int) -> bool:
    with suppress(DamageError):
        return packs.read_range(path, start, len(HEADER)) in (HEADER, HEADER_2, DENSE_HEADER)
    return False


def _header_before(path: str, end: int) -> int:
    """-1 if there is none. It searches in pieces, so that one bad sector hides little."""
    while end >= len(MAGIC):
        start = max(0, end - _SEARCH_BYTES)
        with suppress(DamageError):
            if (found := packs.read_range(path, start, end - start).rfind(MAGIC)) >= 0:
                return start + found
        end = start + len(MAGIC) - 1
    return -1


def _copies(pack_id: bytes, segments: list[_Segment]) -> Iterator[Copy]:
    for segment in segments:
        offset = segment.start + len(HEADER)
        for listing in segment.listings:
            family = TREES if listing.objects[0].type is ObjectType.TREE else BLOBS
            values = dict(index.values_in(pack_id, offset, listing))
            yield from (Copy(family, id, value) for id, value in values.items())
            offset += listing.stored_size
