"""`glob` and `grep` in a stored tree."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from snapstore.errors import InputError
from snapstore.objects import paths
from snapstore.objects.trees import Kind, ReadTree, TreeEntry, children
from snapstore.results.entries import Match

_BYTES_THAT_TELL_BINARY = 8000


def glob(read: ReadTree, root: TreeEntry, pattern: str) -> Iterator[tuple[bytes, TreeEntry]]:
    """In the order of a walk. It enters only the folders in which something can match."""
    parts = [part for part in pattern.split("/") if part not in ("", ".")]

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
            reached = {place + 1 for place in places if fnmatchcase(name, parts[place])}
            is_folder = entry.kind is Kind.DIRECTORY
            if len(parts) in reached and (is_folder or not pattern.endswith("/")):
                yield path, entry
            if is_folder and (below := reached - {len(parts)} | {at for at in places if parts[at] == "**"}):
                stack.append((path, iter(children(read, entry)), with_skips(below)))
                break
        else:
            stack.pop()


def compiled(pattern: str, *, fixed: bool, ignore_case: bool) -> re.Pattern[str]:
    try:
        return re.compile(re.escape(pattern) if fixed else pattern, re.M | (re.I if ignore_case else 0))
    except (re.error, OverflowError, RecursionError) as error:
        message = f"'{paths.printable(pattern)}' is not a regular expression: {error}"
        raise InputError("usage", message, "escape the character, or search for a fixed string") from None


def grep(files: Iterable[tuple[bytes, Iterable[bytes]]], pattern: re.Pattern[str]) -> Iterator[Match]:
    for path, pieces in files:
        number = 1
        for block in _whole_lines(pieces):
            text, counted, start = block.decode(errors="surrogateescape"), 0, 0
            while (found := pattern.search(text, start)) and start < len(text):
                start = text.rfind("\n", 0, found.start()) + 1
                end = stop if (stop := text.find("\n", found.start())) >= 0 else len(text)
                # A match that runs into the next line is none, but the line may hold another.
                if start < len(text) and (found.end() <= end or pattern.search(text, start, end)):
                    number, counted = number + text.count("\n", counted, start), start
                    yield Match(os.fsdecode(path), number, text[start:end].removesuffix("\r"))
                start = end + 1
            if not isinstance(pieces, tuple):
                number += text.count("\n", counted)


def _whole_lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The content in blocks that end with a line. Nothing for a binary file."""
    held: list[bytes] = []
    for piece in pieces:
        if not held and piece.find(b"\0", 0, _BYTES_THAT_TELL_BINARY) >= 0:
            return
        if held and (end := piece.rfind(b"\n") + 1):
            yield b"".join([*held, piece[:end]])
            held, piece = [], piece[end:]
        held.append(piece)
    yield b"".join(held)
