"""The paths in results. They are relative to the root, with `/`, as `os.fsdecode` gives them."""

import os
from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

from snapstore.compare.skipped import IGNORED_REASONS, SkippedPath
from snapstore.compare.tree_diff import EVERYTHING, PathFilter
from snapstore.objects.trees import Kind, TreeEntry

KindName: TypeAlias = Literal["file", "executable", "symlink", "directory", "unreadable"]


_KIND_NAMES: dict[Kind, KindName] = {
    Kind.FILE: "file",
    Kind.EXECUTABLE: "executable",
    Kind.SYMLINK: "symlink",
    Kind.DIRECTORY: "directory",
    Kind.UNREADABLE: "unreadable",
}


_NOT_BY_DESIGN = frozenset({"unreadable", "unstable"})


class Entry(Struct, frozen=True):
    """A path in a tree. A directory's `size` is that of all below it; an unreadable path has no id."""

    path: str
    kind: KindName
    size: int
    id: str | None


class Skipped(Struct, frozen=True):
    """A path that was left out. `reason` is a stable code, and `detail` is for people."""

    path: str
    reason: str
    detail: str = ""

    @property
    def incomplete(self) -> bool:
        """Whether the result lacks something because of it. Paths left out by design do not count.

        An ignored path counts if it may hold a file that the run deleted, which its `detail` then names.
        """
        return self.reason in _NOT_BY_DESIGN or (self.reason in IGNORED_REASONS and bool(self.detail))


class Ignored(Struct, frozen=True):
    """`source` is the ignore file that decides, or `--exclude`."""

    path: str
    is_folder: bool
    source: str
    line: int
    pattern: str


def public_entry(path: bytes, entry: TreeEntry) -> Entry:
    id = None if entry.kind is Kind.UNREADABLE else entry.id.hex()
    return Entry(os.fsdecode(path), _KIND_NAMES[entry.kind], entry.size, id)


def public_skipped(skipped: Iterable[SkippedPath]) -> tuple[Skipped, ...]:
    """In the order of their paths. Of two reasons for one path, the later counts."""
    by_path = {item.path: item for item in skipped}
    return tuple(
        Skipped(os.fsdecode(path), item.reason.value, item.detail) for path, item in sorted(by_path.items())
    )


def skipped_by_write(
    by_write: Iterable[SkippedPath], by_scan: Iterable[SkippedPath], only: PathFilter = EVERYTHING
) -> tuple[Skipped, ...]:
    return public_skipped([*by_write, *(item for item in by_scan if only.selects(item.path))])
