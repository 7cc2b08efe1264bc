"""Small pieces of text for people: escaped names, counts and sizes."""

import os
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

# Controls, line separators, and marks that reorder text or hide in it.
_UNSAFE = (
    *range(0x20),
    *range(0x7F, 0xA0),
    0x61C,
    0x200B,
    0x200E,
    0x200F,
    *range(0x2028, 0x202F),
    *range(0x2066, 0x206A),
    0xFEFF,
)
_ESCAPES = {
    **{code: f"\\x{code:02x}" if code < 0x80 else f"\\u{code:04x}" for code in _UNSAFE},
    **{0xDC00 + byte: f"\\x{byte:02x}" for byte in range(0x80, 0x100)},
    ord("\n"): "\\n",
    ord("\r"): "\\r",
    ord("\t"): "\\t",
}
_ESCAPES_IN_A_LINE = {**_ESCAPES, ord("\t"): "\t"}
_LONGEST_LINE_SHOWN = 20_000
_LONGEST_MESSAGE = 2000
_WIDEST_COLUMN = 120
MOST_LISTED = 200


def safe(text: str) -> str:
    """Someone else's text, made harmless for a terminal."""
    return text if text.isprintable() else text.translate(_ESCAPES)


def safe_line(line: bytes) -> str:
    """As `safe`, for a line of a file, where tabs are layout."""
    text = line.decode("utf-8", "surrogateescape")
    return text if text.replace("\t", "").isprintable() else text.translate(_ESCAPES_IN_A_LINE)


def shown_line(line: bytes) -> str:
    """As `safe_line`, but no longer than anyone would read."""
    if (rest := len(line) - _LONGEST_LINE_SHOWN) > 0:
        return f"{safe_line(line[:_LONGEST_LINE_SHOWN])}... ({rest:,} more bytes, which a patch shows)"
    return safe_line(line)


def clipped(text: str) -> str:
    """Drops the middle of a very long message, since its cause or its hint may be at either end."""
    half, rest = _LONGEST_MESSAGE // 2, len(text) - _LONGEST_MESSAGE
    return f"{text[:half]}... ({rest:,} more characters) ...{text[-half:]}" if rest > 0 else text


def cut_short(lines: Iterable[str], total: int, most: int = MOST_LISTED) -> Iterator[str]:
    """The first of `total` lines, for a list that is not itself what the user asked for."""
    yield from islice(lines, most)
    if total > most:
        yield f"  and {total - most:,} more; `--json` lists them all"


def encoded_lines(lines: Iterable[str]) -> Iterator[bytes]:
    return (os.fsencode(line) + b"\n" for line in lines)


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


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


def files(number: int, size_bytes: int) -> str:
    return f"{count(number, 'file')} ({size(size_bytes)})"


def time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def short_id(id: str) -> str:
    return id[:12]


def columns(cells: Iterable[Iterable[str]]) -> list[str]:
    """The lines of a table, with every cell escaped."""
    rows = [list(map(safe, row)) for row in cells]
    widths = [min(max(map(width, column)), _WIDEST_COLUMN) for column in zip(*rows, strict=True)]
    return ["  ".join(map(padded, row, widths)).rstrip() for row in rows]
