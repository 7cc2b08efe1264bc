"""Writes stored paths as a tar stream for a guest, in which each is as new as if it had just been made."""

import tarfile
import time
from collections.abc import Iterable, Iterator

from snapstore.objects.blobs import BlobReader
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, REGULAR_KINDS, Kind, TreeEntry
from snapstore.work import Work

END = bytes(2 * tarfile.BLOCKSIZE)

_TYPES = {Kind.DIRECTORY: tarfile.DIRTYPE, Kind.SYMLINK: tarfile.SYMTYPE}


def header(
    path: bytes,
    kind: Kind,
    size: int = 0,
    target: bytes = b"",
    permissions: int | None = None,
    modified: float | None = None,
) -> bytes:
    """In GNU's format, which every tar reads and which takes any bytes as a name."""
    info = tarfile.TarInfo(path.decode("latin-1"))
    info.type, info.linkname = _TYPES.get(kind, tarfile.REGTYPE), target.decode("latin-1")
    info.size, info.mtime = 0 if kind in _TYPES else size, int(time.time() if modified is None else modified)
    info.mode = permissions or (0o644 if kind is Kind.FILE else 0o755)
    return info.tobuf(tarfile.GNU_FORMAT, "latin-1")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def stored_members(
    objects: ObjectStore, entries: Iterable[tuple[bytes, TreeEntry]], work: Work
) -> Iterator[bytes]:
    """Yields the tar without its end marker, in pieces of a few MiB. No lock is held between pieces."""
    blobs = BlobReader(objects)
    readable = (item for item in entries if item[1].kind is not Kind.UNREADABLE)
    for batch, small in blobs.in_batches(readable, lambda item: _small_blob(item[1]), work):
        contents, parts = iter(small), []
        for path, entry in batch:
            if entry.kind is Kind.SYMLINK:
                parts.append(header(path, entry.kind, target=next(contents)))
            else:
                parts.append(header(path, entry.kind, entry.size))
            if entry.kind in REGULAR_KINDS:
                if entry.size <= LARGEST_UNCHUNKED:
                    parts.append(next(contents))
                else:
                    yield b"".join(parts)
                    yield from blobs.stream(entry.id)
                    parts = []
                parts.append(padding(entry.size))
            if entry.kind in BLOB_KINDS:
                work.advance(1, entry.size)
        yield b"".join(parts)


def _small_blob(entry: TreeEntry) -> Chunk | None:
    is_small = entry.kind in BLOB_KINDS and entry.size <= LARGEST_UNCHUNKED
    return Chunk(entry.id, entry.size) if is_small else None
