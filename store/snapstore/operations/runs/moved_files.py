"""Guesses which of the files that a run deleted it has really moved into an ignored path.

An ignored file passes for a deleted one if it has the same name, or shares half of its lines. A wrong
yes only makes the user look, while a wrong no loses work, so doubt counts as yes.
"""

from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping
from itertools import islice

from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.renames import with_renames
from snapstore.compare.tree_diff import differences
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder import dependencies
from snapstore.folder.scan.ignored_files import IgnoredFile
from snapstore.folder.scan.request import Scan
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry

_MOST_FILES_SEARCHED = 100_000
_MOST_FILES_COMPARED = 2000
_LARGEST_COMPARED_BYTES = 1 << 20
_MOST_BYTES_COMPARED = 64 << 20
_LARGEST_SIZE_RATIO = 3
# Builds make files with these names all the time, so here the name alone says nothing.
_COMMON_STEMS = frozenset(
    b"__init__ __main__ app changelog cmakelists index lib license main makefile manifest mod package"
    b" readme style styles".split()
)


class MoveFinder:
    def __init__(self, objects: ObjectStore, ingest: Ingest, found: Scan, earlier_trees: set[bytes]) -> None:
        """A file counts as deleted if one of `earlier_trees` has it, and the scan `found` does not."""
        self._ingest = ingest
        self._blobs = BlobReader(objects)
        self._files = found.ignored_files
        self._result = TreeTarget(found.read_tree, found.root)
        self._deleted: dict[bytes, TreeEntry] = {}
        self._written: dict[bytes, TreeEntry] = {}
        self._added: dict[bytes, TreeEntry] = {}
        read = found.read_tree
        for tree in sorted(earlier_trees):
            for path, old, new in differences(read, trees.root_entry(read, tree), read, found.root):
                if new is None and old is not None and old.kind in REGULAR_KINDS:
                    self._deleted[path] = old
                elif new is not None and new.kind in REGULAR_KINDS:
                    self._written[path] = new
                    self._added |= {path: new} if old is None else {}

    def moves(
        self, changed_since: Mapping[bytes, int], known: dict[bytes, bytes]
    ) -> Iterator[tuple[bytes, bytes]]:
        """Each deleted path, with the ignored file that it may be. `known` are those of the last copy-out."""
        if not (self._deleted or known):
            return
        below = self._files.below(changed_since, lambda folder, _: not dependencies.is_tools_own(folder))
        known_paths = set(known.values())
        touched = (
            file
            for file in below
            if file.kind in REGULAR_KINDS and (file.path in known_paths or _is_touched(file, changed_since))
        )
        sizes = {file.path: file.size for file in islice(touched, _MOST_FILES_SEARCHED)}
        # Once a deletion is staged, the last result no longer shows that the file was ever there.
        for origin, path in known.items():
            if path in sizes and not self._result.state(origin):
                yield origin, path
        contents = self._contents(sizes)
        written_ids = {entry.id for entry in self._written.values() if entry.size}
        # The copy of a file that the result holds is no loss.
        copies = {path for path, content in contents.items() if blob_id(content) in written_ids}
        sides = [_side_of(path, contents[path]) for path in contents if path not in copies]
        guesses = self._by_name_or_size({path: size for path, size in sizes.items() if path not in copies})
        guesses |= self._pairs(self._deleted, sides)
        if not guesses:
            return
        self._ingest.commit()
        suspects = {origin: self._deleted[origin] for origin in guesses}
        renamed = self._pairs(suspects, [self._stored(path, entry) for path, entry in self._added.items()])
        for origin, path in guesses.items():
            is_identical = path in contents and blob_id(contents[path]) == suspects[origin].id
            if origin not in renamed and not (is_identical and self._is_mirrored(origin, path, sizes)):
                yield origin, path

    def _contents(self, sizes: dict[bytes, int | None]) -> dict[bytes, bytes]:
        """Of the ignored files that are most like a deleted one in name and size, up to the limits."""
        names = {entry.name for entry in self._deleted.values()}
        deleted_sizes = sorted(entry.size for entry in self._deleted.values() if entry.size)
        ranked = []
        for path, size in sizes.items():
            if paths.split(path)[1] in names and (size or 0) <= _LARGEST_COMPARED_BYTES:
                ranked.append((0.0, size or 0, path))
            elif size and size <= _LARGEST_COMPARED_BYTES and deleted_sizes:
                ranked.append((_size_ratio(size, deleted_sizes), size, path))
        wanted, budget = [], _MOST_BYTES_COMPARED
        for ratio, size, path in sorted(ranked)[:_MOST_FILES_COMPARED]:
            budget -= size
            if ratio <= _LARGEST_SIZE_RATIO and budget >= 0:
                wanted.append(path)
        return dict(self._files.read(wanted)) if wanted else {}

    def _by_name_or_size(self, sizes: dict[bytes, int | None]) -> dict[bytes, bytes]:
        by_name = {paths.split(path)[1]: path for path in sizes}
        too_large = {size: path for path, size in sizes.items() if size and size > _LARGEST_COMPARED_BYTES}
        guesses = {}
        for origin, entry in self._deleted.items():
            is_common = entry.name.lower().partition(b".")[0] in _COMMON_STEMS
            if path := too_large.get(entry.size) or (None if is_common else by_name.get(entry.name)):
                guesses[origin] = path
        return guesses

    def _pairs(self, deleted: dict[bytes, TreeEntry], new_sides: list[Side]) -> dict[bytes, bytes]:
        pairs = [FilePair(self._stored(path, entry), None) for path, entry in deleted.items()]
        pairs += [FilePair(None, side) for side in new_sides]
        return {pair.old.path: pair.new.path for pair in with_renames(pairs) if pair.old and pair.new}

    def _is_mirrored(self, origin: bytes, path: bytes, ignored: Container[bytes]) -> bool:
        """Whether the files that are still beside `origin` are beside `path` too, as a build copies them."""
        neighbours = self._result.names_in(paths.split(origin)[0])
        folder = paths.split(path)[0]
        return 2 * sum(paths.join(folder, name) in ignored for name in neighbours) >= max(len(neighbours), 1)

    def _stored(self, path: bytes, entry: TreeEntry) -> Side:
        return Side(path, entry, lambda *_: self._blobs.stream(entry.id))


def _is_touched(file: IgnoredFile, changed_since: Mapping[bytes, int]) -> bool:
    since = (changed_since.get(path, 0) for path in (file.path, *paths.parents(file.path)))
    return file.moved_ns is None or file.moved_ns >= max(since)


def _size_ratio(size: int, sizes: list[int]) -> float:
    """To the nearest of the sorted `sizes`; 1 or more."""
    position = bisect_left(sizes, size)
    return min(max(size / other, other / size) for other in sizes[max(position - 1, 0) : position + 1])


def _side_of(path: bytes, content: bytes) -> Side:
    entry = TreeEntry(paths.split(path)[1], Kind.FILE, blob_id(content), len(content))
    return Side(path, entry, lambda *_: iter([content]))
