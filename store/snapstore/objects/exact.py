"""Exact trees: an ordinary tree, wrapped with all that it leaves out. docs/format.md has the layout.

Anyone can make such a tree and send it, so nothing here trusts the metadata. It holds no path, and what it
says of an entry counts only if that entry exists and is of that kind.
"""

import stat
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, NamedTuple

import msgspec
from msgspec import Struct, msgpack

from snapstore.errors import DamageError, InputError
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import DIGEST_SIZE, blob_id
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import Kind, ReadTree, TreeEntry

if TYPE_CHECKING:
    from snapstore.objects.ingest import Ingest

MARKER = b".snap-exact-7c1f04d9"
"""No scan or import records this name, so an ordinary tree cannot pass for an exact one."""
SECOND = 1_000_000_000
DEFAULT_MTIME_NS = 946_684_800 * SECOND
LATEST_MTIME_NS = (1 << 63) - 1
SET_ID_BITS = stat.S_ISUID | stat.S_ISGID

_VERSION = b"1\n"
_MARKER_ENTRY = TreeEntry(MARKER, Kind.FILE, blob_id(_VERSION), len(_VERSION))
_FILES, _METADATA, _STATS = b"files", b"metadata", b"stats"
_BELOW, _HIDDEN = b"_", b"="
_RESERVED = b".snap-"
_LARGEST_STATS = 256 << 20
_USUAL_MODES = {
    Kind.FILE: stat.S_IFREG | 0o644,
    Kind.EXECUTABLE: stat.S_IFREG | 0o755,
    Kind.SYMLINK: stat.S_IFLNK | 0o777,
    Kind.DIRECTORY: stat.S_IFDIR | 0o755,
    Kind.UNREADABLE: 0,
}


class Stat(Struct, array_like=True, frozen=True, gc=False):
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o177777)]
    """With the bits for the type."""
    mtime_ns: Annotated[int, msgspec.Meta(ge=-LATEST_MTIME_NS, le=LATEST_MTIME_NS)]
    link: Annotated[bytes, msgspec.Meta(max_length=DIGEST_SIZE)] = b""
    """Equal for the names of one hard-linked file, and empty for a file with one name."""


def new_stat(mode: int, mtime_ns: int, link: bytes = b"") -> Stat:
    # Systems disagree about the bits of a link, and ignore them.
    mode = _USUAL_MODES[Kind.SYMLINK] if stat.S_ISLNK(mode) else mode
    return Stat(mode, max(-LATEST_MTIME_NS, min(mtime_ns, LATEST_MTIME_NS)), link)


def fitted(found: Stat | None, kind: Kind, mtime_ns: int = DEFAULT_MTIME_NS) -> Stat:
    """A stat that agrees with the entry's kind. `mtime_ns` is for an entry that has none."""
    usual = _USUAL_MODES[kind]
    if found is None or stat.S_IFMT(found.mode) != stat.S_IFMT(usual):
        return Stat(usual, mtime_ns)
    if kind in trees.REGULAR_KINDS and (found.mode ^ usual) & stat.S_IXUSR:
        runnable = found.mode | stat.S_IXUSR | (found.mode & 0o044) >> 2
        return Stat(found.mode & ~0o111 if kind is Kind.FILE else runnable, found.mtime_ns, found.link)
    return found


class Exact(NamedTuple):
    """One folder of an exact tree."""

    files: TreeEntry
    metadata: TreeEntry

    def wrapper_entries(self) -> list[TreeEntry]:
        return [_MARKER_ENTRY, named(self.files, _FILES), named(self.metadata, _METADATA)]


class Metadata(Struct):
    """What an exact tree has for one folder, beside its ordinary entries. All is by name."""

    own: Stat | None = None
    stats: dict[bytes, Stat] = {}
    """Of all entries but the folders."""
    hidden: dict[bytes, TreeEntry] = {}
    """What an ordinary tree cannot hold, such as `.git`. A FIFO is an empty file."""
    below: dict[bytes, TreeEntry] = {}
    """The metadata of the subfolders."""

    def may_hide(self, entry: TreeEntry) -> bool:
        found = self.stats.get(entry.name)
        is_fifo = found is not None and stat.S_ISFIFO(found.mode) and entry.kind is Kind.FILE
        return is_fifo or paths.is_git_name(entry.name) or entry.name.startswith(_RESERVED)

    def store(self, ingest: "Ingest", folder: bytes) -> TreeEntry:
        return self.store_with(self.store_stats(ingest, folder), ingest)

    def store_stats(self, ingest: "Ingest", folder: bytes) -> TreeEntry:
        encoded = msgpack.encode((self.own, dict(sorted(self.stats.items()))))
        place = paths.join(metadata_place(folder), _STATS)
        paths.check_path_limits(place)
        return TreeEntry(_STATS, Kind.FILE, ingest.add_blob(encoded, b"/" + place), len(encoded))

    def store_with(self, stats: TreeEntry, ingest: "Ingest") -> TreeEntry:
        entries = [named(entry, _HIDDEN + name) for name, entry in self.hidden.items()]
        entries += (named(entry, _BELOW + name) for name, entry in self.below.items())
        return add_folder(ingest, b"", [stats, *entries])


