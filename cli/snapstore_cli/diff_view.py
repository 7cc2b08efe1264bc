"""Diffs for people: the list of files, then each file's changed lines."""

import os
from collections.abc import Iterable, Iterator, Mapping

from snapstore import Change, Diff, Hunk, Line, MachineError, Progress, Skipped
from snapstore_cli import text
from snapstore_cli.console import Console, Palette

MOST_LINES_SHOWN = 5000

_WIDEST_PATH_COLUMN = 60
_WORDS = {"added": "new", "modified": "edited", "deleted": "deleted", "renamed": "moved"}
_COLORS = {"added": "green", "modified": "yellow", "deleted": "red", "renamed": "cyan"}
_LETTERS = {"added": "A", "modified": "M", "deleted": "D", "renamed": "R"}
_LINE_MARKS = {"added": ("+", "green"), "removed": ("-", "red")}
_KIND_CHANGES = {"executable": "now executable", "symlink": "now a link"}


def counted(diff: Diff, console: Console, skipped: list[Skipped] | None = None) -> list[Change]:
    """Lists the changes and has their lines counted, which is the slow part, under a progress display.

    A live file that has changed again since the scan goes to `skipped` instead, if that is given.
    """
    readable = []
    with console.progress() as progress:
        for done, change in enumerate(diff.read_ahead()):
            try:
                if change.added is not None and progress is not None:
                    progress(Progress("comparing", done, 0, None))
                readable.append(change)
            except MachineError as error:
                if skipped is None or error.kind != "unstable":
                    raise
                skipped.append(Skipped(change.path, "unstable", "it changed again while it was compared"))
    return readable


def status_word(status: str, paint: Palette) -> str:
    return paint(_COLORS[status], f"{_WORDS[status]:7}")


def file_list(changes: list[Change], paint: Palette, marks: Mapping[str, str] | None = None) -> Iterator[str]:
    """`marks` has a remark for some paths."""
    if not changes:
        yield "No changes"
        return
    folders = sum(map(_is_folder, changes))
    counted = [
        text.count(n, noun) for n, noun in ((len(changes) - folders, "file"), (folders, "folder")) if n
    ]
    yield paint("bold", f"{' and '.join(counted)} changed")
    yield ""
    yield from file_rows(changes, paint, marks)


def file_rows(changes: list[Change], paint: Palette, marks: Mapping[str, str] | None = None) -> Iterator[str]:
    names = [_name(change) for change in changes]
    column = min(max(map(text.width, names), default=0), _WIDEST_PATH_COLUMN)
    for change, name in zip(changes, names, strict=True):
        word = status_word(change.status, paint)
        mark = paint("yellow", (marks or {}).get(change.path, ""))
        yield f"  {word} {text.padded(name, column)}    {_joined(_summary(change, paint), mark)}".rstrip()
    total = _counts(sum(c.added or 0 for c in changes), sum(c.removed or 0 for c in changes), paint)
    if len(changes) > 1 and total:
        yield f"{'':{column + 14}}{total} in total"


def reading_view(
    changes: list[Change], paint: Palette, context: int, marks: Mapping[str, str] | None = None
) -> Iterator[str]:
    yield from file_list(changes, paint, marks)
    for change in changes:
        changed_lines = (change.added or 0) + (change.removed or 0)
        if not changed_lines:
            continue
        yield ""
        heading = paint("bold", f"-- {_name(change)}")
        yield _joined(heading, paint(_COLORS[change.status], _WORDS[change.status]), _summary(change, paint))
        if changed_lines > MOST_LINES_SHOWN:
            yield paint(
                "dim", f"   {changed_lines:,} changed lines are too many to show; `--patch` has them all"
            )
        else:
            is_link = any(side and side.kind == "symlink" for side in (change.old, change.new))
            yield from _numbered_lines(list(change.hunks(context=context)), paint, is_link)


