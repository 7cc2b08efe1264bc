"""Trees: their entries, their encoding, and walks over them."""

from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from operator import attrgetter
from typing import TypeAlias

from msgspec import Struct, msgpack

from snapstore.errors import limit_passed
from snapstore.objects import paths
from snapstore.objects.ids import NO_ID, tree_id
from snapstore.remedies import use_option

MAX_ENTRIES = 50_000_000


class Kind(IntEnum):
    FILE = 0
    EXECUTABLE = 1
    SYMLINK = 2
    DIRECTORY = 3
    UNREADABLE = 4


# Looking a member up on its enum takes longer than the rest of `sort_key`.
_DIRECTORY = Kind.DIRECTORY
REGULAR_KINDS = (Kind.FILE, Kind.EXECUTABLE)
BLOB_KINDS = (*REGULAR_KINDS, Kind.SYMLINK)


class TreeEntry(Struct, array_like=True, frozen=True, gc=False):
    """One name in a tree. These fields are hashed: adding or moving one changes every id."""

    name: bytes
    kind: Kind
    id: bytes
    size: int
    entries_below: int = 0
    files_below: int = 0

    @property
    def sort_key(self) -> bytes:
        return self.name + b"/" if self.kind is _DIRECTORY else self.name


ReadTree: TypeAlias = Callable[[bytes], list[TreeEntry]]

_decoder = msgpack.Decoder(list[TreeEntry])


def decode_tree(encoded: bytes) -> list[TreeEntry]:
    return _decoder.decode(encoded)


def build_tree(name: bytes, entries: Iterable[TreeEntry]) -> tuple[TreeEntry, bytes]:
    """Returns the entry that stands for a folder of `entries`, and the encoded tree."""
    ordered = sorted(entries, key=attrgetter("sort_key"))
    encoded = msgpack.encode(ordered)
    return summarize(name, tree_id(encoded), ordered), encoded


def summarize(name: bytes, id: bytes, entries: list[TreeEntry]) -> TreeEntry:
    size = files = 0
    below = len(entries)
    for entry in entries:
        size += entry.size
        if entry.kind in BLOB_KINDS:
            files += 1
        else:
            below += entry.entries_below
            files += entry.files_below
    if below > MAX_ENTRIES:
        message = f"the tree has {below:,} entries, more than the limit of {MAX_ENTRIES:,}"
        raise limit_passed(message, "work on a part of it", use_option("leaves folders out", exclude=...))
    return TreeEntry(name, Kind.DIRECTORY, id, size, below, files)


def root_entry(read: ReadTree, id: bytes) -> TreeEntry:
    return summarize(b"", id, read(id))


def unreadable_entry(name: bytes) -> TreeEntry:
    return TreeEntry(name, Kind.UNREADABLE, NO_ID, 0)


EMPTY_ROOT, EMPTY_ENCODED = build_tree(b"", [])


def children(read: ReadTree, entry: TreeEntry | None) -> list[TreeEntry]:
    """What is directly below `entry`; nothing, unless it is a directory."""
    if entry is None or entry.kind is not Kind.DIRECTORY or entry.id == EMPTY_ROOT.id:
        return []
    return read(entry.id)


def find(read: ReadTree, root: TreeEntry, path: bytes) -> TreeEntry | None:
    entry: TreeEntry | None = root
    for name in path.split(b"/") if path else ():
        entry = next((child for child in children(read, entry) if child.name == name), None)
    return entry


def walk(
    read: ReadTree, root: TreeEntry, path: bytes = b"", start: bytes = b""
) -> Iterator[tuple[bytes, TreeEntry]]:
    """Every entry below `root` with its path, in byte order, a directory just before its contents.

    It begins at the position `start`, which is a path, with `/` at the end for a directory.
    """
    stack = [(path, iter(children(read, root)))]
    while stack:
        folder, remaining = stack[-1]
        for entry in remaining:
            entry_path = paths.join(folder, entry.name)
            if not start or (position := paths.join(folder, entry.sort_key)) >= start:
                start = b""
                yield entry_path, entry
            elif not start.startswith(position):
                continue
            if entry.kind is Kind.DIRECTORY:
                stack.append((entry_path, iter(children(read, entry))))
                break
        else:
            stack.pop()


def walk_without_files(read: ReadTree, root: TreeEntry) -> Iterator[tuple[bytes, TreeEntry]]:
    """As `walk`, but only folders and unreadable entries. It reads no folder that holds only files."""
    pending = [(b"", root)]
    while pending:
        path, entry = pending.pop()
        if path:
            yield path, entry
        if entry.entries_below > entry.files_below:
            below = (each for each in reversed(children(read, entry)) if each.kind not in BLOB_KINDS)
            pending += ((paths.join(path, each.name), each) for each in below)


class MemoryTrees:
    """Trees that exist only in this process, in front of the stored ones."""

    def __init__(self, stored: ReadTree | None = None) -> None:
        self._encoded: dict[bytes, bytes] = {}
        self._stored = stored

    def add_tree(self, id: bytes, encoded: bytes) -> None:
        self._encoded[id] = encoded

    def read(self, id: bytes) -> list[TreeEntry]:
        if id in self._encoded or self._stored is None:
            return decode_tree(self._encoded[id])
        return self._stored(id)