class Item(NamedTuple):
    """A path as it is on the disk."""

    path: bytes
    entry: TreeEntry
    stat: Stat

    @property
    def is_fifo(self) -> bool:
        return stat.S_ISFIFO(self.stat.mode)

    @property
    def inode(self) -> tuple[bytes, Stat] | None:
        """Equal for hard links. It holds the content and the mode, so a false link can change neither."""
        is_linked = self.stat.link and self.entry.kind in trees.BLOB_KINDS
        return (self.entry.id, self.stat) if is_linked else None


def named(entry: TreeEntry, name: bytes) -> TreeEntry:
    return msgspec.structs.replace(entry, name=name)


def add_folder(ingest: "Ingest", name: bytes, entries: list[TreeEntry]) -> TreeEntry:
    entry, encoded = trees.build_tree(name, entries)
    ingest.add_tree(entry.id, encoded)
    return entry


def metadata_place(folder: bytes) -> bytes:
    """The path of a folder's metadata in the wrapper."""
    return b"/".join([_METADATA, *(_BELOW + name for name in folder.split(b"/") if name)])


def place_of(path: bytes) -> bytes:
    """Where the wrapper holds a file's content."""
    names = path.split(b"/")
    for depth in range(len(names), 0, -1):
        if names[depth - 1] and paths.is_git_name(names[depth - 1]):
            return b"/".join([hidden_place(b"/".join(names[:depth])), *names[depth:]])
    return paths.join(_FILES, path)


def files_among(entries: dict[bytes, TreeEntry]) -> TreeEntry | None:
    """The ordinary tree, if these are the entries of a wrapper. It checks nothing."""
    files = entries.get(_FILES)
    return files if MARKER in entries and files and files.kind is Kind.DIRECTORY else None


def hidden_place(path: bytes) -> bytes:
    folder, name = paths.split(path)
    return paths.join(metadata_place(folder), _HIDDEN + name)


def wrap(ingest: "Ingest", folder: Exact) -> TreeEntry:
    ingest.add_blob(_VERSION)
    if folder.metadata.id == trees.EMPTY_ROOT.id:
        ingest.add_tree(trees.EMPTY_ROOT.id, trees.EMPTY_ENCODED)
    return add_folder(ingest, b"", folder.wrapper_entries())


def unwrap(read: ReadTree, root: TreeEntry) -> Exact | None:
    """None for an ordinary tree."""
    entries = {entry.name: entry for entry in trees.children(read, root)}
    if MARKER not in entries:
        return None
    if entries[MARKER].id != _MARKER_ENTRY.id:
        message = f"the tree {root.id.hex()[:12]} is an exact snapshot of a later format"
        raise InputError("newer_format", message, "upgrade snapstore")
    parts = [entries[name] for name in (_FILES, _METADATA) if name in entries]
    if [part.kind for part in parts] != [Kind.DIRECTORY] * 2 or len(entries) != 3:
        raise _malformed("its root lacks the files or the metadata")
    return Exact(named(parts[0], b""), parts[1])


def plain(read: ReadTree, root: TreeEntry) -> TreeEntry:
    """The ordinary tree in an exact one, or else `root` itself."""
    found = unwrap(read, root)
    return root if found is None else found.files


def plain_root(objects: ObjectStore, id: bytes) -> TreeEntry:
    return plain(objects.read_tree, objects.root(id))


def part(read: ReadTree, whole: Exact, path: bytes) -> Exact | None:
    """None unless `path` is a folder of the ordinary tree."""
    files = trees.find(read, whole.files, path)
    if files is None or files.kind is not Kind.DIRECTORY:
        return None
    found = trees.find(read, whole.metadata, metadata_place(path).partition(b"/")[2])
    return Exact(files, found if found and found.kind is Kind.DIRECTORY else trees.EMPTY_ROOT)


def find(read: ReadTree, top: Exact, path: bytes) -> TreeEntry | None:
    """As `trees.find`, but the path may name a `.git` or lead through one. Only for callers that read."""
    entry, metadata = top
    for name in path.split(b"/") if path else ():
        if entry.kind is not Kind.DIRECTORY:
            return None
        holder, key = (metadata, _HIDDEN + name) if name and paths.is_git_name(name) else (entry, name)
        if (found := trees.find(read, holder, key)) is None:
            return None
        entry, metadata = named(found, name), trees.find(read, metadata, _BELOW + name) or trees.EMPTY_ROOT
    return entry


