"""One changed file for the page: its hunks a page at a time, its unchanged lines, and its content."""

import io
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import Literal, NamedTuple

from msgspec import structs

from snapstore import Change, Hunk, InputError, Line
from snapstore_cli.diffs import diff_view, word_diff
from snapstore_cli.output import documents, text
from snapstore_cli.output.documents import Document
from snapstore_cli.server import schemas
from snapstore_cli.server.review import highlight, subjects
from snapstore_cli.server.routes import Call

_LINES_OF_FIRST_PAGE = 200
_LINES_OF_A_PAGE = 1000
_LINES_OF_A_PART = 100


class File(subjects.Subject):
    path: bytes = b""
    old_path: bytes = b""
    id: str = ""


class FilePage(File):
    page: schemas.Count = 0


class Range(File):
    start: schemas.Count = 1
    end: schemas.Count = 1


class Content(File):
    side: Literal["old", "new"] = "new"


class _Part(NamedTuple):
    """A hunk, or some lines of a long one."""

    hunk: Hunk
    lines: list[Line]


_Page = tuple[list[_Part], bool]

_last_paged: tuple[str, list[_Page]] = "", []
"""The pages of the long file that is being read, with its change's id, which names both texts."""


def _change(call: Call) -> Change:
    query = call.query
    try:
        diff = subjects.diff_of(call, [query.path, query.old_path], renames=bool(query.old_path))
    except InputError as error:
        raise subjects.changed_meanwhile() if error.kind == "unknown_path" else error from None
    if (change := next((change for change in diff if change.id == query.id), None)) is None:
        raise subjects.changed_meanwhile()
    return change


def _syntax(change: Change, side: Literal["old", "new"], last_line: int) -> list[list[highlight.Span]]:
    entry = change.old if side == "old" else change.new
    if entry is None or entry.size > highlight.LARGEST_HIGHLIGHTED or not last_line:
        return []
    return highlight.lexed(entry.path, b"".join(change.read(side)), last_line)


def get_page(call: Call) -> Document:
    change = _change(call)
    # Finding the hunks first compares the texts, which the counts of lines then need not read again.
    parts, has_more = _page(change, call.query.page)
    lines = [line for part in parts for line in part.lines]
    old = _syntax(
        change, "old", max((line.old_number or 0 for line in lines if not line.new_number), default=0)
    )
    new = _syntax(change, "new", max((line.new_number or 0 for line in lines), default=0))
    return {
        **documents.document(documents.change(change)),
        "notes": diff_view.notes(change),
        "parts": [_part(part, old, new) for part in parts],
        "has_more": has_more,
    }


def _page(change: Change, number: int) -> _Page:
    """The first is made alone. The others are made together, or each would compare the whole file again."""
    global _last_paged
    if number == 0:
        return next(_pages(change.hunks()))
    id, pages = _last_paged
    if id != change.id:
        pages = list(_pages(change.hunks()))
        _last_paged = change.id, pages
    return pages[number] if number < len(pages) else ([], False)


def _pages(hunks: Iterable[Hunk]) -> Iterator[_Page]:
    page: list[_Part] = []
    room = _LINES_OF_FIRST_PAGE
    for part in (_Part(hunk, lines) for hunk in hunks for lines in _cut(hunk.lines)):
        if room <= 0:
            yield page, True
            page, room = [], _LINES_OF_A_PAGE
        page.append(part)
        room -= len(part.lines)
    yield page, False


def _cut(lines: list[Line]) -> Iterator[list[Line]]:
    """Cuts a long hunk so that removed lines stay beside the lines that replace them."""
    part: list[Line] = []
    for _, run in groupby(lines, lambda line: line.status == "context"):
        stretch = list(run)
        before, after = (
            [line for line in stretch if (line.status == "added") == new] for new in (False, True)
        )
        for start in range(0, max(len(before), len(after)), _LINES_OF_A_PART):
            if len(part) >= _LINES_OF_A_PART:
                yield part
                part = []
            part += before[start : start + _LINES_OF_A_PART] + after[start : start + _LINES_OF_A_PART]
    yield part


def _part(part: _Part, old: list[list[highlight.Span]], new: list[list[highlight.Span]]) -> Document:
    line_end = diff_view.line_end([structs.replace(part.hunk, lines=part.lines)])
    texts = [text.shown_line(line.text.removesuffix(line_end)) for line in part.lines]
    pairs = word_diff.paired([line.status for line in part.lines], texts)
    lines = []
    for position, line in enumerate(part.lines):
        syntax, number = (new, line.new_number) if line.new_number else (old, line.old_number or 0)
        pieces = [piece for piece in pairs.get(position, ()) if piece[0] in ("context", line.status)]
        spans = highlight.spans(texts[position], syntax[number - 1] if number <= len(syntax) else [], pieces)
        place = {"status": line.status, "old": line.old_number, "new": line.new_number}
        lines.append({**place, "spans": list(spans), "ends": line.text.endswith(b"\n")})
    return {**structs.asdict(part.hunk), "lines": lines}


def list_hunks(call: Call) -> Document:
    return {"ids": [hunk.id for hunk in _change(call).hunks()]}


def get_lines(call: Call) -> Document:
    """Unchanged ones, by their numbers in the new text."""
    change, start = _change(call), max(1, call.query.start)
    end = min(call.query.end, start + _LINES_OF_A_PAGE)
    content = io.BytesIO(b"" if change.binary else b"".join(change.read("new")))
    syntax = _syntax(change, "new", end)
    lines = []
    for number, line in enumerate(islice(content, start - 1, end), start):
        shown = text.shown_line(line.removesuffix(b"\n").removesuffix(b"\r"))
        lines.append(list(highlight.spans(shown, syntax[number - 1] if number <= len(syntax) else [], [])))
    return {"lines": lines}


def get_content(call: Call) -> Iterator[bytes]:
    return _change(call).read(call.query.side)
