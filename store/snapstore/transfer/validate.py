"""Checks trees from outside, before any part of them becomes reachable."""

import io
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import msgspec

from snapstore.errors import DamageError
from snapstore.objects import index, keys, paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import ID_SIZE, NO_ID
from snapstore.objects.index import Chunk, Location
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import ObjectType
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.transfer.foreign_packs import Arrived, InvalidDataError
from snapstore.transfer.raw_reader import RawReader
from snapstore.transfer.tar.member import MAX_FILE_BYTES
from snapstore.work import Work


class _Checked(NamedTuple):
    entry: TreeEntry
    longest: bytes = b""
    deepest: bytes = b""
    """Two paths below it, the one with the most bytes and the one with the most levels."""


def _invalid(problem: str, entry: TreeEntry) -> InvalidDataError:
    return InvalidDataError(problem.format(f"'{paths.printable(entry.name)}'"))


def checked_entries(encoded: bytes) -> list[TreeEntry]:
    """Decodes a tree, with every check that does not need its children."""
    try:
        entries = trees.decode_tree(encoded)
    except msgspec.DecodeError as error:
        raise InvalidDataError(f"a tree cannot be read ({error})") from None
    # The decoder accepts other encodings too, which would give equal content another id.
    if msgspec.msgpack.encode(entries) != encoded:
        raise InvalidDataError("a tree is not in its canonical form")
    is_sorted = all(a.sort_key < b.sort_key for a, b in pairwise(entries))
    if not is_sorted or len({entry.name for entry in entries}) < len(entries):
        raise InvalidDataError("a tree's names are repeated or out of order")
    for entry in entries:
        if not paths.is_valid_name(entry.name):
            raise _invalid("a tree holds the forbidden name {}", entry)
        has_totals = entry.kind is not Kind.DIRECTORY and (entry.entries_below or entry.files_below)
        is_unreadable = entry.kind is Kind.UNREADABLE
        if len(entry.id) != ID_SIZE or has_totals or (is_unreadable and (entry.id, entry.size) != (NO_ID, 0)):
            raise _invalid("the entry {} of a tree is malformed", entry)
    return entries


