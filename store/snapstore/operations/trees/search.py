"""`glob` and `grep` in a stored tree."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import translate
from functools import partial
from itertools import compress, islice

from snapstore import platforms
from snapstore.errors import InputError, MachineError
from snapstore.objects import paths
from snapstore.objects.trees import REGULAR_KINDS, Kind, ReadTree, TreeEntry, children
from snapstore.operations.trees import literals, reading
from snapstore.results.entries import Match, Skipped

_BYTES_THAT_TELL_BINARY = 8000
_BYTE_ORDER_MARK = "\ufeff"
_MOST_ALTERNATIVES = 1000
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_POSIX_CLASS = re.compile(
    r"\[:(?:alnum|alpha|blank|cntrl|digit|graph|lower|print|punct|space|upper|xdigit):]"
)


def glob(
    read: ReadTree, root: TreeEntry, pattern: str, *, with_unreadable: bool = False
) -> Iterator[tuple[bytes, TreeEntry]]:
    """In the order of a walk. It enters only the folders in which something can match.

    `with_unreadable` adds the paths that could not be read, and that may have been such folders.
    """
    if any("/" in choices for choices in _BRACES.findall(pattern)):
        raise InputError("usage", "braces in a glob cannot hold a `/`", "search for each path by itself")
    parts = [part for part in pattern.split("/") if part not in ("", ".")]
    tests = [re.compile("|".join(map(translate, _alternatives(part)))).match for part in parts]

    def with_skips(places: set[int]) -> set[int]:
        """`**` may also stand for no folder at all, except at the end."""
        for place in range(len(parts) - 1):
            if place in places and parts[place] == "**":
                places.add(place + 1)
        return places

    stack = [(b"", iter(children(read, root)), with_skips({0}) - {len(parts)})]
    while stack:
        folder, remaining, places = stack[-1]
        for entry in remaining:
            name, path = os.fsdecode(entry.name), paths.join(folder, entry.name)
            reached = {place + 1 for place in places if tests[place](name)}
            is_folder = entry.kind is Kind.DIRECTORY
            if (len(parts) in reached and (is_folder or not pattern.endswith("/"))) or (
                with_unreadable and entry.kind is Kind.UNREADABLE and reached
            ):
                yield path, entry
            if is_folder and (below := reached - {len(parts)} | {at for at in places if parts[at] == "**"}):
                stack.append((path, iter(children(read, entry)), with_skips(below)))
                break
        else:
            stack.pop()


def _alternatives(part: str) -> list[str]:
    """`*.{c,h}` gives `*.c` and `*.h`. It stays among them, since a name may really have those braces."""
    found = [part]
    for each in found:
        if braces := _BRACES.search(each):
            found += (each[: braces.start()] + one + each[braces.end() :] for one in braces[1].split(","))
        if len(found) > _MOST_ALTERNATIVES:
            raise InputError(
                "usage", "the braces in the glob give too many names", "use `*` for some of them"
            )
    return found


def compiled(pattern: str, *, fixed: bool, ignore_case: bool) -> re.Pattern[str]:
    """It refuses patterns that Python accepts, but that would miss what their author means."""
    if "\n" in pattern and (fixed or not ("[" in pattern or pattern.startswith("(?x"))):
        message = "the pattern has a line break, and lines are searched one at a time"
        raise InputError("usage", message, "search for one of its lines")
    if not fixed and (posix := _POSIX_CLASS.search(pattern)):
        message = f"Python's regular expressions have no {posix[0]}"
        raise InputError("usage", message, r"write `\s`, `\d`, `\w` or a range such as `[a-z]`")
    if not fixed and re.search(r"(?<!\\)(\\\\)*\\[<>]", pattern):
        message = r"in Python's regular expressions, `\<` and `\>` are not the edges of a word"
        raise InputError("usage", message, r"write `\b` for an edge, or `<` and `>` for those characters")
    try:
        return re.compile(re.escape(pattern) if fixed else pattern, re.I if ignore_case else 0)
    except (re.error, OverflowError, RecursionError) as error:
        message = f"'{paths.printable(pattern)}' is not a regular expression: {error}"
        raise InputError("usage", message, "escape the character, or search for a fixed string") from None


def grep_entries(
    contents: Callable[[Iterable[tuple[bytes, TreeEntry]]], reading.Contents],
    entries: Iterable[tuple[bytes, TreeEntry]],
    pattern: re.Pattern[str],
    on_unreadable: Callable[[Skipped], object] | None,
) -> Iterator[Match]:
    unreadable: list[Skipped] = []

    def files() -> Iterator[tuple[bytes, TreeEntry]]:
        for path, entry in entries:
            if entry.kind in REGULAR_KINDS:
                yield path, entry
            elif entry.kind is Kind.UNREADABLE:
                (on_unreadable or unreadable.append)(Skipped(os.fsdecode(path), "unreadable"))

    yield from grep(contents(files()), pattern)
    if unreadable:
        first = paths.printable(unreadable[0].path)
        message = f"{first} could not be read when it was recorded, so it was not searched"
        raise MachineError("unreadable", message, "pass `on_unreadable` to go on without such paths")


def grep(files: Iterable[tuple[bytes, Iterable[bytes]]], pattern: re.Pattern[str]) -> Iterator[Match]:
    """The pattern sees one line at a time, without its line feed. A file's pieces may be read twice."""
    needles, ignores_case = literals.required(pattern), bool(pattern.flags & re.IGNORECASE)
    needle = needles[0] if len(needles) == 1 and not ignores_case else b""
    holds = platforms.containment_test()
    for path, pieces in files:
        if needle and isinstance(pieces, tuple) and len(pieces) == 1 and not holds(pieces[0], needle):
            continue
        # Counting lines costs more than searching them, so a second reading does it, and only up to a match.
        first, counted, again = 1, 0, None
        for position, block in enumerate(_whole_lines(pieces)):
            # Some letters beyond ASCII, such as the Kelvin sign, are another case of an ASCII letter.
            if not needles or (ignores_case and not block.isascii()):
                found = _among_all_lines(block, pattern)
            elif starts := _lines_with(needles, block.lower() if ignores_case else block):
                found = _among_lines(block, starts, pattern)
            else:
                continue
            for index, line in found:
                if counted < position:
                    again = again or _whole_lines(pieces)
                    first += sum(earlier.count(b"\n") for earlier in islice(again, position - counted))
                    counted = position
                yield Match(os.fsdecode(path), first + index, line.removesuffix("\r"))


