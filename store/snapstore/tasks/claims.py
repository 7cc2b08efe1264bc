"""What a task says that it may edit: paths, folders and globs, each with all that lies below it."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import product

from snapstore.platforms import folded

_ANY_FOLDERS = "**"
_WILDCARDS = frozenset("*?[")

Parts = tuple[str, ...]


def is_glob(text: str) -> bool:
    return not _WILDCARDS.isdisjoint(text)


def _parts(path: bytes) -> Parts:
    return tuple(os.fsdecode(path).split("/")) if path else ()


def _matches(name: str, pattern: str) -> bool:
    # Brackets are also common in real names, such as `[slug]`.
    return name == pattern or fnmatchcase(name, pattern)


def _may_be_one_name(one: str, other: str) -> bool:
    if is_glob(one) and is_glob(other):
        return True
    name, pattern = (other, one) if is_glob(one) else (one, other)
    return _matches(name, pattern) or _matches(folded(name), folded(pattern))


def _may_overlap(one: Parts, other: Parts) -> bool:
    for mine, theirs in zip(one, other, strict=False):
        if _ANY_FOLDERS in (mine, theirs):
            return True
        if not _may_be_one_name(mine, theirs):
            return False
    return True


def _covers(glob: Parts, path: Parts) -> bool:
    """Follows every way of matching at once, so that no pattern takes exponential time."""
    reached = {0}
    for pattern in glob:
        if pattern == _ANY_FOLDERS:
            reached = set(range(min(reached), len(path) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(path) and _matches(path[at], pattern)}
        if not reached:
            return False
    return True


class Claims:
    """The paths that one task may edit. They must be normalised; an empty path or list means all."""

    def __init__(self, paths: Iterable[bytes]) -> None:
        every = [_parts(path) for path in paths] or [()]
        self._globs = [parts for parts in every if any(map(is_glob, parts))]
        self._exact = set(every).difference(self._globs)
        # Locks ignore letter case, since the folder that the work goes back to may do so.
        self._paths = {tuple(map(folded, parts)) for parts in self._exact}
        self._paths_and_above = {parts[:depth] for parts in self._paths for depth in range(len(parts) + 1)}

    def overlaps(self, other: "Claims") -> bool:
        """Whether both could cover one path. In doubt, the answer is yes."""
        if self._paths & other._paths_and_above or other._paths & self._paths_and_above:
            return True
        pairs = [product(self._globs, [*other._globs, *other._exact]), product(self._exact, other._globs)]
        return any(_may_overlap(*pair) for group in pairs for pair in group)

    def covers(self, path: bytes) -> bool:
        parts = _parts(path)
        if any(parts[:depth] in self._exact for depth in range(len(parts) + 1)):
            return True
        return any(_covers(glob, parts) for glob in self._globs)

    def leads_into(self, folder: bytes) -> bool:
        """Whether a claimed path could lie in `folder`, so that the task may create or remove the folder."""
        return any(_may_overlap(_parts(folder), claim) for claim in (*self._exact, *self._globs))
