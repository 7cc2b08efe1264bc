"""Reading blobs. Nothing is handed out before it has been checked against its id."""

import threading
from collections import OrderedDict
from collections.abc import Iterator

from blake3 import blake3

from snapstore.errors import damaged
from snapstore.objects import index, keys
from snapstore.objects.ids import blob_id
from snapstore.objects.index import Chunk, Location
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import Frame, read_frame

_CACHED_FRAME_BYTES = 32 << 20


class BlobReader:
    """Keeps the frames that it read last, since neighbouring files share them."""

    def __init__(self, objects: ObjectStore) -> None:
        self._objects = objects
        self._frames: OrderedDict[Frame, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._frames_lock = threading.Lock()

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
            places = [index.decode(id, transaction.get(keys.BLOB + id)) for id in ids]
        contents: list[bytes] = [b""] * len(ids)
        in_frames = []
        for position, place in enumerate(places):
            if isinstance(place, Location):
                in_frames.append((place, position))
            else:
                contents[position] = self.read(ids[position])
        for location, position in sorted(in_frames):
            contents[position] = self._checked(ids[position], location)
        return contents

    def _content_or_chunks(self, id: bytes) -> bytes | list[Chunk]:
        with self._objects.lock.held():
            place = index.decode(id, self._objects.database.get(keys.BLOB + id))
            return self._checked(id, place) if isinstance(place, Location) else place

    def _checked(self, id: bytes, location: Location) -> bytes:
        frame, start, size = location
        content = self._frame(frame)[start : start + size]
        if blob_id(content) != id:
            pack = self._objects.layout.pack(frame.pack)
            raise damaged(f"the blob {id.hex()} in {pack} does not match its id")
        return content

    def _frame(self, frame: Frame) -> bytes:
        with self._frames_lock:
            content = self._frames.get(frame)
            if content is not None:
                self._frames.move_to_end(frame)
                return content
            content = self._frames[frame] = read_frame(self._objects.layout, frame)
            self._cached_bytes += len(content)
            while self._cached_bytes > _CACHED_FRAME_BYTES:
                self._cached_bytes -= len(self._frames.popitem(last=False)[1])
            return content
