"""Stores an object as a change to its earlier version, where that is worth it."""

from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate

from snapstore.errors import DamageError
from snapstore.objects import exact, index
from snapstore.objects.compression import compress_delta, compress_frame
from snapstore.objects.index import Chunk, ObjectFamily
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import Packer
from snapstore.objects.packs import PackedObject
from snapstore.objects.trees import BLOB_KINDS, Kind, ReadTree, TreeEntry, decode_tree

LONGEST_CHAIN = 16

_SMALLEST_OBJECT = 128
# zstd indexes no more of a base than this.
_LARGEST_OBJECT = 16 << 20
_CLEAR_GAIN = 16
# The base's id is in the pack's table and in the index.
_DELTA_OVERHEAD = 64
_REMEMBERED_FOLDERS = 256
_MISSES_BEFORE_SAMPLING = 8


class DeltaWriter:
    """The caller holds the store's lock, so that a base stays until the delta is committed."""

    def __init__(self, objects: ObjectStore, family: ObjectFamily, packer: Packer) -> None:
        self._objects = objects
        self._family = family
        self._packer = packer
        # A reader of its own, so that each base is read from the disk and checked now.
        self.reader = objects.new_reader(family)

    def add(self, id: bytes, content: bytes, previous: bytes | None) -> bool:
        """`previous` is the id of an earlier version, if any. Returns whether it became a delta."""
        return self.add_on(id, content, previous and self._base_for(id, previous))

    def add_on(self, id: bytes, content: bytes, base: bytes | None) -> bool:
        """As `add`, where the caller knows that the chain stays short and cannot become a circle."""
        delta = None
        if base is not None and _may_be_delta(content):
            # A damaged base must not keep new content from being stored.
            with suppress(DamageError):
                delta = worthwhile_delta(content, self.reader.content(base, self.reader.value(base)))
        if delta is None:
            self._packer.add(self._family.type, id, content)
        else:
            self._packer.add_frame([PackedObject(self._family.type, id, len(content))], delta, base)
        return delta is not None

    def _base_for(self, id: bytes, previous: bytes) -> bytes | None:
        family = self._family
        with self._objects.database.reading() as transaction, suppress(DamageError):
            value = transaction.get(family.stored + previous)
            # An incomplete object may be the base of `previous`, and the two would then make a circle.
            if value is None or index.is_chunk_list(value) or transaction.has(family.incomplete + id):
                return None
            chain = [link for link, _ in index.chain(previous, value, partial(family.find, transaction))]
            return previous if len(chain) <= LONGEST_CHAIN else chain[-1]
        return None


def _may_be_delta(content: bytes) -> bool:
    return _SMALLEST_OBJECT <= len(content) <= _LARGEST_OBJECT


def worthwhile_delta(content: bytes, base: bytes) -> bytes | None:
    if not _may_be_delta(content) or len(base) > _LARGEST_OBJECT:
        return None
    delta = compress_delta(content, base)
    cost = len(delta) + _DELTA_OVERHEAD
    return delta if cost * _CLEAR_GAIN < len(content) or cost * 2 < len(compress_frame(content)) else None


class PreviousTree:
    """Only ever a guess at good bases. It reads no more of the tree than the changed paths lead to."""

    def __init__(self, read_tree: ReadTree, root: bytes) -> None:
        self._read_tree = read_tree
        self._root = TreeEntry(b"", Kind.DIRECTORY, root, 0)
        self._entries = lru_cache(_REMEMBERED_FOLDERS)(self._read_entries)

    def file_at(self, path: bytes) -> TreeEntry | None:
        """In an exact tree, `path` is as on the disk, or else begins with `/` and is one of the wrapper."""
        if exact.MARKER in self._entries(self._root.id):
            path = path[1:] if path.startswith(b"/") else exact.place_of(path)
        entry: TreeEntry | None = self._root
        for name in path.split(b"/"):
            if entry is None or entry.kind is not Kind.DIRECTORY:
                return None
            entry = self._entries(entry.id).get(name)
        return entry if entry is not None and entry.kind in BLOB_KINDS else None

    def counterparts(self, new_trees: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """For each of the encoded `new_trees` that has one, the id of the folder that was at its path."""
        subfolders = {
            id: [entry for entry in decode_tree(encoded) if entry.id in new_trees]
            for id, encoded in new_trees.items()
        }
        roots = new_trees.keys() - {entry.id for entries in subfolders.values() for entry in entries}
        found, pending = {}, []
        for id in roots:
            new, old = (
                {entry.name: entry for entry in decode_tree(new_trees[id])},
                self._entries(self._root.id),
            )
            new_files, old_files = exact.files_among(new), exact.files_among(old)
            if new_files and not old_files:
                id = new_files.id
            if id in new_trees:
                found[id] = old_files.id if old_files and not new_files else self._root.id
                pending.append(id)
        while pending:
            id = pending.pop()
            for entry in subfolders[id]:
                earlier = self._entries(found[id]).get(entry.name)
                if earlier is not None and earlier.kind is Kind.DIRECTORY and entry.id not in found:
                    found[entry.id] = earlier.id
                    pending.append(entry.id)
        return found

    def _read_entries(self, id: bytes) -> dict[bytes, TreeEntry]:
        with suppress(DamageError):
            return {entry.name: entry for entry in self._read_tree(id)}
        return {}


class PreviousChunks:
    """Follows a large file's earlier version, chunk by chunk, as the new one is read."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self._chunks = chunks
        self._ends = list(accumulate(chunk.size for chunk in chunks))
        self._places = {chunk.id: place for place, chunk in enumerate(chunks)}
        self._offset = 0
        """In the earlier version: where the next chunk would begin."""
        self._misses = 0

    def base_for(self, chunk: Chunk) -> bytes | None:
        # A file that was rewritten altogether is not worth a failed attempt for every chunk.
        is_worth_trying = self._misses < _MISSES_BEFORE_SAMPLING or not self._misses % _MISSES_BEFORE_SAMPLING
        return self._chunks[self._place_covering(chunk)].id if self._chunks and is_worth_trying else None

    def note(self, became_delta: bool) -> None:
        self._misses = 0 if became_delta else self._misses + 1

    def pass_by(self, chunk: Chunk) -> None:
        """An unchanged chunk shows how far insertions and deletions have moved the content."""
        place = self._place_covering(chunk)
        if place < 0 or self._chunks[place].id != chunk.id:
            place = self._places.get(chunk.id, -1)
        self._offset = self._ends[place] if place >= 0 else self._offset + chunk.size

    def _place_covering(self, chunk: Chunk) -> int:
        """Of the earlier chunk that holds the middle of this one, or else of the last."""
        return min(bisect_right(self._ends, self._offset + chunk.size // 2), len(self._chunks) - 1)
