"""The fixed text that every match of a regular expression holds, so that a search can skip most lines."""

import re
from collections.abc import Iterator
from itertools import groupby
from re import _parser  # type: ignore[attr-defined]
from typing import Any

_SHORTEST_USEFUL = 2
_MOST_ALTERNATIVES = 16


def required(pattern: re.Pattern[str]) -> list[bytes]:
    """Each match holds at least one of these. The list is empty if none are known.

    If the pattern ignores case, they are in lower case, and hold only for ASCII text.
    """
    try:
        found = _best(_parser.parse(pattern.pattern, pattern.flags))
        if pattern.flags & re.IGNORECASE:
            return [text.encode("ascii").lower() for text in found]
        return [text.encode(errors="surrogateescape") for text in found]
    except (UnicodeEncodeError, RecursionError):
        return []


def _best(sequence: Any) -> list[str]:
    def shortest(texts: list[str]) -> int:
        return min(map(len, texts), default=0)

    useful = (texts for texts in _choices(sequence) if shortest(texts) >= _SHORTEST_USEFUL)
    return max(useful, key=lambda texts: shortest(texts) / len(texts), default=[])


def _choices(sequence: Any) -> Iterator[list[str]]:
    """A part of the pattern that is not known here requires nothing, which is always safe."""
    for operator, parts in groupby(sequence, key=lambda part: str(part[0])):
        values = [value for _, value in parts]
        if operator == "LITERAL":
            yield ["".join(map(chr, values))]
        elif operator == "SUBPATTERN":
            yield from (_best(inner) for _, flags, _, inner in values if not flags & re.IGNORECASE)
        elif operator in ("MAX_REPEAT", "MIN_REPEAT"):
            yield from (_best(inner) for least, _, inner in values if least)
        elif operator == "BRANCH":
            for _, branches in values:
                each = list(map(_best, branches))
                if all(each) and sum(map(len, each)) <= _MOST_ALTERNATIVES:
                    yield [text for texts in each for text in texts]
