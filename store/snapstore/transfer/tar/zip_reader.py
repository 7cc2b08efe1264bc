"""Reads the members of a zip file, under the checks and limits that a tar file gets."""

import calendar
import io
import stat
import zipfile
from collections.abc import Iterator
from itertools import pairwise
from typing import IO

from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.transfer.tar.member import FlawError, Member, explained, file_member, link_member, member_path

_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_MADE_ON_UNIX = 3
_LOCAL_HEADER_BYTES = 30
_LONGEST_END_RECORD = 22 + 0xFFFF


def members(stream: IO[bytes], name: str, strip_components: int) -> Iterator[Member]:
    with explained(name), zipfile.ZipFile(stream) as archive:
        listed = sorted(archive.infolist(), key=lambda info: info.header_offset)
        if _stated_count(stream) not in (len(listed) & 0xFFFF, 0xFFFF):
            raise FlawError("is damaged (its member count does not match its list of members)")
        if listed and listed[0].header_offset < 0:
            raise FlawError("has a member before its start")
        # Overlapping members are how a zip bomb expands a small file to terabytes.
        for first, second in pairwise(listed):
            if first.header_offset + _LOCAL_HEADER_BYTES + first.compress_size > second.header_offset:
                raise FlawError("has members that overlap")
        named = [(member_path(_raw_name(info), strip_components), info) for info in listed]
        if not any(path for path, _ in named) and not all(_is_folder(info) for info in listed):
            raise FlawError(f"has nothing left after {strip_components} leading components are stripped")
        for path, info in named:
            if path:
                yield _member(archive, info, path, name)._replace(mtime_ns=_mtime_ns(info))


def _mtime_ns(info: zipfile.ZipInfo) -> int:
    """A zip file names no time zone. Taking it for UTC gives the same tree everywhere."""
    year, month, *rest = info.date_time
    return calendar.timegm((year, min(max(month, 1), 12), *rest)) * 1_000_000_000


def _stated_count(stream: IO[bytes]) -> int:
    """The member count in the end record, which `zipfile` never compares with what it has found."""
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - _LONGEST_END_RECORD))
    end_record = stream.read().rpartition(b"PK\x05\x06")[2]
    return int.from_bytes(end_record[6:8], "little")


def _raw_name(info: zipfile.ZipInfo) -> bytes:
    """Without the UTF-8 flag, the name is usually raw bytes, which `zipfile` has decoded as cp437."""
    raw = info.orig_filename.encode("utf-8" if info.flag_bits & _UTF8_NAME else "cp437")
    # Some Windows programs put `\` between folders. On Unix it is an ordinary character.
    return raw if info.create_system == _MADE_ON_UNIX else raw.replace(b"\\", b"/")


def _is_folder(info: zipfile.ZipInfo) -> bool:
    return _raw_name(info).endswith(b"/")


def _member(archive: zipfile.ZipFile, info: zipfile.ZipInfo, path: bytes, name: str) -> Member:
    mode = info.external_attr >> 16 if info.create_system == _MADE_ON_UNIX else 0
    if _is_folder(info):
        return Member(path, Kind.DIRECTORY, mode=mode & 0o777)
    if info.flag_bits & _ENCRYPTED:
        raise FlawError("is encrypted")
    # `zipfile` unpacks the other methods with no bound on memory.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise FlawError(f"has {paths.printable(path)}, which is packed by another method than deflate")
    if info.CRC and not info.file_size:
        raise FlawError(f"is damaged ({paths.printable(path)} is empty, but its checksum says otherwise)")
    content = archive.open(info)

    def read_exactly(size: int) -> bytes:
        if len(piece := content.read(size)) < size:
            raise FlawError(f"is damaged ({paths.printable(path)} is shorter than its stated size)")
        return piece

    file = file_member(path, info.file_size, mode & 0o777, read_exactly, name)
    if stat.S_ISLNK(mode):
        return link_member(path, file.read(paths.MAX_PATH_BYTES))
    return Member(path, None) if stat.S_IFMT(mode) in (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFSOCK) else file
