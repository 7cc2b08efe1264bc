"""A tree that is being edited. Nothing reaches the store before `commit`."""

import io
import os
from collections.abc import Callable
from functools import partial
from tempfile import SpooledTemporaryFile

from blake3 import blake3
from msgspec.structs import replace

from snapstore.errors import InputError, limit_passed
from snapstore.folder import permissions
from snapstore.folder.permissions import Notes
from snapstore.history import refs
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import MARKER, Exact, ExactReader
from snapstore.objects.ingest import LARGEST_UNCHUNKED, Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.paths import printable
from snapstore.objects.trees import Kind, MemoryTrees, TreeEntry
from snapstore.operations.trees.exact_draft import ExactDraft
from snapstore.session import StrPath
from snapstore.transfer.tree_builder import Folder, InTheWayError, Node, TreeBuilder, is_folder

_BYTES_KEPT_IN_MEMORY = 16 << 20
_PIECE = 1 << 20
_LONGEST_NAME = 255
# A copy can double a folder, so a few dozen of them could fill any memory.
_MOST_HELD_COPIES = 250_000


def checked_path(path: StrPath) -> bytes:
    """A path that an editor may change."""
    try:
        given = os.fsencode(path)
    except UnicodeEncodeError:
        raise InputError("bad_path", f"{path!a} is not valid Unicode", "give it as UTF-8") from None
    names = [name for name in given.split(b"/") if name not in (b"", b".")]
    if given.startswith(b"/") or b".." in names or b"\0" in given or not names:
        message = f"'{printable(given)}' is not a path inside the tree"
        raise InputError("bad_path", message, "give a relative path without `..`, such as `src/a.py`")
    if any(map(paths.is_git_name, names)):
        raise InputError("bad_path", f"{printable(given)} is in `.git`", "an editor does not change `.git`")
    if MARKER in names:
        raise InputError("bad_path", f"the name {printable(MARKER)} is reserved", "choose another")
    if any(len(name) > _LONGEST_NAME for name in names):
        message = f"a name in {printable(given)} is longer than {_LONGEST_NAME} bytes"
        raise InputError("bad_path", message, "shorten it")
    paths.check_path_limits(joined := b"/".join(names))
    return joined


