"""Reads stored copies of objects and sorts them: good, bad, or waiting for something that is lost."""

from collections import defaultdict
from contextlib import nullcontext, suppress
from functools import partial

from snapstore.errors import DamageError
from snapstore.objects import index, packs
from snapstore.objects.blobs import joined_chunks
from snapstore.objects.index import BLOBS, TREES, ObjectFamily
from snapstore.objects.layout import Layout
from snapstore.objects.object_reader import ObjectReader
from snapstore.objects.pack_tables import Copy
from snapstore.objects.packs import Frame
from snapstore.work import Pipeline, Work


class ContentCheck:
    """It needs no database. A delta is tried only on a good base, so the good ones never form a circle."""

    def __init__(self, layout: Layout, work: Work) -> None:
        self._layout = layout
        self._work = work
        self.good: dict[ObjectFamily, dict[bytes, bytes]] = {BLOBS: {}, TREES: {}}
        """The value of one good copy, by id."""
        self.bad: set[Copy] = set()
        self._deltas_by_base: dict[bytes, list[Copy]] = defaultdict(list)
        self._chunk_lists: list[Copy] = []
        self._readers = {family: self._reader(family) for family in self.good}

    def check(self, copies: list[Copy]) -> None:
        """Copies that were left waiting by an earlier call are tried again."""
        self._work.begin("checking files", len(copies))
        by_frame: dict[Frame, list[tuple[int, int, Copy]]] = defaultdict(list)
        for copy in copies:
            place = index.locate(copy.id, copy.value)
            if copy.family is BLOBS and index.is_chunk_list(copy.value):
                self._chunk_lists.append(copy)
            elif place is None:
                self._try(copy)
            elif place.base is not None:
                self._deltas_by_base[place.base].append(copy)
            else:
                by_frame[place.frame].append((place.start, place.size, copy))
        pipeline: Pipeline[bytes | None] = Pipeline(self._work)
        for frame in sorted(by_frame):
            pipeline.put(partial(self._read_frame, frame), partial(self._check_frame, by_frame[frame]))
        pipeline.drain()
        self._check_deltas()
        self._chunk_lists = [copy for copy in self._chunk_lists if not self._settle_chunk_list(copy)]

    def waiting(self) -> list[Copy]:
        """Deltas and lists of chunks that cannot be checked, where the object has no good copy."""
        deltas = (copy for copies in self._deltas_by_base.values() for copy in copies)
        unchecked = (copy for copy in (*deltas, *self._chunk_lists) if copy.id not in self.good[copy.family])
        return [copy for copy in unchecked if self._is_on_disk(copy)]

    def read(self, family: ObjectFamily, id: bytes) -> bytes:
        return self._readers[family].content(id, self.good[family][id])

    def _reader(self, family: ObjectFamily) -> ObjectReader:
        return ObjectReader(self._layout, family, lambda: nullcontext(self.good[family].get))

    def _is_on_disk(self, copy: Copy) -> bool:
        with suppress(DamageError):
            if (place := index.locate(copy.id, copy.value)) is not None:
                packs.read_stored(self._layout, place.frame)
                return True
        return False

    def _read_frame(self, frame: Frame) -> bytes | None:
        with suppress(DamageError):
            return packs.read_frame(self._layout, frame)
        return None

    def _check_frame(self, listed: list[tuple[int, int, Copy]], content: bytes | None) -> None:
        for start, size, copy in listed:
            if content is not None and copy.family.identify(content[start : start + size]) == copy.id:
                self.good[copy.family].setdefault(copy.id, copy.value)
            else:
                self.bad.add(copy)
        self._work.advance(len(listed), len(content or b""))

    def _try(self, copy: Copy) -> bool:
        self._work.advance(files=1)
        try:
            self._readers[copy.family].content(copy.id, copy.value)
        except DamageError:
            self.bad.add(copy)
            return False
        self.good[copy.family][copy.id] = copy.value
        return True

    def _check_deltas(self) -> None:
        """Goes along each chain, and through the bases in the order of the packs, so little is read twice."""
        values = self.good[BLOBS] | self.good[TREES]
        pending = sorted(values.keys() & self._deltas_by_base.keys(), key=values.__getitem__, reverse=True)
        while pending:
            for copy in self._deltas_by_base.pop(pending.pop(), ()):
                if copy.id not in self.good[copy.family] and self._try(copy):
                    pending.append(copy.id)

    def _settle_chunk_list(self, copy: Copy) -> bool:
        """False if it must wait for a chunk."""
        good = self.good[BLOBS]
        if copy.id in good:
            return True
        try:
            chunks = index.decode_chunks(copy.id, self._readers[BLOBS].content(copy.id, copy.value))
            if any(chunk.id not in good for chunk in chunks):
                return False
            for piece in joined_chunks(copy.id, chunks, partial(self.read, BLOBS)):
                self._work.advance(size=len(piece))
            good[copy.id] = copy.value
        except DamageError:
            self.bad.add(copy)
        return True