def _lines_with(needles: list[bytes], block: bytes) -> set[int]:
    """Where each line starts that holds one of them."""
    starts, holds = set(), platforms.containment_test()
    for needle in needles:
        position = block.find(needle) if holds(block, needle) else -1
        while position >= 0:
            starts.add(block.rfind(b"\n", 0, position) + 1)
            end = block.find(b"\n", position)
            position = end if end < 0 else block.find(needle, end + 1)
    return starts


def _among_lines(block: bytes, starts: set[int], pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    index = counted = 0
    for start in sorted(starts):
        end = block.find(b"\n", start)
        line = block[start : None if end < 0 else end].decode(errors="surrogateescape")
        if _matches(pattern, line):
            index, counted = index + block.count(b"\n", counted, start), start
            yield index, line


def _among_all_lines(block: bytes, pattern: re.Pattern[str]) -> Iterator[tuple[int, str]]:
    text = block.decode(errors="surrogateescape")
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    is_plain = "\r" not in text and not text.startswith(_BYTE_ORDER_MARK)
    return compress(enumerate(lines), map(pattern.search if is_plain else partial(_matches, pattern), lines))


def _matches(pattern: re.Pattern[str], line: str) -> object:
    """`^` and `$` also match where an editor shows the line to begin and end."""
    shown = line.removeprefix(_BYTE_ORDER_MARK).removesuffix("\r")
    return pattern.search(line) or (shown != line and pattern.search(shown))


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The content in blocks that end with a line. Nothing for a binary file."""
    held: list[bytes] = []
    for piece in pieces:
        if not held and piece.find(b"\0", 0, _BYTES_THAT_TELL_BINARY) >= 0:
            return
        if held and (end := piece.rfind(b"\n") + 1):
            yield b"".join([*held, memoryview(piece)[:end]])
            held, piece = [], piece[end:]
        held.append(piece)
    yield b"".join(held)