class Draft:
    """A method that raises has changed nothing."""

    def __init__(
        self, objects: ObjectStore, start: TreeEntry, private: Notes, exact: Exact | None = None
    ) -> None:
        self._objects = objects
        self._builder = TreeBuilder(objects.read_tree, start)
        self._spool = SpooledTemporaryFile(_BYTES_KEPT_IN_MEMORY, dir=objects.layout.root)  # noqa: SIM115
        self._offsets: dict[bytes, int] = {}
        """Where each new blob is in the spool."""
        self.private = dict(private)
        self._exact = None if exact is None else ExactDraft(ExactReader(objects), exact)
        self._previous = trees.build_tree(b"", exact.wrapper_entries())[0] if exact else start
        self._room_for_copies = _MOST_HELD_COPIES + (start.entries_below if exact else 0)

    def close(self) -> None:
        self._spool.close()

    def _node(self, path: bytes) -> Node:
        node = self._builder.get(path) if path else self._builder.root
        if node is None:
            raise InputError("unknown_path", f"there is no {printable(path)} in the tree", "check the path")
        return node

    def entry(self, path: StrPath) -> tuple[bytes, TreeEntry]:
        normal = refs.normalize_path(path)
        return normal, self._summarized(self._node(normal))

    def children(self, path: StrPath) -> list[tuple[bytes, TreeEntry]]:
        node = self._node(normal := refs.normalize_path(path))
        if not is_folder(node):
            return [self.entry(path)]
        folder = node if isinstance(node, Folder) else self._builder.opened(self._summarized(node))
        listed = [(paths.join(normal, name), self._summarized(child)) for name, child in folder.items()]
        return sorted(listed, key=lambda item: item[0] + b"/" * (item[1].kind is Kind.DIRECTORY))

    def _summarized(self, node: Node) -> TreeEntry:
        if isinstance(node, TreeEntry):
            return node
        assert isinstance(node, Folder)
        builder = TreeBuilder(self._objects.read_tree)
        builder.root = _copied(node)
        return builder.build(MemoryTrees().add_tree)

    def read(self, entry: TreeEntry) -> bytes:
        if entry.id not in self._offsets:
            return BlobReader(self._objects).read(entry.id)
        self._spool.seek(self._offsets[entry.id])
        return self._spool.read(entry.size)

    def write(self, path: bytes, read: Callable[[int], bytes], kind: Kind | None) -> None:
        """Without `kind`, a file stays as executable as it was."""
        present = self._builder.get(path)
        if is_folder(present):
            raise _in_the_way(path, "is a folder")
        was_executable = isinstance(present, TreeEntry) and present.kind is Kind.EXECUTABLE
        kind = (Kind.EXECUTABLE if was_executable else Kind.FILE) if kind is None else kind
        offset, hasher = self._spool.seek(0, io.SEEK_END), blake3()
        while piece := read(_PIECE):
            hasher.update(piece)
            self._spool.write(piece)
        size = self._spool.tell() - offset
        self._put(path, TreeEntry(b"", kind, hasher.digest(), size))
        self._offsets[hasher.digest()] = offset
        if self._exact:
            self._exact.write(path, kind)

    def mkdir(self, path: bytes) -> None:
        present = self._builder.get(path)
        if present is None:
            self._put(path, Folder())
            if self._exact:
                self._exact.mkdir(path)
        elif not is_folder(present):
            raise _in_the_way(path, "is not a folder")

    def remove(self, path: bytes) -> None:
        node = self._node(path)
        self._builder.remove(path)
        self._forget_bits(path, node)
        if self._exact:
            self._exact.remove(path)

    def copy(self, source: bytes, target: bytes, *, is_move: bool) -> None:
        node, present = self._node(source), self._builder.get(target)
        if source == target:
            return
        if target.startswith(source + b"/") and is_folder(node):
            message = f"{printable(target)} is inside {printable(source)}"
            raise InputError("bad_path", message, "choose a place outside that folder")
        if present is not None and (is_folder(present) or is_folder(node)):
            raise _in_the_way(target, "exists already")
        bits = permissions.noted_bits(self.private, source)
        below = permissions.notes_below(self.private, source) if is_folder(node) else {}
        held = 0 if is_move else _held_by_copy(node, is_exact=self._exact is not None) + len(below)
        if held > self._room_for_copies:
            message = f"the copies of this edit would hold over {_MOST_HELD_COPIES:,} more paths in memory"
            raise limit_passed(message, "commit it, and go on in another")
        if (is_folder(node) and len(target) > len(source)) or target.count(b"/") > source.count(b"/"):
            self._check_limits_below(node, target)
        self._put(target, _copied(node) if isinstance(node, Folder) and not is_move else node)
        if self._exact:
            self._exact.copy(source, target, is_move=is_move)
        self._room_for_copies -= held
        if is_move:
            self.remove(source)
        self._forget_bits(target, node)
        self.private |= permissions.notes_for_path(target, bits, is_folder=is_folder(node))
        self.private |= {target + b"/" + path.lstrip(b"/"): own for path, own in below.items()}

    def _check_limits_below(self, top: Node, path: bytes) -> None:
        pending = [(path, top)]
        for place, node in pending:
            paths.check_path_limits(place)
            if isinstance(node, Folder):
                pending += ((paths.join(place, name), child) for name, child in node.items())
            elif isinstance(node, TreeEntry):
                for inner, _ in trees.walk(self._objects.read_tree, node, place):
                    paths.check_path_limits(inner)

    def _forget_bits(self, path: bytes, node: Node) -> None:
        prefix = path + b"/"
        has_children = bool(node.entries_below if isinstance(node, TreeEntry) else node)
        below = [each for each in self.private if each.startswith(prefix)] if has_children else [prefix]
        for noted in (path, *below):
            self.private.pop(noted, None)

    def _put(self, path: bytes, node: Node) -> None:
        if isinstance(node, TreeEntry):
            node = replace(node, name=paths.split(path)[1])
        try:
            self._builder.put(path, node)
        except InTheWayError as error:
            raise _in_the_way(error.path, "is not a folder") from None

    def store(self, ingest: Ingest) -> TreeEntry:
        """Adds what is still part of the tree. The draft is used up."""
        ingest.follow(self._previous.id)
        for path, entry in self._builder.leaves():
            if entry.kind is Kind.DIRECTORY or entry.id not in self._offsets:
                continue
            self._spool.seek(offset := self._offsets.pop(entry.id))
            end = offset + entry.size
            if entry.size <= LARGEST_UNCHUNKED:
                ingest.add_identified([(entry.id, self._spool.read(entry.size))], [path])
            else:
                ingest.add_stream(partial(self._read_until, end), path)
        files = self._builder.build(ingest.add_tree)
        return self._exact.store(ingest, files) if self._exact else files

    def _read_until(self, end: int, most: int) -> bytes:
        return self._spool.read(min(most, end - self._spool.tell()))


def _held_by_copy(top: Node, *, is_exact: bool) -> int:
    """How many paths a copy holds in memory. It shares a stored folder, but not that folder's metadata."""
    count, pending = 0, [top]
    while pending:
        if isinstance(node := pending.pop(), Folder):
            count += len(node)
            pending += node.values()
        elif is_exact and isinstance(node, TreeEntry):
            count += node.entries_below
    return count


def _copied(folder: Folder) -> Folder:
    copies = [Folder(folder)]
    for each in copies:
        for name, node in each.items():
            if isinstance(node, Folder):
                each[name] = copy = Folder(node)
                copies.append(copy)
    return copies[0]


def _in_the_way(path: bytes, problem: str) -> InputError:
    return InputError("in_the_way", f"{printable(path)} {problem}", "remove it first, or choose another path")
