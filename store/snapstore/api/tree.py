"""A stored tree, read without a folder."""

import io
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import IO, TYPE_CHECKING, TypeAlias, TypeVar

from snapstore import operations
from snapstore.compare.tree_diff import PathFilter
from snapstore.errors import DamageError, InputError
from snapstore.history import refs
from snapstore.history.refs import Resolved
from snapstore.objects import paths as tree_paths
from snapstore.objects import trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.exact import find as find_exactly
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.remedies import use
from snapstore.results.entries import Entry, Match, Skipped, public_entry
from snapstore.session import Session, StrPath

if TYPE_CHECKING:
    from snapstore.operations.trees.reading import Blobs, Contents
    from snapstore.transfer.tar.tree_tar import TarStream

T = TypeVar("T")


class Tree:
    """A stored tree. Get one from `Namespace.tree`, `Project.tree`, `Store.tree` or `Remote.tree`.

    It never changes, and is accepted wherever a ref is. It is readable while a log entry or a tag keeps it.
    Paths are relative to its root. Links are not followed: the content of one is its target.
    The `.git` of an exact tree is found by a path that names it, and is left out of listings and searches.
    """

    _is_stored = True

    def __init__(self, session: Session, resolved: Resolved, skipped: tuple[Skipped, ...] = ()) -> None:
        if resolved.entry.kind is not Kind.DIRECTORY:
            message = f"{tree_paths.printable(resolved.sub_path)} is not a folder"
            raise InputError("not_a_folder", message, use("cat", "reads a file"))
        self._session, self._resolved, self._skipped = session, resolved, skipped
        self._root: TreeEntry = resolved.entry
        self._listings: dict[bytes, dict[bytes, TreeEntry]] = {}
        """By id, the folders on the way to the last path found, since the next is usually beside it."""

    def _unless_deleted(self) -> AbstractContextManager[None]:
        return refs.unless_deleted(self._session.objects, self._session.project, self._resolved)

    def _read(self, id: bytes) -> list[TreeEntry]:
        try:
            return self._session.objects.read_tree(id)
        except DamageError:
            with self._unless_deleted():
                raise

    def _blobs(self) -> "Blobs":
        return BlobReader(self._session.objects)

    def _contents(self, files: Iterable[tuple[bytes, TreeEntry]]) -> "Contents":
        return operations.reading.contents(self._session, files)

    def _lookup(self, path: bytes) -> TreeEntry | None:
        if self._resolved.exact and path and any(map(tree_paths.is_git_name, path.split(b"/"))):
            return find_exactly(self._read, self._resolved.exact, path)
        entry: TreeEntry | None = self._root
        known, passed = self._listings, {}
        for name in path.split(b"/") if path else ():
            if entry is None or entry.kind is not Kind.DIRECTORY:
                return None
            listing = known.get(entry.id) or {each.name: each for each in trees.children(self._read, entry)}
            passed[entry.id], entry = listing, listing.get(name)
        if not passed.keys() <= known.keys():
            self._listings = passed
        return entry

    def __repr__(self) -> str:
        return f"<Tree {self.id[:12]}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __contains__(self, path: StrPath) -> bool:
        return self._lookup(refs.normalize_path(path)) is not None

    @property
    def id(self) -> str:
        return self._resolved.id.hex()

    @property
    def exact(self) -> bool:
        """Whether it also keeps `.git`, modes, mtimes and hard links, for a checkout or a tar."""
        return self._resolved.exact is not None

    @property
    def files(self) -> int:
        return self._root.files_below

    @property
    def skipped(self) -> tuple[Skipped, ...]:
        """What the import that returned this tree left out."""
        return self._skipped

    def _find(self, path: StrPath) -> tuple[bytes, TreeEntry]:
        normal = refs.normalize_path(path)
        return normal, self._existing(normal, self._lookup(normal))

    def _existing(self, path: bytes, entry: TreeEntry | None) -> TreeEntry:
        if entry is None:
            message = f"there is no {tree_paths.printable(path)} in the tree {self.id[:12]}"
            raise InputError("unknown_path", message, use("ls", "lists its paths", recursive=True))
        return entry

    def stat(self, path: StrPath) -> Entry:
        """Returns the kind, size and id of a file, link or folder."""
        return public_entry(*self._find(path))

    def ls(self, path: StrPath = "", *, recursive: bool = False) -> list[Entry]:
        """Lists what is directly in a folder or, with `recursive`, all its files, links and empty folders."""
        folder, top = self._find(path)
        if top.kind is not Kind.DIRECTORY:
            return [public_entry(folder, top)]
        if recursive:
            below = trees.walk(self._read, top, folder)
            return [public_entry(path, entry) for path, entry in below if not entry.entries_below]
        return [public_entry(tree_paths.join(folder, e.name), e) for e in trees.children(self._read, top)]

    def glob(self, pattern: str) -> list[Entry]:
        """Lists the paths that match. `*`, `?`, `[ab]` and `{a,b}` match within a name, `**` any depth."""
        return [public_entry(*found) for found in operations.search.glob(self._read, self._root, pattern)]

    def open(self, path: StrPath) -> IO[bytes]:
        """Opens a file for reading. It can seek, and a large file is never held in memory."""
        entry = operations.reading.require_file(*self._find(path))
        return io.BufferedReader(operations.reading.BlobFile(self._blobs(), entry))

    def open_tar(self) -> "TarStream":
        """Opens the tree as a tar file that can seek, and has a `size`. It has the bytes of an `export`."""
        with self._session.working():
            return operations.export.open_tar(self._session, self._resolved)

    def read(self, path: StrPath, start: int = 0, length: int | None = None) -> bytes:
        """Returns a file's content, or at most `length` bytes from `start` on."""
        if min(start, length or 0) < 0:
            raise InputError("usage", "start and length cannot be negative", "give 0 or more")
        entry = operations.reading.require_file(*self._find(path))
        start, blobs = min(start, entry.size), self._blobs()
        length = min(entry.size if length is None else length, entry.size - start)
        with self._unless_deleted():
            if length == entry.size:
                return blobs.read(entry.id)
            with io.BufferedReader(operations.reading.BlobFile(blobs, entry)) as file:
                file.seek(start)
                return file.read(length)

    def read_many(self, paths: Iterable[StrPath]) -> Iterator[tuple[str, bytes]]:
        """Yields each path with its content. It is much faster than one `read` for each."""
        listings: dict[bytes, dict[bytes, TreeEntry]] = {}
        files = []
        for path in refs.normalize_paths(paths):
            folder, name = tree_paths.split(path)
            if folder not in listings:
                below = trees.children(self._read, self._lookup(folder))
                listings[folder] = {entry.name: entry for entry in below}
            entry = self._existing(path, listings[folder].get(name) or self._lookup(path))
            files.append((path, operations.reading.require_file(path, entry)))
        read = self._contents(files)
        return ((os.fsdecode(path), b"".join(pieces)) for path, pieces in read)

    def grep(
        self,
        pattern: str,
        *,
        paths: Iterable[StrPath] = (),
        glob: str | None = None,
        fixed: bool = False,
        ignore_case: bool = False,
        on_unreadable: Callable[[Skipped], object] | None = None,
    ) -> Iterator[Match]:
        """Yields each line that matches a regular expression of Python, or with `fixed` holds that text.

        It searches the files at or below `paths` that match `glob`, apart from binary ones. A `glob` without
        a `/` matches names at any depth. A path that could not be read when it was recorded is passed to
        `on_unreadable`. Without that, it raises MachineError after the last match.
        """
        search = operations.search
        compiled = search.compiled(pattern, fixed=fixed, ignore_case=ignore_case)
        tops = dict(self._find(os.fsdecode(path)) for path in sorted(refs.normalize_paths(paths) or [b""]))
        if glob is None:
            outermost = {p: top for p, top in tops.items() if not p or tops.keys().isdisjoint(_above(p))}
            found: Iterable[tuple[bytes, TreeEntry]] = (
                each
                for path, top in outermost.items()
                for below in ([(path, top)], trees.walk(self._read, top, path))
                for each in below
            )
        else:
            only = PathFilter(() if b"" in tops else tops)
            matching = search.glob(
                self._read, self._root, glob if "/" in glob else f"**/{glob}", with_unreadable=True
            )
            found = (each for each in matching if only.selects(each[0]))
        return search.grep_entries(self._contents, found, compiled, on_unreadable)

    # It comes last, since it hides the built-in type from the annotations after it.
    @property
    def bytes(self) -> int:
        return self._root.size


def _above(path: bytes) -> list[bytes]:
    return [b"", *tree_paths.parents(path)]


RefLike: TypeAlias = StrPath | Tree


def is_in(tree: Tree, session: Session) -> bool:
    return tree._is_stored and tree._session.objects.layout.root == session.objects.layout.root


def spelled(ref: T | Tree) -> T | str:
    """A tree as the ref that names it, and anything else as it is."""
    if not isinstance(ref, Tree):
        return ref
    whole, sub_path = ref._resolved.whole_id.hex(), ref._resolved.sub_path
    return f"{whole}:{os.fsdecode(sub_path)}" if sub_path else whole
