"""Finds the words that differ between the removed and the added lines of a hunk."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal, TypeAlias

Piece: TypeAlias = tuple[Literal["context", "removed", "added"], str]

_WORD = re.compile(r"\w+|\s+|.", re.DOTALL)
_LONGEST_COMPARED = 2000
# In lines that share less than this, nearly everything would be marked, which says nothing.
_LEAST_SHARED = 0.4


def pieces(old: str, new: str) -> list[Piece] | None:
    """Both lines as one sequence. None if they have too little in common."""
    from rapidfuzz.distance import Levenshtein

    if max(len(old), len(new)) > _LONGEST_COMPARED:
        return None
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    found: list[Piece] = []
    for step in Levenshtein.opcodes(old_words, new_words):
        removed = "".join(old_words[step.src_start : step.src_end])
        added = "".join(new_words[step.dest_start : step.dest_end])
        found += [("context", added)] if step.tag == "equal" else [("removed", removed), ("added", added)]
    shared = sum(len(words.strip()) for status, words in found if status == "context")
    is_alike = shared >= _LEAST_SHARED * min(len(old.strip()), len(new.strip()))
    return [piece for piece in found if piece[1]] if is_alike else None


def paired(statuses: Sequence[str], texts: Sequence[str]) -> dict[int, list[Piece]]:
    """By the position of each line that has a counterpart: the pieces that both make up."""
    found = {}
    for removed, added in _counterparts(statuses):
        if (both := pieces(texts[removed], texts[added])) is not None:
            found[removed] = found[added] = both
    return found


def _counterparts(statuses: Sequence[str]) -> Iterator[tuple[int, int]]:
    removed: list[int] = []
    for status, group in groupby(range(len(statuses)), statuses.__getitem__):
        positions = list(group)
        if status == "added":
            yield from zip(removed, positions, strict=False)
        removed = positions if status == "removed" else []
