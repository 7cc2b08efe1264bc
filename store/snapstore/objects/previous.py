"""Finds the earlier version of a file, a chunk or a folder. It is only ever a guess at a good base."""

from bisect import bisect_right
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate

from snapstore.errors import DamageError
from snapstore.objects import paths
from snapstore.objects.index import Chunk
from snapstore.objects.trees import BLOB_KINDS, Kind, ReadTree, TreeEntry, decode_tree

_REMEMBERED_FOLDERS = 256
_MISSES_BEFORE_SAMPLING = 8


class PreviousTree:
    """Reads no more of the tree than the changed paths lead to."""

    def __init__(self, read_tree: ReadTree, root: bytes) -> None:
        self._read_tree = read_tree
        self._root = root
        self._entries = lru_cache(_REMEMBERED_FOLDERS)(self._read_entries)

    def file_at(self, path: bytes) -> TreeEntry | None:
        folder, name = paths.split(path)
        id = self._root
        for part in folder.split(b"/") if folder else ():
            entry = self._entries(id).get(part)
            if entry is None or entry.kind is not Kind.DIRECTORY:
                return None
            id = entry.id
        entry = self._entries(id).get(name)
        return entry if entry is not None and entry.kind in BLOB_KINDS else None

    def counterparts(self, new_trees: dict[bytes, bytes]) -> dict[bytes, bytes]:
        """For each of the encoded `new_trees` that has one, the id of the folder that was at its path."""
        subfolders = {
            id: [entry for entry in decode_tree(encoded) if entry.id in new_trees]
            for id, encoded in new_trees.items()
        }
        roots = new_trees.keys() - {entry.id for entries in subfolders.values() for entry in entries}
        found = dict.fromkeys(roots, self._root)
        pending = list(roots)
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
