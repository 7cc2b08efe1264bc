"""Compares two trees. Equal ids end a comparison, so the cost follows the change."""

from collections.abc import Iterable, Iterator
from itertools import compress
from operator import ne
from typing import NamedTuple

from snapstore.objects import paths
from snapstore.objects.trees import Kind, ReadTree, TreeEntry, children


class Difference(NamedTuple):
    """A file or link that differs, or a folder on one side only. A folder and a file never pair up."""

    path: bytes
    old: TreeEntry | None
    new: TreeEntry | None

    @property
    def entry(self) -> TreeEntry:
        entry = self.new or self.old
        assert entry is not None
        return entry

    @property
    def is_unreadable(self) -> bool:
        _, old, new = self
        return bool((old and old.kind is Kind.UNREADABLE) or (new and new.kind is Kind.UNREADABLE))

    @property
    def is_change(self) -> bool:
        """Whether it is listed to users. A folder is listed only if it is added or removed while empty."""
        return not self.is_unreadable and self.entry.entries_below == 0


class PathFilter:
    """Selects some paths, with everything below them."""

    def __init__(self, selected: Iterable[bytes]) -> None:
        self.paths = frozenset(selected)
        self.above = {folder for path in self.paths for folder in paths.parents(path)}

    def selects(self, path: bytes) -> bool:
        return not self.paths or paths.is_within(path, self.paths)


EVERYTHING = PathFilter(())


def differences(
    read_old: ReadTree, old: TreeEntry, read_new: ReadTree, new: TreeEntry, only: PathFilter = EVERYTHING
) -> Iterator[Difference]:
    """In the byte order of the paths, except that a folder comes just before its contents."""

    def below(folder: Difference) -> Iterator[Difference]:
        return _pair(folder.path, children(read_old, folder.old), children(read_new, folder.new))

    stack = [below(Difference(b"", old, new))] if old.id != new.id else []
    while stack:
        difference = next(stack[-1], None)
        if difference is None:
            stack.pop()
            continue
        selected = only.selects(difference.path)
        if difference.is_unreadable:
            if selected or difference.path in only.above:
                yield difference
        elif difference.entry.kind is not Kind.DIRECTORY:
            if selected:
                yield difference
        elif selected or difference.path in only.above:
            if selected and (difference.old is None or difference.new is None):
                yield difference
            stack.append(below(difference))


def _pair(folder: bytes, old: list[TreeEntry], new: list[TreeEntry]) -> Iterator[Difference]:
    # Usually no name has come or gone, and comparing in place is much faster than hashing every entry.
    if len(old) == len(new):
        unequal = list(map(ne, old, new))
        old, new = list(compress(old, unequal)), list(compress(new, unequal))
    old_only, new_only = set(old).difference(new), set(new).difference(old)
    # What could not be read may have been a file or a folder, so it pairs with either.
    unknown = {entry.name for entry in old_only | new_only if entry.kind is Kind.UNREADABLE}

    def by_key(entries: set[TreeEntry]) -> dict[bytes, TreeEntry]:
        return {entry.name if entry.name in unknown else entry.sort_key: entry for entry in entries}

    old_by_key, new_by_key = by_key(old_only), by_key(new_only)
    paired = [
        Difference(paths.join(folder, key.removesuffix(b"/")), old_by_key.get(key), new_by_key.get(key))
        for key in old_by_key.keys() | new_by_key.keys()
    ]
    return iter(sorted(paired, key=_position))


def _position(difference: Difference) -> tuple[bytes, bool]:
    """A folder sorts where its contents do, or where its own path does if it has none."""
    path, old, new = difference
    has_contents = (old and old.entries_below) or (new and new.entries_below)
    return path + b"/" if has_contents else path, old is None
