"""Checks every object against its id, and takes damage out of the store so that it can be stored again."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial

from snapstore import pause
from snapstore.errors import DamageError, unless_disk_is_full
from snapstore.objects import disk, index, keys, pack_tables, packs, paths, record_upkeep, repack
from snapstore.objects.blobs import joined_chunks
from snapstore.objects.index import BLOBS, FAMILY_BY_PREFIX, TREES, ObjectFamily
from snapstore.objects.layout import Layout
from snapstore.objects.object_reader import ObjectReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.pack_tables import Copy
from snapstore.objects.packs import Frame
from snapstore.objects.reachable import Root
from snapstore.objects.repack import Kept, PackUse
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry, decode_tree
from snapstore.work import Pipeline, Work


class _ContentCheck:
    """Sorts stored copies of objects into good, bad, and waiting for something that is lost.

    It needs no database. A delta is tried only on a good base, so the good ones never form a circle.
    """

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
        # A function that held `self` would make a cycle, which keeps the readers' caches in memory.
        find = self.good[family].get
        return ObjectReader(self._layout, family, lambda: nullcontext(find))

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


class Inspection:
    """Reads the whole store. The caller holds its lock, exclusively `for_repair`."""

    def __init__(self, objects: ObjectStore, work: Work, *, for_repair: bool) -> None:
        self._objects = objects
        self._work = work
        self.problems: list[str] = []
        self._bad_packs: set[bytes] = set()
        # Others may be adding to the store. One transaction shows all that is below each tree in it.
        with objects.database.reading(for_repair=for_repair) as transaction:
            self._index = {key: value for each in FAMILY_BY_PREFIX for key, value in transaction.items(each)}
            if for_repair:
                durable = record_upkeep.compare(objects.layout, transaction).values
            else:
                durable = dict(transaction.items(keys.PACK))
        self._pack_sizes = {key[1:]: int.from_bytes(durable[key]) for key in durable if key[:1] == keys.PACK}
        listed = self._read_tables()
        indexed = self._trusted_entries(set(listed))
        self._content = content = _ContentCheck(objects.layout, work)
        content.check(indexed)
        if for_repair:
            listed += self._adopt_stray_packs()
            content.check([copy for copy in listed if copy.id not in content.good[copy.family]])
        self._note_damaged_content()
        self.good_blobs = content.good[BLOBS].keys()
        self.tree_count = len(content.good[TREES])
        self._whole: dict[bytes, bool] = {}
        work.begin("checking trees")
        for id in content.good[TREES]:
            self._is_whole(id)
        lacking = sum(key[:1] == keys.TREE and not self._is_whole(key[1:]) for key in self._index)
        waiting = sum(keys.BLOB + copy.id in self._index for copy in content.waiting())
        if not self.problems and (lacking or waiting):
            self.problems.append(f"{lacking + waiting:,} trees or blobs depend on objects that are missing")

    def damaged_paths(self, root: Root) -> Iterator[bytes]:
        """The empty path stands for the root itself, or for content that has no path in it."""
        if any(id not in self.good_blobs for id in root.blobs):
            yield b""
        pending = [(b"", id) for id in reversed(root.trees)]
        while pending:
            path, id = pending.pop()
            if self._is_whole(id):
                continue
            entries = self._entries(id)
            if entries is None:
                yield path
            for entry in entries or ():
                if entry.kind is Kind.DIRECTORY:
                    pending.append((paths.join(path, entry.name), entry.id))
                elif entry.kind in BLOB_KINDS and entry.id not in self.good_blobs:
                    yield paths.join(path, entry.name)

    def repair(self) -> None:
        """The index is mended in one step, so a repair that is killed leaves nothing half checked."""
        objects, mended = self._objects, self._mended_index()
        with unless_disk_is_full():
            if record_upkeep.replace_database(objects, mended):
                self._index = mended
        with objects.database.writing(partial(record_upkeep.reconcile, objects.layout)) as transaction:
            for id, size in self._pack_sizes.items():
                if transaction.get(keys.PACK + id) != size.to_bytes(8, "big"):
                    transaction.put(keys.PACK + id, size.to_bytes(8, "big"))
            transaction.delete_all(self._index.keys() - mended.keys())
            transaction.put_all(b"", dict(mended.items() - self._index.items()), overwrite=True)
            for prefix in keys.STAT_CACHE:
                transaction.delete_all(transaction.keys(prefix))
        pause.point("repair.marked")
        self._work.begin("repacking")
        salvage = {id: PackUse(id, 0) for id in self._bad_packs}
        for key, value in mended.items() if salvage else ():
            if (place := index.locate(key[1:], value)) is not None and place.frame.pack in salvage:
                salvage[place.frame.pack].live.append(Kept(place, key[:1], key[1:], value))
        for pack in salvage.values():
            repack.rewrite(objects, [pack], self._work, recompress=False)

    def _mended_index(self) -> dict[bytes, bytes]:
        """Marks objects that depend on lost ones as incomplete, so they can be read once those are back."""
        mended = {copy.family.incomplete + copy.id: copy.value for copy in self._content.waiting()}
        mended |= {keys.BLOB + id: value for id, value in self._content.good[BLOBS].items()}
        for id, value in self._content.good[TREES].items():
            mended[(keys.TREE if self._whole[id] else keys.INCOMPLETE_TREE) + id] = value
        return mended

    def _read_tables(self) -> list[Copy]:
        listed = []
        for id, size in self._pack_sizes.items():
            try:
                listed += pack_tables.read_tables(self._objects.layout, id, size)
            except DamageError as error:
                self._bad_packs.add(id)
                self.problems.append(cause_of(error))
                listed += pack_tables.salvage_tables(self._objects.layout, id, size)[0]
        return listed

    def _trusted_entries(self, listed: set[Copy]) -> list[Copy]:
        """The index's entries, without those that a whole table contradicts."""
        trusted, wrong = [], 0
        for key, value in self._index.items():
            copy = Copy(FAMILY_BY_PREFIX[key[:1]], key[1:], value)
            with suppress(DamageError):
                place = None if copy in listed else index.locate(copy.id, value)
                if place is None or place.frame.pack in self._bad_packs:
                    trusted.append(copy)
                    continue
            wrong += 1
        if wrong:
            self.problems.append(f"the packs do not agree with {wrong:,} of the index's entries")
        return trusted

    def _adopt_stray_packs(self) -> list[Copy]:
        """A pack that the database does not name may have been put back from a backup."""
        layout, listed = self._objects.layout, []
        for name in sorted(os.listdir(layout.packs)):
            with suppress(ValueError):
                id = bytes.fromhex(name.removesuffix(".pack"))
                if len(id) != packs.PACK_ID_SIZE or id in self._bad_packs:
                    continue
                committed = self._pack_sizes.get(id, 0)
                if os.path.isfile(layout.pack(id)) and os.stat(layout.pack(id)).st_size > committed:
                    listed += self._adopt(id, committed)
        return listed

    def _adopt(self, id: bytes, committed: int) -> list[Copy]:
        layout = self._objects.layout
        copies, end = pack_tables.salvage_tables(layout, id, committed)
        if end <= committed:
            return []
        disk.flush_path(layout.pack(id))
        self._pack_sizes[id] = end
        try:
            pack_tables.read_tables(layout, id, end)
        except DamageError:
            self._bad_packs.add(id)
        return copies

    def _note_damaged_content(self) -> None:
        for copy in self._content.bad:
            place = index.locate(copy.id, copy.value)
            if place is None:
                self.problems.append(f"the {copy.family.noun} {copy.id.hex()} does not match its id")
            elif place.frame.pack not in self._bad_packs:
                self._bad_packs.add(place.frame.pack)
                path = self._objects.layout.pack(place.frame.pack)
                self.problems.append(f"the pack {path} has damaged content")

    def _entries(self, id: bytes) -> list[TreeEntry] | None:
        return decode_tree(self._content.read(TREES, id)) if id in self._content.good[TREES] else None

    def _is_whole(self, id: bytes) -> bool:
        if id not in self._whole:
            entries = self._entries(id)
            whole = entries is not None
            for entry in entries or ():
                if entry.kind is Kind.DIRECTORY:
                    whole = self._is_whole(entry.id) and whole
                elif entry.kind in BLOB_KINDS and entry.id not in self.good_blobs:
                    whole = False
            self._whole[id] = whole
            self._work.check_cancelled()
        return self._whole[id]


def cause_of(error: DamageError) -> str:
    return error.cause or error.message
