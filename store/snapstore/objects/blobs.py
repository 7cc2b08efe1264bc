"""Reading blobs. Nothing is handed out before it has been checked against its id."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from blake3 import blake3

from snapstore.errors import DamageError, damaged
from snapstore.objects import index, keys
from snapstore.objects.ids import blob_id
from snapstore.objects.index import Chunk, Location
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import Frame, read_frame
from snapstore.work import Work

_CACHED_FRAME_BYTES = 32 << 20
_MOST_FRAMES_AHEAD = 48


class BlobReader:
    """Keeps the frames that it read last, since neighbouring files share them."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects
        self._frames: OrderedDict[Frame, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._frames_lock = threading.Lock()
        self._coming: dict[Frame, Callable[[], bytes]] = {}

    def prefetch(self, ids: list[bytes], work: Work) -> None:
        """Has workers decompress the frames of blobs that will be read soon."""
        with self._objects.database.reading() as transaction:
            values = [transaction.get(keys.BLOB + id) or b"" for id in ids]
        packed = dict.fromkeys(index.split_location(value)[0] for value in values if index.is_location(value))
        with self._frames_lock:
            for frame in map(index.frame_of, packed):
                if frame in self._frames:
                    self._frames.move_to_end(frame)
                elif frame not in self._coming and len(self._coming) < _MOST_FRAMES_AHEAD:
                    task = work.submit(partial(read_frame, self._objects.layout, frame))
                    self._coming[frame] = partial(work.wait_for, task)

    def read(self, id: bytes) -> bytes:
        return b"".join(self.stream(id))

    def stream(self, id: bytes) -> Iterator[bytes]:
        """Yields the blob in pieces of a few MiB at most, and holds no lock between them."""
        found = self._content_or_chunks(id)
        if isinstance(found, bytes):
            yield found
            return
        whole = blake3()
        for chunk in found:
            piece = self._content_or_chunks(chunk.id)
            if not isinstance(piece, bytes):
                raise damaged(f"a chunk of the blob {id.hex()} is itself a list of chunks")
            whole.update(piece)
            yield piece
        if whole.digest() != id:
            raise damaged(f"the chunks of the blob {id.hex()} do not match its id")

    def read_batch(self, ids: list[bytes]) -> list[bytes]:
        """Reads many small blobs, each frame once. The caller holds the store's lock."""
        with self._objects.database.reading() as transaction:
            values = [transaction.get(keys.BLOB + id) for id in ids]
        contents = [b""] * len(ids)
        frame_key, frame_content = b"", b""
        for value, position in sorted((value or b"", position) for position, value in enumerate(values)):
            id = ids[position]
            if not index.is_location(value):
                contents[position] = self.read(id)
                continue
            key, start, size = index.split_location(value)
            if key != frame_key:
                frame_key, frame_content = key, self._frame(index.frame_of(key))
            content = contents[position] = frame_content[start : start + size]
            if blob_id(content) != id:
                raise self._mismatch(id, index.frame_of(key))
        return contents

    def _content_or_chunks(self, id: bytes) -> bytes | list[Chunk]:
        # Packs never change, so the lock matters only if a collection has just moved the blob.
        with suppress(DamageError):
            return self._look_up(id)
        with self._objects.lock.held():
            self._objects.database.catch_up()
            return self._look_up(id)

    def _look_up(self, id: bytes) -> bytes | list[Chunk]:
        place = index.decode(id, self._objects.database.get(keys.BLOB + id))
        if not isinstance(place, Location):
            return place
        content = self._frame(place.frame)[place.start : place.start + place.size]
        if blob_id(content) != id:
            raise self._mismatch(id, place.frame)
        return content

    def _mismatch(self, id: bytes, frame: Frame) -> DamageError:
        return damaged(
            f"the blob {id.hex()} in {self._objects.layout.pack(frame.pack)} does not match its id"
        )

    def _frame(self, frame: Frame) -> bytes:
        with self._frames_lock:
            content = self._frames.get(frame)
            if content is not None:
                self._frames.move_to_end(frame)
                return content
            fetch = self._coming.pop(frame, None) or partial(read_frame, self._objects.layout, frame)
            content = self._frames[frame] = fetch()
            self._cached_bytes += len(content)
            while self._cached_bytes > _CACHED_FRAME_BYTES:
                self._cached_bytes -= len(self._frames.popitem(last=False)[1])
            return content
