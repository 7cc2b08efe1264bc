"""Chooses what to send of a file that can seek, by a request's Range and its conditions (RFC 9110)."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO

_PIECE = 1 << 20
REFUSALS = {
    412: ("etag_changed", "the content no longer has the ETag in If-Match", "download it from the start"),
    416: ("bad_range", "the range lies beyond the end", "Content-Range has the size"),
}


@dataclass(frozen=True)
class Download:
    file: IO[bytes]
    version: str
    """It differs whenever a byte does."""


def choose(
    download: Download, asked: Mapping[str, str], *, is_head: bool
) -> tuple[int, range, dict[str, str]]:
    """Returns the status, the positions to send and the headers."""
    etag, nothing = f'"{download.version}"', range(0)
    headers = {"ETag": etag, "Accept-Ranges": "bytes"}
    if {etag, "*"}.isdisjoint(_listed(asked.get("if-match", "*"))):
        return 412, nothing, headers
    headers["Cache-Control"] = "private, no-cache"
    if not {etag, f"W/{etag}", "*"}.isdisjoint(_listed(asked.get("if-none-match", ""))):
        return 304, nothing, headers
    size = download.file.seek(0, io.SEEK_END)
    may_be_part = not is_head and asked.get("if-range", etag) == etag
    part = _range(asked.get("range", ""), size) if may_be_part else None
    if part is None:
        return 200, nothing if is_head else range(size), {**headers, "Content-Length": str(size)}
    if not part:
        return 416, nothing, {**headers, "Content-Range": f"bytes */{size}"}
    headers |= {
        "Content-Range": f"bytes {part.start}-{part.stop - 1}/{size}",
        "Content-Length": str(len(part)),
    }
    return 206, part, headers


def _listed(header: str) -> list[str]:
    return [each.strip() for each in header.split(",")]


def _range(header: str, size: int) -> range | None:
    """None for all of it, which is also the answer to several ranges and to a malformed one."""
    found = re.fullmatch(r"bytes=([0-9]{0,30})-([0-9]{0,30})", header, re.IGNORECASE)
    first, last = found.groups() if found else ("", "")
    if not first:
        return range(max(0, size - int(last)), size) if last and size else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)


def pieces(download: Download, part: range) -> Iterator[bytes]:
    with download.file as file:
        file.seek(part.start)
        for start in part[::_PIECE]:
            yield file.read(min(_PIECE, part.stop - start))
