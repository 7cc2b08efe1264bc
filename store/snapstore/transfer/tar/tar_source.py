"""The bytes of a tar, decompressed and in large pieces."""

import io
from collections import deque
from collections.abc import Generator, Iterator
from functools import partial
from itertools import chain
from typing import IO

from snapstore.transfer.raw_reader import RawReader, Read
from snapstore.transfer.tar.member import FlawError
from snapstore.work import Work

_BLOCK = 512
_PIECE = 1 << 20
_PIECES_AHEAD = 4
_PART = 128 << 10
# 1 KiB of input can expand to 32 MiB, which the decompressor returns in one piece.
_ZSTD_INPUT = 1 << 10


def decompressed(stream: IO[bytes]) -> Generator[bytes, None, None]:
    """No piece is empty."""
    head = b""
    while len(head) < _BLOCK and (more := stream.read(_PIECE)):
        head += more
    parts = None if head[257:262] == b"ustar" else _parts(head, stream)
    if parts is not None:
        yield from _gathered(parts)
    elif head:
        yield from chain([head], map(bytes, iter(partial(stream.read, _PIECE), b"")))


def _parts(head: bytes, stream: IO[bytes]) -> Iterator[bytes] | None:
    """None unless the stream is compressed."""
    whole = io.BufferedReader(RawReader(stream.read, head), _PIECE)
    file: io.BufferedIOBase
    if head.startswith(b"\x1f\x8b"):
        import gzip

        file = gzip.GzipFile(fileobj=whole)
    elif head.startswith(b"\xfd7zXZ\0"):
        import lzma

        file = lzma.LZMAFile(whole)  # noqa: SIM115
    elif head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        import bz2

        file = bz2.BZ2File(whole)
    else:
        is_zstd = head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18"
        return _zstd_parts(whole.read) if is_zstd else None
    return iter(partial(file.read1, _PART), b"")


def _zstd_parts(read: Read) -> Iterator[bytes]:
    """Decompresses by hand, since zstandard's stream reader silently accepts a truncated frame."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    while pending := read(_ZSTD_INPUT):
        frame = decompressor.decompressobj()
        while True:
            if part := frame.decompress(pending):
                yield part
            if frame.eof and not frame.unused_data:
                break
            if frame.eof:
                pending, frame = frame.unused_data, decompressor.decompressobj()
            elif not (pending := read(_ZSTD_INPUT)):
                raise EOFError


def _gathered(parts: Iterator[bytes]) -> Iterator[bytes]:
    """What precedes an error comes first, so that the archive's first flaw is the one reported."""
    # The first piece is small, so that a look at the first member decompresses little.
    held, size, wanted = [], 0, 1
    try:
        for part in parts:
            for start in range(0, len(part), _PIECE):
                held.append(part[start : start + _PIECE])
                size += len(held[-1])
                if size >= wanted:
                    yield b"".join(held)
                    held, size, wanted = [], 0, _PIECE
    except Exception:
        yield from filter(None, [b"".join(held)])
        raise
    yield from filter(None, [b"".join(held)])


def read_ahead(pieces: Iterator[bytes]) -> Generator[bytes, None, None]:
    """Takes the pieces on another thread. Close it before the file that they come from."""
    with Work() as beside:
        take = partial(beside.submit, partial(next, pieces, b""))
        coming = deque(take() for _ in range(_PIECES_AHEAD))
        try:
            while piece := coming[0].result():
                coming.popleft()
                coming.append(take())
                yield piece
        finally:
            for future in reversed(coming):
                future.abandon()


class TarSource:
    """Makes pieces look like a file to `tarfile`, whose own stream mode copies each byte several times."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = pieces
        self.piece = b""
        self.piece_start = 0
        self._position = 0

    def read(self, size: int) -> bytes:
        return b"".join(self._advance(size))

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise FlawError("has members that overlap")
        if position <= self.piece_start + len(self.piece):
            self._position = position
        else:
            deque(self._advance(position - self._position), maxlen=0)

    def rest(self) -> Iterator[bytes]:
        return chain([self.piece[self._position - self.piece_start :]], self._pieces)

    def _advance(self, size: int) -> Iterator[memoryview]:
        while size > 0:
            if self._position == self.piece_start + len(self.piece):
                self.piece, self.piece_start = next(self._pieces, b""), self._position
                if not self.piece:
                    if self._position < _BLOCK:
                        raise FlawError("is empty, or not a tar archive", "not_a_tar")
                    raise FlawError("is cut short: it has no end marker")
            start = self._position - self.piece_start
            part = memoryview(self.piece)[start : start + size]
            self._position += len(part)
            size -= len(part)
            yield part
