"""Writes stored paths as a tar stream."""

import tarfile
import time
from collections.abc import Iterable, Iterator

from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.work import Work

END = bytes(2 * tarfile.BLOCKSIZE)

_BATCH_BYTES = 4 << 20
_BATCH_FILES = 512
_TYPES = {Kind.DIRECTORY: tarfile.DIRTYPE, Kind.SYMLINK: tarfile.SYMTYPE}


def header(
    path: bytes, kind: Kind, size: int = 0, target: bytes = b"", permissions: int | None = None
) -> bytes:
    """In GNU's format, which every tar reads and which takes any bytes as a name."""
    info = tarfile.TarInfo(path.decode("latin-1"))
    info.type, info.linkname = _TYPES.get(kind, tarfile.REGTYPE), target.decode("latin-1")
    info.size, info.mtime = 0 if kind in _TYPES else size, int(time.time())
    info.mode = permissions or (0o644 if kind is Kind.FILE else 0o755)
    return info.tobuf(tarfile.GNU_FORMAT, "latin-1")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def stored_members(
    objects: ObjectStore,
    entries: Iterable[tuple[bytes, TreeEntry]],
    work: Work,
    private: PrivatePaths | None = None,
) -> Iterator[bytes]:
    """Yields the tar without its end marker, in pieces of a few MiB. No lock is held between pieces."""
    blobs = BlobReader(objects)
    ready: list[tuple[bytes, TreeEntry]] = []
    for batch in _batches(entries):
        blobs.prefetch([entry.id for _, entry in batch if _is_small(entry)], work)
        yield from _written(objects, blobs, ready, private, work)
        ready = batch
    yield from _written(objects, blobs, ready, private, work)


def _is_small(entry: TreeEntry) -> bool:
    return entry.kind in BLOB_KINDS and entry.size <= LARGEST_UNCHUNKED


def _batches(entries: Iterable[tuple[bytes, TreeEntry]]) -> Iterator[list[tuple[bytes, TreeEntry]]]:
    batch, size = [], 0
    for path, entry in entries:
        if entry.kind is not Kind.UNREADABLE:
            batch.append((path, entry))
            size += entry.size if _is_small(entry) else 0
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_FILES:
            yield batch
            batch, size = [], 0
    yield batch


def _written(
    objects: ObjectStore,
    blobs: BlobReader,
    batch: list[tuple[bytes, TreeEntry]],
    private: PrivatePaths | None,
    work: Work,
) -> Iterator[bytes]:
    with objects.lock.held():
        contents = iter(blobs.read_batch([entry.id for _, entry in batch if _is_small(entry)]))
    parts = []
    for path, entry in batch:
        bits = private.bits(path, entry.kind) if private else None
        if entry.kind is Kind.DIRECTORY:
            parts.append(header(path, entry.kind, permissions=bits))
        elif entry.kind is Kind.SYMLINK:
            parts.append(header(path, entry.kind, target=next(contents)))
        elif _is_small(entry):
            parts += [
                header(path, entry.kind, entry.size, permissions=bits),
                next(contents),
                padding(entry.size),
            ]
        else:
            yield b"".join([*parts, header(path, entry.kind, entry.size, permissions=bits)])
            yield from blobs.stream(entry.id)
            parts = [padding(entry.size)]
        if entry.kind in BLOB_KINDS:
            work.advance(1, entry.size)
    yield b"".join(parts)
