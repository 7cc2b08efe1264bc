"""Writes members as a tar stream, with their content from the store."""

import stat
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import accumulate, islice
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from snapstore.folder import kernels
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import LATEST_MTIME_NS, SECOND
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.work import Work

BLOCK = 512
END = bytes(2 * BLOCK)
HARD_LINK = b"1"
TYPES = {stat.S_IFREG: b"0", stat.S_IFLNK: b"2", stat.S_IFDIR: b"5", stat.S_IFIFO: b"6"}

_FILE = TYPES[stat.S_IFREG]
_TYPE_OF_KIND = {Kind.DIRECTORY: TYPES[stat.S_IFDIR], Kind.SYMLINK: TYPES[stat.S_IFLNK]}
_LONGEST_SHORT_NAME = 100
_LATEST = LATEST_MTIME_NS // SECOND
_BATCH_BYTES = 2 << 20
_BATCH_MEMBERS = 512
_BATCHES_AHEAD = 6


class Traits(NamedTuple):
    type: bytes
    mode: int
    owner: int
    mtime_ns: int


class Outgoing(Struct, gc=False):
    """A member that is yet to be written."""

    name: bytes
    """A folder's ends with `/`."""
    traits: Traits
    blob: bytes = b""
    """The id of a file's content or a link's target."""
    blob_size: int = 0
    same_as: bytes = b""
    """For a hard link, the earlier member."""

    @property
    def is_large(self) -> bool:
        return self.blob_size > LARGEST_UNCHUNKED and self.traits.type == _FILE

    @property
    def size(self) -> int:
        """Of all its blocks. It takes no blob to tell."""
        is_file = self.traits.type == _FILE
        size = BLOCK + _padded(self.blob_size) if is_file else BLOCK
        for length in (len(self.name), 0 if is_file else len(self.same_as) or self.blob_size):
            if length > _LONGEST_SHORT_NAME:
                size += BLOCK + _padded(length + 1)
        return size + 2 * BLOCK if self.traits.mtime_ns % SECOND else size


def _padded(size: int) -> int:
    return size + -size % BLOCK


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


def outgoing(
    entries: Iterable[tuple[bytes, TreeEntry]], traits: dict[Kind, Traits], left_out: set[bytes]
) -> Iterator[Outgoing]:
    """`left_out` gets the paths that could not be read when the tree was recorded."""
    folder, unreadable = Kind.DIRECTORY, Kind.UNREADABLE
    for path, entry in entries:
        if (kind := entry.kind) is folder:
            yield Outgoing(path + b"/", traits[kind])
        elif kind is unreadable:
            left_out.add(path)
        else:
            yield Outgoing(path, traits[kind], entry.id, entry.size)


def pieces(blobs: BlobReader, members: Iterator[Outgoing], work: Work) -> Iterator[bytes]:
    """The tar without its end marker, in pieces of a few MiB at most. It holds no lock."""
    coming: deque[tuple[list[Outgoing], list[bytes], list[bytes]]] = deque()
    batches = _batches(members)
    while True:
        for batch in islice(batches, _BATCHES_AHEAD - len(coming)):
            ids = [] if batch[0].is_large else list(filter(None, map(attrgetter("blob"), batch)))
            coming.append((batch, ids, blobs.prefetch(ids, work)))
        if not coming:
            return
        batch, ids, values = coming.popleft()
        if batch[0].is_large:
            yield from rest_of(batch[0], 0, blobs, work)
        else:
            yield _blocks(batch, iter(blobs.read_prefetched(ids, values)))
        work.advance(len(ids) + batch[0].is_large, sum(map(attrgetter("blob_size"), batch)))


def _batches(members: Iterator[Outgoing]) -> Iterator[list[Outgoing]]:
    """A member that exceeds a batch's size is alone in its batch."""
    while some := list(islice(members, _BATCH_MEMBERS)):
        offsets, start = list(accumulate(map(attrgetter("blob_size"), some), initial=0)), 0
        while start < len(some):
            end = max(start + 1, bisect_right(offsets, offsets[start] + _BATCH_BYTES) - 1)
            yield some[start:end]
            start = end


def _blocks(batch: list[Outgoing], contents: Iterator[bytes | memoryview]) -> bytes:
    bodies = tuple([next(contents) if member.blob else member.same_as for member in batch])
    return kernels.tar_blocks(
        tuple(map(attrgetter("name"), batch)), tuple(map(attrgetter("traits"), batch)), bodies
    )


def rest_of(member: Outgoing, skip: int, blobs: BlobReader, work: Work) -> Iterator[bytes]:
    """The blocks of one member, without their first `skip` bytes."""
    id, size = member.blob, member.blob_size
    if not member.is_large:
        yield _blocks([member], map(blobs.read, [id]))[skip:]
        return
    header = kernels.tar_blocks((member.name,), (member.traits,), (size,))
    yield header[skip:]
    skip = max(0, skip - len(header))
    if not skip:
        yield from blobs.stream(id, work)
    else:
        offset = 0
        for chunk in blobs.chunks(id) or [Chunk(id, size)]:
            if offset + chunk.size > skip:
                yield blobs.read(chunk.id)[max(0, skip - offset) :]
            offset += chunk.size
    yield padding(size)[max(0, skip - size) :]


def header(
    path: bytes,
    kind: Kind,
    size: int = 0,
    target: bytes = b"",
    permissions: int | None = None,
    modified: float | None = None,
) -> bytes:
    """For a guest, in which a path is by default as new as if it had just been made."""
    name = path + b"/" if kind is Kind.DIRECTORY and not path.endswith(b"/") else path
    body = target if kind in _TYPE_OF_KIND else size
    return kernels.tar_blocks((name,), (_guest_traits(kind, permissions, modified),), (body,))


def _guest_traits(kind: Kind, permissions: int | None = None, modified: float | None = None) -> Traits:
    mode = permissions or (0o644 if kind is Kind.FILE else 0o755)
    seconds = int(time.time() if modified is None else modified)
    return Traits(_TYPE_OF_KIND.get(kind, _FILE), mode, 0, max(-_LATEST, min(seconds, _LATEST)) * SECOND)


def stored_members(
    objects: ObjectStore, entries: Iterable[tuple[bytes, TreeEntry]], work: Work
) -> Iterator[bytes]:
    """As `pieces`, for a guest."""
    members = outgoing(entries, {kind: _guest_traits(kind) for kind in Kind}, set())
    return pieces(BlobReader(objects), members, work)
