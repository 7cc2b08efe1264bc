"""Reading blobs. Nothing is handed out before it has been checked against its id."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain, compress, count, pairwise
from operator import ne
from typing import TypeVar

from blake3 import blake3

from snapstore.errors import DamageError, damaged
from snapstore.objects import index, keys
from snapstore.objects.ids import blob_id, blob_ids
from snapstore.objects.index import BLOBS, Chunk
from snapstore.objects.object_reader import Chain, ObjectReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import TreeEntry
from snapstore.work import Work

T = TypeVar("T")
Blob = TypeVar("Blob", TreeEntry, Chunk)

_BATCH_BYTES = 4 << 20
_BATCH_ITEMS = 512
_CHUNKS_AHEAD = 4
_MOST_FRAMES_VIEWED = 16


class BlobReader:
    def __init__(self, objects: ObjectStore, reader: ObjectReader | None = None) -> None:
        self._objects = objects
        self._reader = reader or objects.new_reader(BLOBS)
        self._expected: dict[bytes, Chain] = {}

    def prefetch(self, ids: list[bytes], work: Work) -> list[bytes]:
        """Has workers decompress the frames of blobs that will be read soon, or of their bases.

        Returns each blob's present value in the index, which is empty if it has none.
        """
        packed: dict[bytes, None] = {}
        with self._objects.database.reading() as transaction, suppress(DamageError):
            values = transaction.get_all(keys.BLOB, ids)
            for id, value in zip(ids, values, strict=True):
                if not index.is_whole_in_frame(value):
                    if index.base_of(value) is not None:
                        *_, (_, value) = index.chain(id, value, partial(BLOBS.find, transaction))
                    if not index.is_whole_in_frame(value):
                        continue
                packed[index.split_location(value)[0]] = None
        self._reader.prefetch(map(index.frame_of, packed), work)
        return values

    def expect(self, ids: list[bytes], work: Work) -> None:
        """As `prefetch`, for blobs that will be read one by one. Those reads then need no transaction."""
        if len(self._expected) > _BATCH_ITEMS:
            self._expected.clear()
        with suppress(DamageError):
            chains = self._reader.chains(ids)
            self._expected.update(zip(ids, chains, strict=True))
            wholes = (value for *_, (_, value) in chains if index.is_whole_in_frame(value))
            packed = dict.fromkeys(index.split_location(value)[0] for value in wholes)
            self._reader.prefetch(map(index.frame_of, packed), work)

    def read(self, id: bytes) -> bytes:
        return b"".join(self.stream(id))

    def stream(self, id: bytes, work: Work | None = None) -> Iterator[bytes]:
        """Yields the blob in pieces of a few MiB at most, and holds no lock between them.

        With `work`, its workers decompress the next pieces meanwhile.
        """
        found = self._content_or_chunks(id)
        if isinstance(found, bytes):
            yield found
            return
        for done, piece in enumerate(joined_chunks(id, found, self._content_or_chunks), 1):
            if work is not None:
                self.prefetch([chunk.id for chunk in found[done : done + _CHUNKS_AHEAD]], work)
            yield piece

    def chunks(self, id: bytes) -> list[Chunk]:
        """Empty for a blob that is stored in one piece."""
        found = self._content_or_chunks(id) if index.is_chunk_list(self._reader.value(id)) else b""
        return [] if isinstance(found, bytes) else found

    def read_batch(self, ids: list[bytes]) -> list[bytes]:
        """Reads many small blobs, each frame once."""
        with self._objects.database.reading() as transaction:
            values = transaction.get_all(keys.BLOB, ids)
        return list(map(bytes, self.read_prefetched(ids, values)))

    def read_prefetched(self, ids: list[bytes], values: list[bytes]) -> list[bytes | memoryview]:
        """As `read_batch` with what `prefetch` returned. It copies little."""
        contents: list[bytes | memoryview] = [b""] * len(ids)
        frame_key, frames = b"", 0
        frame: bytes | memoryview = b""
        with suppress(DamageError):
            for value, position in sorted(zip(values, count())):
                if index.is_whole_in_frame(value):
                    key, start, size = index.split_location(value)
                    if key != frame_key:
                        frame_key, frame, frames = key, self._reader.frame(index.frame_of(key)), frames + 1
                        # A view keeps its whole frame in memory.
                        frame = memoryview(frame) if frames <= _MOST_FRAMES_VIEWED else frame
                    contents[position] = frame[start : start + size]
        # These are deltas, or a collection has moved them since. `read` tells that from damage.
        for position in compress(count(), map(ne, blob_ids(contents), ids)):
            contents[position] = self.read(ids[position])
        return contents

    def each(
        self, files: Iterable[tuple[T, Blob]], largest: int, work: Work
    ) -> Iterator[tuple[T, Blob, bytes | None]]:
        """Adds the content to each file, or None if it is larger than `largest`. It holds no lock.

        Workers decompress the next batch meanwhile. A blob is checked just before it is yielded, so that its
        reader finds it in the CPU's cache.
        """
        batches = (
            (batch, self.prefetch([entry.id for _, entry in batch if entry.size <= largest], work))
            for batch in _batches(files)
        )
        frame_key, frame_content = b"", b""
        for (batch, values), _ in pairwise(chain(batches, [([], [])])):
            remaining = iter(values)
            for label, entry in batch:
                if entry.size > largest:
                    yield label, entry, None
                    continue
                if index.is_whole_in_frame(value := next(remaining)):
                    key, start, size = index.split_location(value)
                    if key != frame_key:
                        with suppress(DamageError):
                            frame_key, frame_content = key, self._reader.frame(index.frame_of(key))
                    if blob_id(content := frame_content[start : start + size]) == entry.id:
                        yield label, entry, content
                        continue
                # A collection may have moved it since it was looked up. `read` tells that from damage.
                yield label, entry, self.read(entry.id)

    def _content_or_chunks(self, id: bytes) -> bytes | list[Chunk]:
        value, content = self._objects.read_with(self._reader, id, self._expected.pop(id, None))
        return index.decode_chunks(id, content) if index.is_chunk_list(value) else content


def _batches(files: Iterable[tuple[T, Blob]]) -> Iterator[list[tuple[T, Blob]]]:
    batch, size = [], 0
    for file in files:
        batch.append(file)
        size += file[1].size
        if size >= _BATCH_BYTES or len(batch) >= _BATCH_ITEMS:
            yield batch
            batch, size = [], 0
    yield batch


def joined_chunks(
    id: bytes, chunks: list[Chunk], read: Callable[[bytes], bytes | list[Chunk]]
) -> Iterator[bytes]:
    whole = blake3()
    for chunk in chunks:
        piece = read(chunk.id)
        if not isinstance(piece, bytes) or len(piece) != chunk.size:
            raise damaged(f"a chunk of the blob {id.hex()} is not what its list says")
        whole.update(piece)
        yield piece
    if whole.digest() != id:
        raise damaged(f"the chunks of the blob {id.hex()} do not match its id")
