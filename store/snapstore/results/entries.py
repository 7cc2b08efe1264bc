"""Paths as results report them: relative to the root, separated by `/`, and decoded by `os.fsdecode`."""

import os
from collections.abc import Iterable
from typing import Literal, TypeAlias, cast

from msgspec import Struct

from snapstore.compare.skipped import IGNORED_REASONS, SkippedPath
from snapstore.compare.tree_diff import EVERYTHING, PathFilter
from snapstore.objects.trees import Kind, TreeEntry

KindName: TypeAlias = Literal["file", "executable", "symlink", "directory", "unreadable"]

_KIND_NAMES = {kind: cast(KindName, kind.name.lower()) for kind in Kind}
_NOT_BY_DESIGN = frozenset({"unreadable", "unstable", "outside_project"})


class Entry(Struct, frozen=True):
    """A file, link or folder in a tree. A folder's `size` is that of all its contents."""

    path: str
    kind: KindName
    size: int
    id: str | None
    """The hash of its content, in hex. None for a path that could not be read."""


class Match(Struct, frozen=True):
    """A line that a search found. Lines count from 1, and `text` lacks the line's end."""

    path: str
    line: int
    text: str


class Skipped(Struct, frozen=True):
    """A path that was not recorded or not written. `reason` is a stable code; `detail` is for people."""

    path: str
    reason: str
    detail: str = ""

    @property
    def incomplete(self) -> bool:
        """Whether skipping this path may have left work out of the result.

        True if the path could not be read or kept changing, or if a run changed it outside the project. An
        ignored path counts only if the run may have moved a deleted file into it; `detail` then names it.
        """
        return self.reason in _NOT_BY_DESIGN or (self.reason in IGNORED_REASONS and bool(self.detail))


class Ignored(Struct, frozen=True):
    """An ignored path, and the rule that ignores it."""

    path: str
    is_folder: bool
    source: str
    """The ignore file that has the rule, or `--exclude`."""
    line: int
    pattern: str


def public_entry(path: bytes, entry: TreeEntry) -> Entry:
    id = None if entry.kind is Kind.UNREADABLE else entry.id.hex()
    return Entry(os.fsdecode(path), _KIND_NAMES[entry.kind], entry.size, id)


def public_skipped(skipped: Iterable[SkippedPath]) -> tuple[Skipped, ...]:
    """Sorted by path. If a path is listed twice, its later reason is kept."""
    by_path = {item.path: item for item in skipped}
    return tuple(
        Skipped(os.fsdecode(path), item.reason.value, item.detail) for path, item in sorted(by_path.items())
    )


def skipped_by_write(
    by_write: Iterable[SkippedPath], by_scan: Iterable[SkippedPath], only: PathFilter = EVERYTHING
) -> tuple[Skipped, ...]:
    return public_skipped([*by_write, *(item for item in by_scan if only.selects(item.path))])
