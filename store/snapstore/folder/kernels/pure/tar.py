"""The loops over a tar's headers, to read them and to write them."""

import re
import struct
from typing import NamedTuple, TypeAlias

Group: TypeAlias = tuple[int, bool, bytes, list[bytes], list[int], list[int], list[memoryview]]
"""Where it ends, whether its members are folders, the path up to their names, and for each member its name,
mode, mtime in nanoseconds and content."""
Traits: TypeAlias = tuple[bytes, int, int, int]
"""A member's type flag, mode, owner and mtime in nanoseconds."""

_BLOCK, _NAME_BYTES = 512, 100
_SECOND, _SECONDS_LIMIT = 10**9, 10**10
_FIELDS = struct.Struct("100s8s8s8s12s12s8sc100s8s64x8s8s155s12x")
_OCTAL = rb" *([0-7]*) *(?:\0|\Z)"
_TIME_RECORD = rb"([0-9]{2}) ([acm])time=([0-9]{1,10})(?:\.([0-9]{0,9}))?\n"


class _Header(NamedTuple):
    type: bytes
    path: bytes
    mode: int
    mtime_ns: int
    start: int
    size: int

    @property
    def end(self) -> int:
        return self.start + self.size + -self.size % _BLOCK


def tar_groups(piece: bytes, start: int, /) -> list[Group]:
    """The members from `start` on, with neighbours of one type and one folder in one group.

    It reads only files and folders that lie wholly in `piece`, have a sound header with octal numbers, and
    have no extension other than pax times. It stops before anything else. Paths are not checked.
    """
    if start < 0:
        raise ValueError("the start is negative")
    groups: list[Group] = []
    view = memoryview(piece)
    while header := _member(piece, start):
        start, is_folder = header.end, header.type == b"5"
        above, slash, name = (header.path.rstrip(b"/") if is_folder else header.path).rpartition(b"/")
        key = (is_folder, above + slash)
        names, modes, mtimes, contents = groups.pop()[3:] if groups and groups[-1][1:3] == key else _columns()
        names.append(name)
        modes.append(header.mode)
        mtimes.append(header.mtime_ns)
        contents.append(view[header.start : header.start + header.size])
        groups.append((start, *key, names, modes, mtimes, contents))
    return groups


def _columns() -> tuple[list[bytes], list[int], list[int], list[memoryview]]:
    return [], [], [], []


def _member(piece: bytes, start: int) -> _Header | None:
    header = _header(piece, start)
    if header and header.type == b"x":
        times = _times(piece[header.start : header.end], header.size) if header.size <= _BLOCK else None
        if times is None or not (header := _header(piece, header.end)):
            return None
        header = header._replace(mtime_ns=times.get(b"m", header.mtime_ns))
    return header if header and (header.type == b"0" or (header.type == b"5" and not header.size)) else None


def _header(piece: bytes, start: int) -> _Header | None:
    if len(block := piece[start : start + _BLOCK]) < _BLOCK:
        return None
    name, *fields, type, _, _, major, minor, prefix = _FIELDS.unpack(block)
    found = map(re.compile(_OCTAL).match, (*fields, major, minor))
    numbers = [int(match[1] or b"0", 8) for match in found if match]
    if len(numbers) < 8:
        return None
    mode, _, _, size, seconds, checksum, _, _ = numbers
    if checksum != _checksum(block) or seconds >= _SECONDS_LIMIT:
        return None
    name, prefix = name.partition(b"\0")[0], prefix.partition(b"\0")[0]
    path = prefix + b"/" + name if prefix else name
    header = _Header(type, path, mode, seconds * _SECOND, start + _BLOCK, size)
    return header if header.end <= len(piece) else None


def _checksum(block: bytes) -> int:
    return sum(block) - sum(block[148:156]) + 8 * ord(" ")


def _times(records: bytes, size: int) -> dict[bytes, int] | None:
    times, position = {}, 0
    while position < size:
        found = re.compile(_TIME_RECORD).match(records, position, size)
        if not found or int(found[1]) != len(found[0]):
            return None
        times[found[2]], position = int(found[3] + (found[4] or b"").ljust(9, b"0")), found.end()
    return None if records[size:].strip(b"\0") else times


def tar_blocks(
    names: tuple[bytes, ...], traits: tuple[Traits, ...], bodies: tuple[bytes | memoryview | int, ...], /
) -> bytes:
    """These members in GNU's format, which takes any bytes as a name. A fraction of a second is a pax record.

    A body is a file's content or a link's target. A number gives only the header of a file of that size.
    """
    parts: list[bytes | memoryview] = []
    for name, (type, mode, owner, mtime_ns), body in zip(names, traits, bodies, strict=True):
        target = b"" if isinstance(body, int) or type == b"0" else bytes(body)
        content = b"" if isinstance(body, int) or type != b"0" else body
        if mtime_ns % _SECOND:
            text = b" mtime=%s%d.%09d\n" % (b"-" * (mtime_ns < 0), *divmod(abs(mtime_ns), _SECOND))
            # A record begins with its own length, which here always has two digits.
            parts += _extension(b"././@PaxHeader", b"x", 0o644, b"%d%s" % (len(text) + 2, text))
        for long_type, text in ((b"K", target), (b"L", name)):
            if len(text) > _NAME_BYTES:
                parts += _extension(b"././@LongLink", long_type, 0, text + b"\0")
        size = body if isinstance(body, int) else len(content)
        header = _block(name, (type, mode, owner, mtime_ns), size, target)
        parts += (header, content, bytes(-len(content) % _BLOCK))
    return b"".join(parts)


def _extension(name: bytes, type: bytes, mode: int, content: bytes) -> list[bytes]:
    return [_block(name, (type, mode, 0, 0), len(content), b""), content, bytes(-len(content) % _BLOCK)]


def _block(name: bytes, traits: Traits, size: int, target: bytes) -> bytes:
    type, mode, owner, mtime_ns = traits
    numbers = map(_number, (mode & 0o7777, owner, owner, size, mtime_ns // _SECOND), (8, 8, 8, 12, 12))
    magic = b"ustar\x0000" if type == b"x" else b"ustar  "
    block = _FIELDS.pack(name, *numbers, b"", type, target, magic, b"", b"", b"")
    return b"%s%06o\0 %s" % (block[:148], _checksum(block), block[156:])


def _number(value: int, size: int) -> bytes:
    """In octal if it fits, and otherwise in GNU's base 256."""
    if 0 <= value < 8 ** (size - 1):
        return b"%0*o" % (size - 1, value)
    return (b"\xff" if value < 0 else b"\x80") + value.to_bytes(size - 1, "big", signed=True)