def name_status(changes: Iterable[Change], *, nul: bool, raw: bool) -> Iterator[bytes]:
    separator, end = ("\0", "\0") if nul else ("\t", "\n")
    for change in changes:
        paths = [change.old.path, change.path] if change.old and change.status == "renamed" else [change.path]
        fields = [_LETTERS[change.status], *(paths if raw else map(text.safe, paths))]
        yield os.fsencode(separator.join(fields) + end)


def terminal_patch(pieces: Iterable[bytes], paint: Palette, *, escape: bool) -> Iterator[bytes]:
    """Each piece is whole lines; a hunk is one piece."""
    for piece in pieces:
        in_hunk = piece.startswith(b"@@ ")
        for line in piece.split(b"\n")[:-1]:
            shown = text.safe_line(line) if escape else os.fsdecode(line)
            if in_hunk:
                style = {b"+": "green", b"-": "red", b"@": "cyan"}.get(line[:1])
            else:
                style = "bold" if line.startswith((b"diff --git ", b"--- ", b"+++ ")) else None
            yield os.fsencode(paint(style, shown) if style else shown) + b"\n"


def _joined(*parts: str) -> str:
    return "  ".join(filter(None, parts))


def _is_folder(change: Change) -> bool:
    return any(side and side.kind == "directory" for side in (change.old, change.new))


def _name(change: Change) -> str:
    if change.old and change.status == "renamed":
        return f"{text.safe(change.old.path)} -> {text.safe(change.path)}"
    return text.safe(change.path) + ("/" if _is_folder(change) else "")


def _counts(added: int, removed: int, paint: Palette) -> str:
    parts = (added and paint("green", f"+{added}"), removed and paint("red", f"-{removed}"))
    return " ".join(part for part in parts if part)


def _summary(change: Change, paint: Palette) -> str:
    old, new = change.old, change.new
    sides = [side for side in (old, new) if side]
    notes = []
    if _is_folder(change):
        notes.append("empty folder")
    elif change.binary and not (old and new and old.id == new.id):
        notes.append("binary, " + " -> ".join(text.size(side.size) for side in sides))
    elif len(sides) == 1 and sides[0].size == 0:
        notes.append("empty")
    if old and new and old.kind != new.kind:
        lost = "no longer a link" if old.kind == "symlink" else "no longer executable"
        notes.append(_KIND_CHANGES.get(new.kind, lost))
    elif sides[0].kind == "symlink":
        notes.append("link")
    elif old is None and sides[0].kind == "executable":
        notes.append("executable")
    return _joined(_counts(change.added or 0, change.removed or 0, paint), paint("dim", ", ".join(notes)))


def _numbered_lines(hunks: list[Hunk], paint: Palette, is_link: bool) -> Iterator[str]:
    last = hunks[-1]
    digits = max(6, 2 + len(str(max(last.old_start + last.old_lines, last.new_start + last.new_lines))))
    # Where every line ends in CRLF that is no news. Otherwise each CR shows, so a change of ends does.
    ended = (line.text for hunk in hunks for line in hunk.lines if line.text.endswith(b"\n"))
    line_end = b"\r\n" if all(line.endswith(b"\r\n") for line in ended) else b"\n"
    for position, hunk in enumerate(hunks):
        if position:
            yield paint("dim", f"{'...':>{digits}}")
        for line in hunk.lines:
            yield _numbered(line, digits, line_end, paint)
            if line.status != "context" and not line.text.endswith(b"\n") and not is_link:
                yield paint("dim", f"{'':{digits}}   (no newline at the end)")


def _numbered(line: Line, digits: int, line_end: bytes, paint: Palette) -> str:
    number = paint("dim", f"{line.new_number or line.old_number:>{digits}}")
    content = text.safe_line(line.text.removesuffix(line_end)).expandtabs(8)
    if line.status == "context":
        return f"{number}   {content}" if content else number
    mark, color = _LINE_MARKS[line.status]
    return f"{number} {paint(color, f'{mark} {content}' if content else mark)}"
