"""Turns a value of the index into an object's bytes, through any deltas, and checks them against its id."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeAlias

from snapstore.errors import DamageError, damaged
from snapstore.objects import index
from snapstore.objects.index import ObjectFamily
from snapstore.objects.layout import Layout
from snapstore.objects.packs import Frame, read_frame
from snapstore.work import Work

OpenIndex: TypeAlias = Callable[[], AbstractContextManager[index.Find]]
Chain: TypeAlias = list[tuple[bytes, bytes]]
"""What `index.chain` yields."""

_CACHED_FRAME_BYTES = 32 << 20
_MOST_FRAMES_AHEAD = 48


class ObjectReader:
    """Keeps the frames that it read last, since neighbouring files and later versions share them."""

    def __init__(self, layout: Layout, family: ObjectFamily, open_index: OpenIndex) -> None:
        self._layout = layout
        self._family = family
        self._open_index = open_index
        self._frames: OrderedDict[Frame, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._frames_lock = threading.Lock()
        self._coming: dict[Frame, Callable[[], bytes]] = {}

    def value(self, id: bytes) -> bytes:
        with self._open_index() as find:
            return self._required(id, find(id))

    def chains(self, ids: list[bytes]) -> list[Chain]:
        """Looks all of them up in one transaction."""
        with self._open_index() as find:
            return [list(index.chain(id, self._required(id, find(id)), find)) for id in ids]

    def _required(self, id: bytes, value: bytes | None) -> bytes:
        if value is None:
            raise damaged(f"the {self._family.noun} {id.hex()} is missing")
        return value

    def content(self, id: bytes, value: bytes, chain: Chain | None = None) -> bytes:
        """A list of chunks comes back encoded and unchecked: only the chunks together can prove it."""
        try:
            content = self._unchecked(chain or self._chain(id, value))
            is_chunk_list = self._family is index.BLOBS and index.is_chunk_list(value)
            if not is_chunk_list and self._family.identify(content) != id:
                raise self.mismatch(id, value)
        except DamageError:
            # What was built on a damaged base must not be served once that is mended.
            with self._frames_lock:
                self._frames.clear()
                self._cached_bytes = 0
            raise
        return content

    def mismatch(self, id: bytes, value: bytes) -> DamageError:
        place = index.locate(id, value)
        where = "" if place is None else f" in {self._layout.pack(place.frame.pack)}"
        return damaged(f"the {self._family.noun} {id.hex()}{where} does not match its id")

    def prefetch(self, frames: Iterable[Frame], work: Work) -> None:
        with self._frames_lock:
            for frame in frames:
                if frame in self._frames:
                    self._frames.move_to_end(frame)
                elif frame not in self._coming and len(self._coming) < _MOST_FRAMES_AHEAD:
                    task = work.submit(partial(read_frame, self._layout, frame))
                    self._coming[frame] = partial(work.wait_for, task)

    def frame(self, frame: Frame, base: bytes | None = None) -> bytes:
        with self._frames_lock:
            content = self._frames.get(frame)
            if content is not None:
                self._frames.move_to_end(frame)
                return content
            fetch = self._coming.pop(frame, None)
            content = self._frames[frame] = fetch() if fetch else read_frame(self._layout, frame, base)
            self._cached_bytes += len(content)
            while self._cached_bytes > _CACHED_FRAME_BYTES:
                self._cached_bytes -= len(self._frames.popitem(last=False)[1])
            return content

    def _unchecked(self, chain: Iterable[tuple[bytes, bytes]]) -> bytes:
        deltas, content = [], b""
        for link_id, link_value in chain:
            place = index.locate(link_id, link_value)
            if place is None:
                content = link_value
            elif place.base is None:
                content = self.frame(place.frame)[place.start : place.start + place.size]
            elif (known := self._frames.get(place.frame)) is not None:
                content = known
                break
            else:
                deltas.append(place.frame)
        for frame in reversed(deltas):
            content = self.frame(frame, content)
        return content

    def _chain(self, id: bytes, value: bytes) -> Iterator[tuple[bytes, bytes]]:
        """The first link often suffices. The others are looked up in one transaction."""
        yield id, value
        if index.base_of(value) is not None:
            with self._open_index() as find:
                _, *bases = index.chain(id, value, find)
            yield from bases