def repository_folders(read: ReadTree, top: Exact) -> Iterator[bytes]:
    """The folders of the ordinary tree that have a `.git`."""
    pending = [(b"", top.files, top.metadata)]
    for folder, files, metadata in pending:
        known = {entry.name: entry for entry in trees.children(read, metadata)}
        if _HIDDEN + b".git" in known:
            yield folder
        for entry in trees.children(read, files):
            if entry.kind is Kind.DIRECTORY and (below := known.get(_BELOW + entry.name)):
                pending.append((paths.join(folder, entry.name), entry, below))


def _malformed(problem: str) -> DamageError:
    hint = "have it made again from the original files"
    return DamageError("damaged", f"the exact snapshot is malformed: {problem}", hint)


_decode_stats = msgpack.Decoder(tuple[Stat | None, dict[bytes, Stat]]).decode


def read_metadata(read: ReadTree, read_blob: Callable[[bytes], bytes], stored: TreeEntry | None) -> Metadata:
    found = Metadata()
    for entry in trees.children(read, stored):
        prefix, name = entry.name[:1], entry.name[1:]
        if entry.name == _STATS and entry.kind is Kind.FILE and entry.size <= _LARGEST_STATS:
            try:
                found.own, found.stats = _decode_stats(read_blob(entry.id))
            except msgspec.DecodeError as error:
                raise _malformed(f"the stats of a folder cannot be read ({error})") from None
        elif prefix == _BELOW and entry.kind is Kind.DIRECTORY:
            found.below[name] = entry
        elif prefix == _HIDDEN and name not in (b"", b".", b".."):
            found.hidden[name] = named(entry, name)
        else:
            raise _malformed(f"its metadata holds '{paths.printable(entry.name)}'")
    # Or else a checkout would write ordinary files that no listing or diff has shown.
    found.hidden = {name: entry for name, entry in found.hidden.items() if found.may_hide(entry)}
    return found


class ExactReader:
    def __init__(self, objects: ObjectStore) -> None:
        self.read_tree = objects.read_tree
        self._blobs = BlobReader(objects)

    def metadata(self, stored: TreeEntry | None) -> Metadata:
        return read_metadata(self.read_tree, self._blobs.read, stored)

    def walk(self, top: Exact, start: bytes = b"", *, with_hidden: bool = True) -> Iterator[Item]:
        """In the order of `trees.walk`, from the position `start`. The root comes first, if it has a stat."""
        metadata = self.metadata(top.metadata)
        if metadata.own is not None and not start:
            yield Item(b"", top.files, fitted(metadata.own, Kind.DIRECTORY))
        stack = [(b"", metadata, self._entries(top.files, metadata, with_hidden))]
        while stack:
            folder, metadata, remaining = stack[-1]
            for entry in remaining:
                path, key = paths.join(folder, entry.name), paths.join(folder, entry.sort_key)
                if entry.kind is Kind.DIRECTORY and (key >= start or start.startswith(key)):
                    inner = self.metadata(metadata.below.get(entry.name))
                    if key >= start:
                        yield Item(path, entry, fitted(inner.own, entry.kind))
                    stack.append((path, inner, self._entries(entry, inner, with_hidden)))
                    break
                if key >= start:
                    found = metadata.stats.get(entry.name)
                    may_be_fifo = metadata.hidden.get(entry.name) is entry and entry.kind is Kind.FILE
                    if found is not None and may_be_fifo and stat.S_ISFIFO(found.mode):
                        yield Item(path, entry, found)
                    else:
                        yield Item(path, entry, fitted(found, entry.kind))
            else:
                stack.pop()

    def _entries(self, files: TreeEntry, metadata: Metadata, with_hidden: bool) -> Iterator[TreeEntry]:
        entries = trees.children(self.read_tree, files)
        if not (with_hidden and metadata.hidden):
            return iter(entries)
        by_name = metadata.hidden | {entry.name: entry for entry in entries}
        return iter(sorted(by_name.values(), key=lambda entry: entry.sort_key))


def unreadable_paths(read: ReadTree, root: TreeEntry) -> Iterator[bytes]:
    """Of an ordinary or an exact tree, as they were on the disk."""
    is_exact = unwrap(read, root) is not None
    for path, entry in trees.walk_without_files(read, root):
        if entry.kind is Kind.UNREADABLE:
            yield _from_place(path) if is_exact else path


def _from_place(place: bytes) -> bytes:
    top, *names = place.split(b"/")
    for depth, name in enumerate(names if top == _METADATA else ()):
        names[depth] = name[1:]
        if not name.startswith(_BELOW):
            break
    return b"/".join(names)
