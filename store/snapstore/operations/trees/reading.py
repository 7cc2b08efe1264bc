"""Reads the files of a stored tree: whole, in batches, or at any position."""

import io
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import accumulate
from typing import Any, Protocol, TypeAlias

from snapstore.errors import InputError, os_errors
from snapstore.objects.blobs import BlobReader
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.paths import printable
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.session import Session
from snapstore.work import Work

Contents: TypeAlias = Iterator[tuple[bytes, Iterable[bytes]]]


class Blobs(Protocol):
    """A store's, or a remote's."""

    def read(self, id: bytes) -> bytes: ...

    def chunks(self, id: bytes) -> list[Chunk]: ...


def require_file(path: bytes, entry: TreeEntry) -> TreeEntry:
    if entry.kind not in BLOB_KINDS:
        what = "is a folder" if entry.kind is Kind.DIRECTORY else "could not be read when it was recorded"
        raise InputError("not_a_file", f"{printable(path or b'.')} {what}", "name a file")
    return entry


def contents(session: Session, files: Iterable[tuple[bytes, TreeEntry]]) -> Contents:
    """Each path with the pieces of its content. Small files are read together, each frame of a pack once."""
    blobs = BlobReader(session.objects)
    with os_errors(), Work(session.jobs) as work:
        for path, entry, content in blobs.each(files, LARGEST_UNCHUNKED, work):
            yield path, Pieces(partial(blobs.stream, entry.id, work)) if content is None else (content,)


class Pieces:
    """Reads a large file anew each time that it is iterated."""

    def __init__(self, stream: Callable[[], Iterator[bytes]]) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return self._stream()


class BlobFile(io.RawIOBase):
    """It reads only the chunks that are asked for, and holds one of them."""

    def __init__(self, blobs: Blobs, entry: TreeEntry) -> None:
        self._blobs, self._size, self._position = blobs, entry.size, 0
        is_large = entry.size > LARGEST_UNCHUNKED
        self._chunks = (is_large and blobs.chunks(entry.id)) or [Chunk(entry.id, entry.size)]
        self._starts = [0, *accumulate(chunk.size for chunk in self._chunks)]
        self._held = (-1, b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if position < 0:
            raise ValueError(f"negative seek position {position}")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        index = bisect_right(self._starts, self._position) - 1
        if self._held[0] != index:
            with os_errors():
                self._held = (index, self._blobs.read(self._chunks[index].id))
        start = self._position - self._starts[index]
        piece = memoryview(self._held[1])[start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)
