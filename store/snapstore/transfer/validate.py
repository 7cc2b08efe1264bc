"""Checks packs and trees from outside, before any part of them becomes reachable."""

import io
from collections.abc import Container
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import msgspec

from snapstore.errors import DamageError
from snapstore.objects import index, keys, paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.compression import decompress_frame
from snapstore.objects.ids import ID_SIZE, NO_ID, blob_id
from snapstore.objects.index import Chunk, Location
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import HEADER, TRAILER, FrameListing, ObjectType, PackedObject
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.transfer.raw_reader import RawReader
from snapstore.transfer.tar.member import MAX_FILE_BYTES
from snapstore.work import Work

MAX_FRAME_SIZE = 16 << 20
LARGEST_RECORD = 256 << 20
"""A tree or a chunk list may exceed `MAX_FRAME_SIZE` if it is alone in its frame."""

_IDENTIFY = {family.type: family.identify for family in (index.BLOBS, index.TREES)}


class InvalidDataError(Exception):
    """Data from outside is malformed. The caller, which knows the source, turns this into a public error."""


class ForeignFrame(NamedTuple):
    offset: int
    stored_size: int
    objects: list[PackedObject]

    @property
    def end(self) -> int:
        return self.offset + self.stored_size

    def content(self, part: bytes, start: int = 0) -> bytes:
        """`part` is the pack from `start` on."""
        stored = part[self.offset - start : self.end - start]
        try:
            return decompress_frame(stored, sum(item.size for item in self.objects))
        except ValueError as error:
            raise InvalidDataError(f"a frame {error}") from None


def frames_listed(ending: bytes) -> list[ForeignFrame]:
    """`ending` is a pack's table and trailer, or the whole pack."""
    if len(ending) < TRAILER.size:
        raise InvalidDataError("a pack is cut short")
    table_size, digest = TRAILER.unpack(ending[-TRAILER.size :])
    table = ending[max(0, len(ending) - TRAILER.size - table_size) : -TRAILER.size]
    if blob_id(table) != digest:
        raise InvalidDataError("a pack's table does not match its hash")
    try:
        listings = msgspec.msgpack.decode(table, type=list[FrameListing])
    except msgspec.DecodeError as error:
        raise InvalidDataError(f"a pack's table cannot be read ({error})") from None
    frames, offset = [], len(HEADER)
    for listing in listings:
        _check_listing(listing)
        frames.append(ForeignFrame(offset, listing.stored_size, listing.objects))
        offset += listing.stored_size
    return frames


def _check_listing(listing: FrameListing) -> None:
    objects = listing.objects
    is_one_record = len(objects) == 1 and objects[0].type is not ObjectType.BLOB
    largest = LARGEST_RECORD if is_one_record else MAX_FRAME_SIZE
    if any(item.size < 0 or len(item.id) != ID_SIZE for item in objects):
        raise InvalidDataError("a pack's table has an impossible id or size")
    if sum(item.size for item in objects) > largest or not 0 < listing.stored_size <= largest + (1 << 20):
        raise InvalidDataError("a pack's table gives an impossible size for a frame")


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
        self._entry_count = 0
        self.trees: dict[bytes, bytes] = {}
        self.chunk_lists: dict[bytes, list[Chunk]] = {}

    def take(self, frame: ForeignFrame, frame_content: bytes, wanted: Container[bytes] | None = None) -> None:
        """With `wanted`, other blobs are dropped. A list of chunks is checked against its id later."""
        blobs, start = [], 0
        for item in frame.objects:
            content = frame_content[start : start + item.size]
            start += item.size
            if item.type in _IDENTIFY and _IDENTIFY[item.type](content) != item.id:
                raise InvalidDataError(f"the object {item.id.hex()} does not match its id")
            if item.type is ObjectType.BLOB:
                if wanted is None or item.id in wanted:
                    blobs.append((item.id, content))
            elif item.type is ObjectType.CHUNK_LIST:
                self.chunk_lists[item.id] = _decoded_chunks(item.id, content)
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
        found = self.chunk_lists.get(entry.id) if value is None else self._stored(entry.id, value)
        if found is None:
            raise _invalid("the content of {} is missing", entry)
        size = sum(chunk.size for chunk in found) if isinstance(found, list) else found.size
        if size != entry.size or size > MAX_FILE_BYTES:
            raise _invalid("the size of {} is wrong", entry)
        if value is None and isinstance(found, list):
            self._join(entry, found)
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


def _decoded_chunks(id: bytes, encoded: bytes) -> list[Chunk]:
    with suppress(DamageError):
        if (chunks := index.decode_chunks(id, encoded)) and all(chunk.size for chunk in chunks):
            return chunks
    raise InvalidDataError(f"the list of the parts of {id.hex()} cannot be read")
