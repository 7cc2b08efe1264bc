"""The frozen values that calls return. Paths are relative to the root, with `/`, as `os.fsdecode` gives."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal, TypeAlias

from msgspec import Struct

from snapstore.folder.ignore.selection import Reason
from snapstore.folder.scan.scanner import Omission
from snapstore.history.log import LogKind
from snapstore.objects import paths
from snapstore.objects.trees import Kind, TreeEntry

KindName: TypeAlias = Literal["file", "executable", "symlink", "directory", "unreadable"]

_KIND_NAMES: dict[Kind, KindName] = {
    Kind.FILE: "file",
    Kind.EXECUTABLE: "executable",
    Kind.SYMLINK: "symlink",
    Kind.DIRECTORY: "directory",
    Kind.UNREADABLE: "unreadable",
}
UNREMARKABLE = (Reason.IGNORED, Reason.UNUSUAL_MODE)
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
        """Whether the result lacks something because of it. Paths left out by design do not count."""
        return self.reason in _NOT_BY_DESIGN


class Snapshot(Struct, frozen=True):
    id: str
    entry: int
    project: str
    files: int
    bytes: int
    read_files: int
    stored_bytes: int
    skipped: tuple[Skipped, ...]


class Imported(Struct, frozen=True):
    id: str
    entry: int
    files: int
    bytes: int
    stored_bytes: int
    skipped: tuple[Skipped, ...]


class Transferred(Struct, frozen=True):
    """`files` and `bytes` are the tree's. The other two count what went to and from the remote."""

    id: str
    tag: str | None
    files: int
    bytes: int
    requests: int
    transferred_bytes: int


class Checkout(Struct, frozen=True):
    id: str
    files: int
    bytes: int
    skipped: tuple[Skipped, ...]


class LogEntry(Struct, frozen=True):
    entry: int
    id: str
    kind: LogKind
    time: datetime
    message: str
    labels: dict[str, str]
    run: str | None
    tags: tuple[str, ...]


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


def public_time(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / 1e9, UTC)


def skipped_in_folder(omissions: Iterable[Omission]) -> tuple[Skipped, ...]:
    """What is worth telling about a scan of the user's folder, where `.git` is no news."""
    return tuple(
        Skipped(os.fsdecode(item.path), item.reason.value, item.detail)
        for item in omissions
        if item.reason not in UNREMARKABLE and paths.split(item.path)[1] != b".git"
    )
