"""Cuts lines into spans for the page: each a class name, a text, and whether that has changed."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, TypeAlias

from pygments.lexers import get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, String
from pygments.util import ClassNotFound

from snapstore_cli.diffs.word_diff import Piece
from snapstore_cli.output import text

Span: TypeAlias = tuple[str, str]

LARGEST_HIGHLIGHTED = 400_000
_CLASSES: tuple[tuple[Any, str], ...] = (
    (Comment.Preproc, "keyword"),
    (Comment, "comment"),
    (Keyword, "keyword"),
    (String, "string"),
    (Number, "number"),
    *((kind, "name") for kind in (Name.Function, Name.Class, Name.Tag, Name.Decorator, Name.Builtin)),
)
# Some lexers take very long over one long line, as in minified code.
_LONGEST_LEXED_LINE = 2000


def lexed(path: str, content: bytes, last_line: int) -> list[list[Span]]:
    """The spans of each line up to that one, as it is shown. Empty if the language is unknown."""
    lines = [text.shown_line(line.removesuffix(b"\r")) for line in content.split(b"\n")[:last_line]]
    with suppress(ClassNotFound):
        if max(map(len, lines), default=0) <= _LONGEST_LEXED_LINE:
            lexer = get_lexer_for_filename(os.path.basename(path))
            found: list[list[Span]] = [[]]
            for _, token, value in lexer.get_tokens_unprocessed("\n".join(lines) + "\n"):
                name = next((name for kind, name in _CLASSES if token in kind), "")
                first, *rest = value.split("\n")
                found[-1].append((name, first))
                found += ([(name, part)] for part in rest)
            return found
    return []


def spans(line: str, syntax: list[Span], pieces: list[Piece]) -> Iterator[tuple[str, str, bool]]:
    """Colours are used only where they spell the line, so that no lexer can change what is shown."""
    colored = "".join(part for _, part in syntax)
    syntax = [*syntax, ("", line[len(colored) :])] if line.startswith(colored) else [("", line)]
    syntax_ends = _by_end(syntax)
    word_ends = {end: status != "context" for end, status in _by_end(pieces).items()}
    found, name, is_changed = [], "", False
    ends = sorted(syntax_ends.keys() | word_ends.keys(), reverse=True)
    for end, start in zip(ends, [*ends[1:], 0], strict=False):
        name, is_changed = syntax_ends.get(end, name), word_ends.get(end, is_changed)
        found.append((name, line[start:end], is_changed))
    return reversed(found)


def _by_end(spans: Sequence[Span]) -> dict[int, str]:
    ends = accumulate(len(part) for _, part in spans)
    return {end: name for end, (name, part) in zip(ends, spans, strict=True) if part}
