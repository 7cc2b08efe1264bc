"""Reads the members of a tar stream, and refuses damage that `tarfile` alone would silently accept.

A kernel skips ahead over ordinary files and folders. Every other member, and every flaw, is `tarfile`'s.
"""

import re
import tarfile
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import chain
from typing import IO, Any, Self, cast

from snapstore.folder import kernels
from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.transfer.tar.member import (
    Files,
    FlawError,
    Member,
    explained,
    file_member,
    link_member,
    member_path,
    one_by_one,
)
from snapstore.transfer.tar.tar_source import TarSource, decompressed, read_ahead

_LARGEST_EXTENDED_HEADER = 1 << 20
_EXTENDED_HEADERS = (b"x", b"X", b"g", b"L", b"K")
_VOLUME_LABEL = b"V"
_NO_NAMES = frozenset((b"", b".", b".."))
# `git archive` puts the commit's id there. Any other global record may change the members after it.
_IDLE_GLOBAL_RECORDS = {"comment"}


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


def members(stream: IO[bytes], name: str) -> Iterator[Member]:
    return one_by_one(batches(stream, name))


def batches(
    stream: IO[bytes], name: str, strip_components: int = 0, *, with_root: bool = False, ahead: bool = False
) -> Generator[Member | Files, None, None]:
    """The archive is known to be complete only once this iterator is exhausted.

    `with_root` also gives the folder that the paths are relative to, under the empty path.
    With `ahead`, another thread reads and decompresses until this iterator is closed.
    """
    pieces = read_ahead(decompressed(stream)) if ahead else decompressed(stream)
    with explained(name), closing(pieces):
        source = TarSource(pieces)
        archive = tarfile.TarFile(
            fileobj=cast(IO[bytes], source), tarinfo=_StrictHeader, encoding="utf-8", errors="surrogateescape"
        )
        kept = dropped_files = unusual_until = 0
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
            if archive.offset >= unusual_until and archive.pax_headers.keys() <= _IDLE_GLOBAL_RECORDS:
                source.seek(archive.offset)
                usual, unusual_until = _usual_members(source, strip_components)
                archive.offset = source.tell()
                kept += len(usual)
                yield from usual
        # Reading to the very end also makes a decompressor test its checksum.
        if any(rest.strip(b"\0") for rest in chain([source.read(tarfile.BLOCKSIZE)], source.rest())):
            raise FlawError("goes on after its end marker")
        if dropped_files and not kept:
            raise FlawError(f"has nothing left after {strip_components} leading components are stripped")


def _usual_members(source: TarSource, strip_components: int) -> tuple[list[Member | Files], int]:
    """Takes what it can from the present piece. Also returns the offset before which not to try again."""
    usual: list[Member | Files] = []
    groups = kernels.tar_groups(source.piece, source.tell() - source.piece_start)
    for end, are_folders, above, names, modes, mtimes_ns, contents in groups:
        # The kernel's paths are too short to pass a limit.
        parts = [part for part in above.split(b"/") if part not in (b"", b".")]
        is_outside = above.startswith(b"/") or b".." in parts
        if is_outside or len(parts) < strip_components or not _NO_NAMES.isdisjoint(names):
            # Parsing the piece again after each such group could take quadratic time.
            return usual, source.piece_start + groups[-1][0]
        folder = b"/".join(parts[strip_components:])
        if are_folders:
            usual += (
                Member(paths.join(folder, name), Kind.DIRECTORY, mode=mode, mtime_ns=mtime_ns)
                for name, mode, mtime_ns in zip(names, modes, mtimes_ns, strict=True)
            )
        else:
            usual.append(Files(folder, names, modes, mtimes_ns, contents))
        source.seek(source.piece_start + end)
    return usual, 0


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
    path: bytes, header: tarfile.TarInfo, archive: tarfile.TarFile, source: TarSource, name: str, strip: int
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
