"""Small pieces of text for people: escaped names, counts and sizes."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

# Controls, line separators, marks that reorder text or hide in it, and bytes that are not UTF-8.
_UNSAFE = "[\0-\x08\n-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff\udc80-\udcff]"
_NAMED = {"\n": "\\n", "\r": "\\r"}


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    if 0xDC80 <= code <= 0xDCFF:
        return f"\\x{code - 0xDC00:02x}"
    return _NAMED.get(match[0]) or (f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}")


def safe(text: str) -> str:
    """Someone else's text, made harmless for a terminal."""
    return text if text.isprintable() else re.sub(_UNSAFE, _escape, text).replace("\t", "\\t")


def safe_line(line: bytes) -> str:
    """As `safe`, for a line of a file, where tabs are layout."""
    text = line.decode("utf-8", "surrogateescape")
    return text if text.replace("\t", "").isprintable() else re.sub(_UNSAFE, _escape, text)


def encoded_lines(lines: Iterable[str]) -> Iterator[bytes]:
    return (os.fsencode(line) + b"\n" for line in lines)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    import unicodedata

    wide = sum(unicodedata.east_asian_width(char) in "WF" for char in text)
    return len(text) + wide - sum(unicodedata.combining(char) != 0 for char in text)


def padded(text: str, columns: int) -> str:
    return text + " " * (columns - width(text))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size(size_bytes: float) -> str:
    if size_bytes < 1024:
        return f"{size_bytes:.0f} B"
    for unit in ("KiB", "MiB", "GiB"):
        size_bytes /= 1024
        if size_bytes < 1024:
            return f"{size_bytes:.1f} {unit}"
    return f"{size_bytes / 1024:.1f} TiB"


def short_id(id: str) -> str:
    return id[:12]


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(padded, row, widths)).rstrip() for row in rows]
