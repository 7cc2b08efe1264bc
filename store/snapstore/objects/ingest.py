"""Adding objects, in the order that keeps the store whole: packs, then blobs and trees, then refs."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import zip_longest
from typing import Protocol, Self

from snapstore.errors import DamageError, damaged
from snapstore.objects import chunking, index, keys, reachable
from snapstore.objects.blobs import BlobReader
from snapstore.objects.deltas import DeltaWriter, PreviousChunks, PreviousTree
from snapstore.objects.ids import blob_ids
from snapstore.objects.index import BLOBS, TREES, Chunk
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import Packer
from snapstore.objects.packs import FrameListing, ObjectType, PackedObject
from snapstore.objects.paths import printable
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import Kind, TreeEntry, decode_tree
from snapstore.work import Work

LARGEST_UNCHUNKED = 4 << 20

# A transaction stays in memory until it commits, so a huge ingest commits in phases.
_PHASE_BLOBS = 150_000
_PHASE_RECORD_BYTES = 32 << 20


class BlobSink(Protocol):
    """What a reader of files needs of an `Ingest`."""

    def add_blobs(self, contents: list[bytes], paths: Sequence[bytes | None] = ()) -> list[bytes]: ...

    def add_stream(self, read: Callable[[int], bytes], path: bytes | None = None) -> bytes: ...


class Ingest:
    """The caller holds the store's lock throughout, and adds a tree only after all that is below it."""

    def __init__(self, objects: ObjectStore, work: Work, previous: bytes | None = None) -> None:
        """`previous` is a stored tree that the new content probably resembles."""
        objects.check_packs()
        with objects.database.reading() as transaction:
            self._after_damage = any(next(transaction.keys(each.incomplete), None) for each in (TREES, BLOBS))
        self._objects = objects
        self._work = work
        self._packer = Packer(objects.layout, work, may_append=True)
        self._blob_writer = DeltaWriter(objects, BLOBS, self._packer)
        self._tree_writer = DeltaWriter(objects, TREES, self._packer)
        self._previous: PreviousTree | None = None
        if previous is not None:
            self.follow(previous)
        self._blobs: set[bytes] = set()
        self._reserved: set[bytes] = set()
        self._chunk_lists: dict[bytes, bytes] = {}
        self._trees: dict[bytes, bytes] = {}
        self._packed_trees: set[bytes] = set()
        self._pending_record_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._packer.close()

    @property
    def stored_bytes(self) -> int:
        return self._packer.written_bytes

    def follow(self, previous: bytes) -> None:
        """Replaces `previous` with a better guess."""
        reader = self._tree_writer.reader
        self._previous = PreviousTree(lambda id: decode_tree(reader.content(id, reader.value(id))), previous)

    def expect_changes_to(self, ids: list[bytes]) -> None:
        """Starts to read these blobs, since their next versions will want them as bases."""
        if ids and self._previous is not None:
            BlobReader(self._objects, self._blob_writer.reader).prefetch(ids, self._work)

    def add_blobs(self, contents: list[bytes], paths: Sequence[bytes | None] = ()) -> list[bytes]:
        """Adds blobs of at most LARGEST_UNCHUNKED bytes each, and returns their ids."""
        ids = blob_ids(contents)
        self.add_identified(list(zip(ids, contents, strict=True)), paths)
        return ids

    def add_identified(self, blobs: list[tuple[bytes, bytes]], paths: Sequence[bytes | None] = ()) -> None:
        """Adds blobs whose ids the caller has already computed."""
        by_id = dict(blobs)
        missing = self._objects.missing(keys.BLOB, by_id) - self._blobs
        if self._previous is None and max(map(len, by_id.values()), default=0) <= LARGEST_UNCHUNKED:
            # None becomes a delta or chunks, so the packer takes them all at once.
            self._blobs |= missing
            self._packer.add_blobs({id: content for id, content in by_id.items() if id in missing})
        elif missing:
            for (id, content), path in zip_longest(blobs, paths):
                if id in missing and id not in self._blobs:
                    self._add_missing(id, content, path)
        self._commit_if_large()

    def _add_missing(self, id: bytes, content: bytes, path: bytes | None) -> None:
        if len(content) > LARGEST_UNCHUNKED:
            self.add_blob(content, path)
            return
        self._blobs.add(id)
        if self._previous is None or path is None:
            self._packer.add(ObjectType.BLOB, id, content)
        else:
            earlier = self._previous.file_at(path)
            self._blob_writer.add(id, content, earlier.id if earlier else None)

    def lacking(self, ids: list[bytes]) -> set[bytes]:
        """Those of these blobs that the store does not have."""
        return self._objects.missing(keys.BLOB, ids)

    def add_blob(self, content: bytes, path: bytes | None = None) -> bytes:
        if len(content) <= LARGEST_UNCHUNKED:
            return self.add_blobs([content], [path])[0]
        return self.add_stream(io.BytesIO(content).read, path)

    def add_stream(self, read: Callable[[int], bytes], path: bytes | None = None) -> bytes:
        """Adds a blob of any size, cut by content, and returns its id."""
        id, chunks = chunking.cut(read, partial(self._add_chunk, PreviousChunks(self._earlier_chunks(path))))
        self.add_chunk_list(id, chunks)
        return id

    def add_chunk_list(self, id: bytes, chunks: list[Chunk]) -> None:
        """Call it after all of the chunks have been added."""
        if len(chunks) > 1 and self._objects.missing(keys.BLOB, [id]):
            self._chunk_lists[id] = index.encode_chunks(chunks)
            self._pending_record_bytes += len(self._chunk_lists[id])

    @property
    def takes_frames(self) -> bool:
        """Whether blobs may be compressed elsewhere, since none would become a delta or mend damage."""
        return self._previous is None and not self._after_damage

    def reserve(self, ids: list[bytes]) -> set[bytes]:
        """Returns the new ids. The caller must add those blobs with `add_frames`, before their trees."""
        wanted = self._objects.missing(keys.BLOB, ids) - self._blobs - self._reserved
        self._reserved |= wanted
        return wanted

    def add_frames(self, listings: list[FrameListing], stored: bytes) -> None:
        ids = [item.id for listing in listings for item in listing.objects]
        self._reserved.difference_update(ids)
        self._blobs.update(ids)
        self._packer.add_frames(listings, stored)
        self._commit_if_large()

    def add_compressed_trees(self, trees: dict[bytes, tuple[bytes, bytes]]) -> None:
        """Each tree comes encoded and as a frame. Only for an ingest that `takes_frames`."""
        missing = self._objects.missing(keys.TREE, trees)
        for id, (encoded, stored) in trees.items():
            if id in missing and id not in self._trees:
                self._trees[id] = encoded
                self._pending_record_bytes += len(encoded)
                self._packed_trees.add(id)
                self._packer.add_frame([PackedObject(ObjectType.TREE, id, len(encoded))], stored)
        self._commit_if_large()

    def _add_chunk(self, earlier: PreviousChunks, chunk: Chunk, piece: bytes) -> None:
        if chunk.id not in self._blobs and self._objects.missing(keys.BLOB, [chunk.id]):
            self._blobs.add(chunk.id)
            earlier.note(self._blob_writer.add(chunk.id, piece, earlier.base_for(chunk)))
            self._commit_if_large()
        earlier.pass_by(chunk)

    def _earlier_chunks(self, path: bytes | None) -> list[Chunk]:
        if self._previous and path and (earlier := self._previous.file_at(path)):
            with suppress(DamageError):
                return BlobReader(self._objects).chunks(earlier.id) or [Chunk(earlier.id, earlier.size)]
        return []

    def add_tree(self, id: bytes, encoded: bytes) -> None:
        if id not in self._trees and not self._objects.has_tree(id):
            if self._after_damage:
                self._check_children(encoded)
            self._trees[id] = encoded
            self._pending_record_bytes += len(encoded)
            self._commit_if_large()

    def _check_children(self, encoded: bytes) -> None:
        """Refuses a tree that refers to content which a repair has dropped."""
        for entry in decode_tree(encoded):
            pending = (self._trees,) if entry.kind is Kind.DIRECTORY else (self._blobs, self._chunk_lists)
            if not (any(entry.id in each for each in pending) or reachable.is_whole(self._objects, entry)):
                name = printable(entry.name)
                raise damaged(f"the content of {name} was lost, and has not been stored again")

    def read_tree(self, id: bytes) -> list[TreeEntry]:
        encoded = self._trees.get(id)
        return self._objects.read_tree(id) if encoded is None else decode_tree(encoded)

    @contextmanager
    def committing(self) -> Iterator[Transaction]:
        """Commits all that was added, together with whatever the block writes."""
        for id, encoded in self._chunk_lists.items():
            self._packer.add(ObjectType.CHUNK_LIST, id, encoded)
        earlier = self._previous.counterparts(self._trees) if self._previous else {}
        for id, encoded in self._trees.items():
            if id not in self._packed_trees:
                self._tree_writer.add(id, encoded, earlier.get(id))
        self._packer.flush()
        with self._objects.database.writing() as transaction:
            values = self._packer.name_packs(transaction)
            trees = {id: values.pop(id) for id in self._trees}
            for family, added in ((BLOBS, values), (TREES, trees)):
                transaction.put_all(family.stored, added, overwrite=False)
                if self._after_damage:
                    transaction.delete_all(family.incomplete + id for id in added)
            yield transaction
            self._packer.hand_over()
        self._blobs, self._chunk_lists, self._trees, self._pending_record_bytes = set(), {}, {}, 0
        self._packed_trees = set()

    def commit(self) -> None:
        with self.committing():
            pass

    def _commit_if_large(self) -> None:
        if len(self._blobs) >= _PHASE_BLOBS or self._pending_record_bytes >= _PHASE_RECORD_BYTES:
            self.commit()