class Validator:
    """Blobs go straight into the store, where they are garbage until a checked tree names them."""

    def __init__(self, objects: ObjectStore, ingest: Ingest, work: Work) -> None:
        self._objects = objects
        self._ingest = ingest
        self._work = work
        self._checked: dict[bytes, _Checked] = {}
        self._joined: set[bytes] = set()
        self._entry_count = 0
        self.trees: dict[bytes, bytes] = {}
        self.chunk_lists: dict[bytes, list[Chunk]] = {}

    def take(self, arrived: Arrived) -> None:
        """A list of chunks is checked against its id later."""
        blobs = []
        for item, content in arrived:
            if item.type is ObjectType.BLOB:
                blobs.append((item.id, content))
            elif item.type is ObjectType.CHUNK_LIST:
                self.chunk_lists[item.id] = checked_chunks(item.id, content)
            elif item.id not in self.trees:
                self._entry_count += len(checked_entries(content))
                if self._entry_count > trees.MAX_ENTRIES:
                    raise InvalidDataError(f"its trees have more than {trees.MAX_ENTRIES:,} entries")
                self.trees[item.id] = content
        self._ingest.add_identified(blobs)
        self._work.advance(len(blobs), sum(len(content) for _, content in blobs))

    def accept(self, root: bytes) -> TreeEntry:
        """Adds the trees, children first, for the caller to commit."""
        self._ingest.commit()
        self._work.begin("checking")
        order = self._bottom_up(root)
        for id in order:
            self._checked[id] = self._check(id)
            self._work.advance()
        for id in order:
            self._ingest.add_tree(id, self.trees[id])
        return self._checked[root].entry

    def _bottom_up(self, root: bytes) -> list[bytes]:
        """Ids are hashes of the content, so there can be no cycle."""
        order, seen, pending = [], set(), [(root, False)]
        while pending:
            id, has_children_done = pending.pop()
            if has_children_done:
                order.append(id)
            elif id not in seen:
                seen.add(id)
                if id in self.trees:
                    below = (e.id for e in trees.decode_tree(self.trees[id]) if e.kind is Kind.DIRECTORY)
                    pending += [(id, True), *((child, False) for child in below)]
                elif self._objects.has_tree(id):
                    self._checked[id] = _Checked(self._objects.root(id))
                else:
                    raise InvalidDataError(f"the tree {id.hex()} is missing")
        return order

    def _check(self, id: bytes) -> _Checked:
        entries = trees.decode_tree(self.trees[id])
        with self._objects.database.reading() as transaction:
            values = {e.id: transaction.get(keys.BLOB + e.id) for e in entries if e.kind in trees.BLOB_KINDS}
        inside = [entry.name for entry in entries]
        for entry in entries:
            if entry.kind is Kind.DIRECTORY:
                below = self._checked[entry.id]
                if msgspec.structs.replace(below.entry, name=entry.name) != entry:
                    raise _invalid("the totals of the folder {} are wrong", entry)
                inside += [paths.join(entry.name, path) for path in (below.longest, below.deepest) if path]
            elif entry.kind is not Kind.UNREADABLE:
                self._check_blob(entry, values[entry.id])
        longest, deepest = (max(inside, key=key, default=b"") for key in (len, lambda path: path.count(b"/")))
        paths.check_path_limits(longest)
        paths.check_path_limits(deepest)
        return _Checked(trees.summarize(b"", id, entries), longest, deepest)

    def _check_blob(self, entry: TreeEntry, value: bytes | None) -> None:
        # A list that came is proved even if the store has that file, which the sender may not.
        listed = self.chunk_lists.get(entry.id)
        found = listed or (None if value is None else self._stored(entry.id, value))
        if found is None:
            raise _invalid("the content of {} is missing", entry)
        size = sum(chunk.size for chunk in found) if isinstance(found, list) else found.size
        if size != entry.size or size > MAX_FILE_BYTES:
            raise _invalid("the size of {} is wrong", entry)
        if listed and entry.id not in self._joined:
            self._join(entry, listed)
            self._joined.add(entry.id)
        if entry.kind is Kind.SYMLINK and (
            not 0 < size < paths.MAX_PATH_BYTES or b"\0" in BlobReader(self._objects).read(entry.id)
        ):
            raise _invalid("the link {} has a target that no file system could hold", entry)

    def _stored(self, id: bytes, value: bytes) -> Location | list[Chunk] | None:
        return BlobReader(self._objects).chunks(id) if index.is_chunk_list(value) else index.locate(id, value)

    def _join(self, entry: TreeEntry, chunks: list[Chunk]) -> None:
        """Stores the file as any other is stored, which also proves its id."""
        if self._objects.missing(keys.BLOB, (chunk.id for chunk in chunks)):
            raise _invalid("a part of {} is missing", entry)
        blobs, remaining = BlobReader(self._objects), iter(chunks)

        def next_chunk(_: int) -> bytes:
            chunk = next(remaining, None)
            content = b"" if chunk is None else next(blobs.stream(chunk.id))
            if chunk is not None and len(content) != chunk.size:
                raise _invalid("a part of {} has the wrong size", entry)
            self._work.advance(size=len(content))
            return content

        if self._ingest.add_stream(io.BufferedReader(RawReader(next_chunk)).read) != entry.id:
            raise _invalid("the parts of {} do not match its id", entry)
        self._ingest.commit()


def checked_chunks(id: bytes, encoded: bytes) -> list[Chunk]:
    with suppress(DamageError):
        if (chunks := index.decode_chunks(id, encoded)) and all(chunk.size for chunk in chunks):
            return chunks
    raise InvalidDataError(f"the list of the parts of {id.hex()} cannot be read")
