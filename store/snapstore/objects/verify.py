"""Checks every object against its id, and takes damage out of the store so that it can be stored again."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from snapstore import pause
from snapstore.errors import DamageError
from snapstore.objects import disk, index, keys, packs, paths, repack
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ids import blob_id
from snapstore.objects.index import Chunk, Location
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import Frame
from snapstore.objects.reachable import Root
from snapstore.objects.repack import PackUse
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.work import Pipeline, Work


class Inspection:
    """Reads the whole store. The caller holds its lock."""

    def __init__(self, objects: ObjectStore, work: Work) -> None:
        self._objects = objects
        self._work = work
        self.problems: list[str] = []
        self.good_blobs: set[bytes] = set()
        self._bad_blobs: set[bytes] = set()
        self._bad_trees: set[bytes] = set()
        self._bad_packs: set[bytes] = set()
        self._by_frame: dict[Frame, list[tuple[int, int, bytes]]] = defaultdict(list)
        self._chunk_lists: dict[bytes, list[Chunk]] = {}
        # Others may be adding to the store. One transaction shows all that is below each tree in it.
        with objects.database.reading() as transaction:
            self._complete = {key[1:] for key in transaction.keys(keys.TREE)}
            self._incomplete = {key[1:] for key in transaction.keys(keys.INCOMPLETE_TREE)} - self._complete
            for key, value in transaction.items(keys.BLOB):
                self._list_blob(key[1:], value)
        self._check_packs()
        self._check_frames()
        self._check_chunk_lists()
        self._whole: dict[bytes, bool] = {}
        work.begin("checking trees")
        for id in self._complete | self._incomplete:
            self._is_whole(id)
        if not self.problems and (lacking := sum(not self._whole[id] for id in self._complete)):
            self.problems.append(f"{lacking:,} trees refer to objects that are missing")

    @property
    def tree_count(self) -> int:
        return len(self._complete) + len(self._incomplete)

    def damaged_paths(self, root: Root) -> Iterator[bytes]:
        """The empty path stands for the root itself, or for content that has no path in it."""
        if not self.good_blobs.issuperset(root.blobs):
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
        """The caller holds the lock exclusively. Trees above damage stay readable, but not stored."""
        objects = self._objects
        with objects.database.writing() as transaction:
            for id in self._complete | self._incomplete:
                if id in self._bad_trees or self._whole[id] != (id in self._complete):
                    encoded = None if id in self._bad_trees else objects.encoded_tree(id)
                    transaction.delete_all((keys.TREE + id, keys.INCOMPLETE_TREE + id))
                    if encoded is not None:
                        transaction.put(
                            (keys.TREE if self._whole[id] else keys.INCOMPLETE_TREE) + id, encoded
                        )
            transaction.delete_all(keys.BLOB + id for id in self._bad_blobs)
        pause.point("repair.marked")
        self._work.begin("repacking")
        for pack_id in sorted(self._bad_packs):
            salvage = PackUse(pack_id, 0)
            for frame, blobs in self._by_frame.items():
                if frame.pack == pack_id:
                    salvage.live += [(frame.offset, *blob) for blob in blobs if blob[2] in self.good_blobs]
            repack.rewrite(objects, [salvage], self._work)

    def _list_blob(self, id: bytes, value: bytes) -> None:
        try:
            place = index.decode(id, value)
        except DamageError as error:
            self._bad_blobs.add(id)
            self._note(error)
            return
        if isinstance(place, Location):
            self._by_frame[place.frame].append((place.start, place.size, id))
        else:
            self._chunk_lists[id] = place

    def _check_packs(self) -> None:
        sizes = self._objects.pack_sizes()
        for id, size in sizes.items():
            try:
                packs.read_table(self._objects.layout, id, size)
            except DamageError as error:
                self._bad_packs.add(id)
                self._note(error)
        for id in {frame.pack for frame in self._by_frame} - sizes.keys():
            self._bad_packs.add(id)
            self.problems.append(f"the database does not list the pack {self._objects.layout.pack(id)}")

    def _check_frames(self) -> None:
        self._work.begin("checking files", sum(map(len, self._by_frame.values())))
        pipeline: Pipeline[bytes | DamageError] = Pipeline(self._work)
        for frame in sorted(self._by_frame):
            pipeline.put(partial(self._read_frame, frame), partial(self._check_frame, frame))
        pipeline.drain()

    def _read_frame(self, frame: Frame) -> bytes | DamageError:
        try:
            return packs.read_frame(self._objects.layout, frame)
        except DamageError as error:
            return error

    def _check_frame(self, frame: Frame, content: bytes | DamageError) -> None:
        blobs = self._by_frame[frame]
        bad = {id for _, _, id in blobs}
        if isinstance(content, bytes):
            bad = {id for start, size, id in blobs if blob_id(content[start : start + size]) != id}
        self.good_blobs.update(id for _, _, id in blobs if id not in bad)
        self._bad_blobs |= bad
        if bad and frame.pack not in self._bad_packs:
            self._bad_packs.add(frame.pack)
            self.problems.append(f"the pack {self._objects.layout.pack(frame.pack)} has damaged content")
        self._work.advance(len(blobs), frame.size)

    def _check_chunk_lists(self) -> None:
        reader = BlobReader(self._objects)
        for id, chunks in self._chunk_lists.items():
            try:
                for piece in reader.stream(id):
                    self._work.advance(size=len(piece))
                self.good_blobs.add(id)
            except DamageError as error:
                self._bad_blobs.add(id)
                if self._bad_blobs.isdisjoint(chunk.id for chunk in chunks):
                    self._note(error)

    def _entries(self, id: bytes) -> list[TreeEntry] | None:
        try:
            return self._objects.read_tree(id)
        except DamageError as error:
            if id not in self._bad_trees and (id in self._complete or id in self._incomplete):
                self._bad_trees.add(id)
                self._note(error)
            return None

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

    def _note(self, error: DamageError) -> None:
        self.problems.append(error.message.removeprefix("the store is damaged: "))


def adopt_returned_packs(objects: ObjectStore) -> None:
    """Indexes again each whole pack that the database does not name, such as one put back from a backup.

    The caller holds the lock exclusively, and inspects the store afterwards.
    """
    for path in objects.stray_packs():
        try:
            pack_id, size = bytes.fromhex(os.path.basename(path).removesuffix(".pack")), os.stat(path).st_size
            table = packs.read_table(objects.layout, pack_id, size)
        except (DamageError, ValueError):
            continue
        locations: dict[bytes, bytes] = {}
        offset = len(packs.HEADER)
        for listing in table:
            frame = Frame(pack_id, offset, listing.stored_size, sum(item.size for item in listing.objects))
            locations |= index.locations_in(frame, listing.objects)
            offset += listing.stored_size
        disk.flush_path(path)
        with objects.database.writing() as transaction:
            transaction.put(keys.PACK + pack_id, size.to_bytes(8, "big"))
            transaction.put_all(keys.BLOB, locations, overwrite=False)
