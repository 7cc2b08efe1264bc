"""Diffs for people: the list of files, then each file's changed lines."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

from snapstore import Change, Diff, Hunk, Line, MachineError, Progress, Skipped
from snapstore_cli.diffs import word_diff
from snapstore_cli.output import text
from snapstore_cli.output.console import Console, Palette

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
    readable, progress = [], console.progress()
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


def to_list(diff: Diff, console: Console) -> list[Change]:
    """For `short_list`, which needs no content of the changes that it leaves out."""
    changes = list(diff)
    return counted(diff, console) if len(changes) <= text.MOST_LISTED else changes


def short_list(changes: list[Change], paint: Palette, marks: Mapping[str, str]) -> Iterator[str]:
    """As `file_list`, but a long list is cut short, and begins with the paths that have a remark."""
    if len(changes) <= text.MOST_LISTED:
        return file_list(changes, paint, marks)
    shown = sorted(changes, key=lambda change: change.path not in marks)[: text.MOST_LISTED]
    return chain([_title(changes, paint), ""], text.cut_short(file_rows(shown, paint, marks), len(changes)))


def file_list(changes: list[Change], paint: Palette, marks: Mapping[str, str]) -> Iterator[str]:
    """`marks` has a remark for some paths."""
    if not changes:
        return iter(["No changes"])
    return chain([_title(changes, paint), ""], file_rows(changes, paint, marks))


def _title(changes: list[Change], paint: Palette) -> str:
    folders = sum(map(_is_folder, changes))
    counts = [text.count(n, noun) for n, noun in ((len(changes) - folders, "file"), (folders, "folder")) if n]
    return paint("bold", f"{' and '.join(counts)} changed")


def file_rows(changes: list[Change], paint: Palette, marks: Mapping[str, str]) -> Iterator[str]:
    names = [_name(change) for change in changes]
    column = min(max(map(text.width, names), default=0), _WIDEST_PATH_COLUMN)
    for change, name in zip(changes, names, strict=True):
        word = status_word(change.status, paint)
        mark = paint("yellow", marks.get(change.path, ""))
        yield f"  {word} {text.padded(name, column)}    {_joined(_summary(change, paint), mark)}".rstrip()
    total = _counts(sum(c.added or 0 for c in changes), sum(c.removed or 0 for c in changes), paint)
    if len(changes) > 1 and total:
        yield f"{'':{column + 14}}{total} in total"


def reading_view(
    changes: list[Change], paint: Palette, context: int, marks: Mapping[str, str], *, by_word: bool = False
) -> Iterator[str]:
    yield from file_list(changes, paint, marks)
    for change in filter(changed_lines, changes):
        yield ""
        yield heading(change, paint)
        yield from lines_of(change, paint, context=context, by_word=by_word)


def changed_lines(change: Change) -> int:
    return (change.added or 0) + (change.removed or 0)


def heading(change: Change, paint: Palette, mark: str = "") -> str:
    name, word = paint("bold", f"-- {_name(change)}"), paint(_COLORS[change.status], _WORDS[change.status])
    return _joined(name, word, _summary(change, paint), paint("yellow", mark))


def lines_of(
    change: Change,
    paint: Palette,
    hunks: list[Hunk] | None = None,
    *,
    context: int = 3,
    by_word: bool = False,
) -> Iterator[str]:
    """Those of `hunks`, or else all."""
    if (count := changed_lines(change)) > MOST_LINES_SHOWN:
        yield paint("dim", f"   {count:,} changed lines are too many to show; `snap diff -p` has them all")
    elif count:
        is_link = any(side and side.kind == "symlink" for side in (change.old, change.new))
        yield from _numbered_lines(hunks or list(change.hunks(context=context)), paint, is_link, by_word)


def names(changes: Iterable[Change], *, with_status: bool, nul: bool, raw: bool) -> Iterator[bytes]:
    separator, end = ("\0", "\0") if nul else ("\t", "\n")
    for change in changes:
        origin = [change.old.path] if with_status and change.old and change.status == "renamed" else []
        paths = [*origin, change.path]
        letter = [_LETTERS[change.status]] if with_status else []
        yield os.fsencode(separator.join([*letter, *(paths if raw else map(text.safe, paths))]) + end)


def terminal_patch(pieces: Iterable[bytes], paint: Palette, *, escape: bool) -> Iterator[bytes]:
    """Each piece is whole lines; a hunk is one piece."""
    for piece in pieces:
        in_hunk = piece.startswith(b"@@ ")
        for line in (ended[:-1] for ended in io.BytesIO(piece)):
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
    return _joined(
        _counts(change.added or 0, change.removed or 0, paint), paint("dim", ", ".join(notes(change)))
    )


def notes(change: Change) -> list[str]:
    """What its lines do not show."""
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
    return notes


def line_end(hunks: list[Hunk]) -> bytes:
    """Where every line ends in CRLF that is no news. Otherwise each CR shows, so a change of ends does."""
    ended = (line.text for hunk in hunks for line in hunk.lines if line.text.endswith(b"\n"))
    return b"\r\n" if all(line.endswith(b"\r\n") for line in ended) else b"\n"


def _numbered_lines(hunks: list[Hunk], paint: Palette, is_link: bool, by_word: bool) -> Iterator[str]:
    last, end = hunks[-1], line_end(hunks)
    digits = max(6, 2 + len(str(max(last.old_start + last.old_lines, last.new_start + last.new_lines))))
    for hunk in hunks:
        if hunk is not hunks[0]:
            yield paint("dim", f"{'...':>{digits}}")
        texts = [text.shown_line(line.text.removesuffix(end)).expandtabs(8) for line in hunk.lines]
        pairs = (
            word_diff.paired([line.status for line in hunk.lines], texts) if by_word or paint.enabled else {}
        )
        for position, line in enumerate(hunk.lines):
            number = paint("dim", f"{line.new_number or line.old_number:>{digits}}")
            if not (by_word and position in pairs):
                yield number + _marked(line, texts[position], pairs.get(position), paint)
            elif line.status == "added":
                yield f"{number} ~ {''.join(_in_brackets(*piece, paint) for piece in pairs[position])}"
            if line.status != "context" and not line.text.endswith(b"\n") and not is_link:
                yield paint("dim", f"{'':{digits}}   (no newline at the end)")


def _marked(line: Line, content: str, pieces: list[word_diff.Piece] | None, paint: Palette) -> str:
    if line.status == "context":
        return f"   {content}" if content else ""
    mark, color = _LINE_MARKS[line.status]
    if pieces is None:
        return " " + paint(color, f"{mark} {content}" if content else mark)
    styles = {"context": color, line.status: f"on {color}"}
    own = (paint(styles[status], words) for status, words in pieces if status in styles)
    return f" {paint(color, mark)} {''.join(own)}"


def _in_brackets(status: str, words: str, paint: Palette) -> str:
    if status == "context":
        return words
    return paint("red", f"[-{words}-]") if status == "removed" else paint("green", f"{{+{words}+}}")
