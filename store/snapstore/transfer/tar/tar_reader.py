"""Reads the members of a tar stream, and refuses damage that `tarfile` alone would silently accept."""

import io
import re
import tarfile
from collections.abc import Iterator
from typing import IO, Any, Self, cast

from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.transfer.raw_reader import RawReader, Read
from snapstore.transfer.tar.member import FlawError, Member, explained, file_member, link_member, member_path

_LARGEST_EXTENDED_HEADER = 1 << 20
_EXTENDED_HEADERS = (b"x", b"X", b"g", b"L", b"K")
_VOLUME_LABEL = b"V"
_PIECE = 1 << 20
# 1 KiB of input can expand to 32 MiB, which the decompressor returns in one piece.
_ZSTD_INPUT = 1 << 10


def _decompressed(stream: IO[bytes]) -> Read:
    buffered = io.BufferedReader(RawReader(stream.read), _PIECE)
    head = buffered.read(tarfile.BLOCKSIZE)
    whole = io.BufferedReader(RawReader(buffered.read1, head), _PIECE)
    if head[257:262] == b"ustar":
        return whole.read
    if head.startswith(b"\x1f\x8b"):
        import gzip

        return gzip.GzipFile(fileobj=whole).read
    if head.startswith(b"\xfd7zXZ\0"):
        import lzma

        return lzma.LZMAFile(whole).read
    if head.startswith(b"BZh") and head[4:10] == b"1AY&SY":
        import bz2

        return bz2.BZ2File(whole).read
    if head.startswith(b"\x28\xb5\x2f\xfd") or head[1:4] == b"\x2a\x4d\x18":
        pieces = _zstd_pieces(whole.read)
        return io.BufferedReader(RawReader(lambda _: next(pieces, b"")), _PIECE).read
    return whole.read


def _zstd_pieces(read: Read) -> Iterator[bytes]:
    """Decompresses by hand, since zstandard's stream reader silently accepts a truncated frame."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor()
    while pending := read(_ZSTD_INPUT):
        frame = decompressor.decompressobj()
        while True:
            if piece := frame.decompress(pending):
                yield piece
            if frame.eof and not frame.unused_data:
                break
            if frame.eof:
                pending, frame = frame.unused_data, decompressor.decompressobj()
            elif not (pending := read(_ZSTD_INPUT)):
                raise EOFError


class _Forward:
    """Makes a stream look like a file to `tarfile`, whose own stream mode copies each byte several times."""

    def __init__(self, read: Read) -> None:
        self.read_up_to = read
        self._position = 0

    def read(self, size: int) -> bytes:
        piece = self.read_up_to(size)
        self._position += len(piece)
        if len(piece) < size:
            if self._position < tarfile.BLOCKSIZE:
                raise FlawError("is empty, or not a tar archive", "not_a_tar")
            raise FlawError("is cut short: it has no end marker")
        return piece

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        if position < self._position:
            raise FlawError("has members that overlap")
        while self._position < position:
            self.read(min(_PIECE, position - self._position))


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        start = archive.offset
        try:
            header = super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError:
            # After the first member, tarfile would take any broken header for the end.
            flaw = FlawError(f"has a broken header at byte {start:,}")
            raise (flaw if start else FlawError("is not a tar archive", "not_a_tar")) from None
        if header.size < 0:
            raise FlawError("has a member with a negative size")
        return header

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.type in _EXTENDED_HEADERS and not 0 <= self.size <= _LARGEST_EXTENDED_HEADER:
            raise FlawError("has an extended header of more than 1 MiB")
        return super()._proc_member(archive)  # type: ignore[misc]


def members(
    stream: IO[bytes], name: str, strip_components: int = 0, *, with_root: bool = False
) -> Iterator[Member]:
    """The archive is known to be complete only once this iterator is exhausted.

    `with_root` also gives the folder that the paths are relative to, under the empty path.
    """
    with explained(name):
        source = _Forward(_decompressed(stream))
        archive = tarfile.TarFile(
            fileobj=cast(IO[bytes], source), tarinfo=_StrictHeader, encoding="utf-8", errors="surrogateescape"
        )
        kept = dropped_files = 0
        while (header := archive.next()) is not None:
            archive.members.clear()  # type: ignore[attr-defined]
            if header.type != _VOLUME_LABEL and (path := member_path(_raw(header.name), strip_components)):
                kept += 1
                member = _member(path, header, archive, source, name, strip_components)
                yield member._replace(mtime_ns=_mtime_ns(header), attributes=_attributes(header))
            elif with_root and header.isdir() and _depth(header.name) == strip_components:
                yield Member(b"", Kind.DIRECTORY, mode=header.mode, mtime_ns=_mtime_ns(header))
            elif not header.isdir() and header.type != _VOLUME_LABEL:
                dropped_files += 1
        # Reading to the very end also makes a decompressor test its checksum.
        rest = source.read(tarfile.BLOCKSIZE)
        while rest:
            if rest.strip(b"\0"):
                raise FlawError("goes on after its end marker")
            rest = source.read_up_to(_PIECE)
        if dropped_files and not kept:
            raise FlawError(f"has nothing left after {strip_components} leading components are stripped")


def _depth(name: str) -> int:
    return sum(part not in ("", ".") for part in name.split("/"))


def _mtime_ns(header: tarfile.TarInfo) -> int:
    """`tarfile` parses a fraction of a second into a float, which is too coarse for nanoseconds."""
    if found := re.fullmatch(r"(-?[0-9]{1,20})\.([0-9]*)", header.pax_headers.get("mtime", "")):
        return int(found[1] + found[2][:9].ljust(9, "0"))
    return int(header.mtime) * 1_000_000_000 if abs(header.mtime) < 1e20 else 0


def _attributes(header: tarfile.TarInfo) -> str:
    keys = (key for key in header.pax_headers if key.startswith(("SCHILY.xattr.", "SCHILY.acl.")))
    return ", ".join(key.removeprefix("SCHILY.").removeprefix("xattr.") for key in keys)


def _raw(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def _member(
    path: bytes, header: tarfile.TarInfo, archive: tarfile.TarFile, source: _Forward, name: str, strip: int
) -> Member:
    if header.isdir():
        return Member(path, Kind.DIRECTORY, mode=header.mode)
    if header.islnk():
        return Member(path, Kind.FILE, same_as=member_path(_raw(header.linkname), strip), mode=header.mode)
    if header.isdev():
        return Member(path, None, mode=header.mode, is_fifo=header.isfifo())
    if header.issym():
        return link_member(path, _raw(header.linkname))
    if not header.isreg():
        raise FlawError(f"has {paths.printable(path)}, a member of the unknown type {header.type!r}")
    sparse = archive.extractfile(header) if header.issparse() else None
    return file_member(path, header.size, header.mode, (sparse or source).read, name)
