"""Works out which objects another store lacks, and puts them into packs in memory."""

from collections.abc import Iterator
from functools import partial
from itertools import starmap
from typing import NamedTuple

from snapstore.errors import limit_passed
from snapstore.objects import index, packs, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.compression import compress_frame
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import FrameBuilder
from snapstore.objects.packs import FrameListing, ObjectType, PackedObject
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry, children
from snapstore.transfer.validate import LARGEST_RECORD
from snapstore.work import Pipeline, Work

PACK_TARGET = 16 << 20


class MissingObjects(NamedTuple):
    """Objects by id, in the order in which they are best read and written."""

    blobs: dict[bytes, int]
    """The size of each blob, by id."""
    chunk_lists: dict[bytes, bytes]
    trees: dict[bytes, None]

    @property
    def size(self) -> int:
        return sum(self.blobs.values())

    def without(self, ids: set[bytes]) -> "MissingObjects":
        return MissingObjects(
            {id: size for id, size in self.blobs.items() if id not in ids},
            {id: encoded for id, encoded in self.chunk_lists.items() if id not in ids},
            {id: None for id in self.trees if id not in ids},
        )


def _chunks(objects: ObjectStore, entry: TreeEntry) -> list[Chunk]:
    """Empty for a blob that is stored whole."""
    return [] if entry.size <= LARGEST_UNCHUNKED else BlobReader(objects).chunks(entry.id)


def missing_objects(
    objects: ObjectStore, root: TreeEntry, since: TreeEntry | None, work: Work
) -> MissingObjects:
    """All that a store with `since` needs in order to have `root`. The cost follows their difference."""
    missing, replaced = MissingObjects({}, {}, {}), []
    pending = [] if since is not None and since.id == root.id else [(root, since)]
    while pending:
        folder, earlier = pending.pop()
        if folder.id in missing.trees:
            continue
        missing.trees[folder.id] = None
        before = {entry.name: entry for entry in children(objects.read_tree, earlier)}
        subfolders = []
        for entry in children(objects.read_tree, folder):
            old = before.pop(entry.name, None)
            if old == entry:
                continue
            if entry.kind is Kind.DIRECTORY:
                subfolders.append((entry, old))
            elif entry.kind in BLOB_KINDS:
                chunks = _chunks(objects, entry)
                missing.blobs.update(chunks or [Chunk(entry.id, entry.size)])
                if chunks:
                    missing.chunk_lists[entry.id] = index.encode_chunks(chunks)
            if old is not None and (old.kind, entry.kind) != (Kind.DIRECTORY, Kind.DIRECTORY):
                replaced.append(old)
        replaced += before.values()
        pending += reversed(subfolders)
        work.advance()
    return missing.without(set(_blobs_of(objects, replaced)))


def _blobs_of(objects: ObjectStore, entries: list[TreeEntry]) -> Iterator[bytes]:
    """The blobs and chunks below `entries`. The receiver has these, so a moved file is not sent again."""
    for top in entries:
        for entry in (top, *(below for _, below in trees.walk(objects.read_tree, top))):
            if entry.kind in BLOB_KINDS:
                yield entry.id
                yield from (chunk.id for chunk in _chunks(objects, entry))


def _blobs(objects: ObjectStore, sizes: dict[bytes, int], work: Work) -> Iterator[tuple[bytes, bytes]]:
    blobs = BlobReader(objects)
    for id, blob, content in blobs.each(
        zip(sizes, starmap(Chunk, sizes.items()), strict=True), LARGEST_UNCHUNKED, work
    ):
        work.advance(1, blob.size)
        yield id, blobs.read(id) if content is None else content


def packed(objects: ObjectStore, missing: MissingObjects, work: Work) -> Iterator[tuple[bytes, bytes]]:
    """Each pack as two parts: its header with its frames, and its table with the trailer."""
    table: list[FrameListing] = []
    frames = bytearray(packs.HEADER)

    def add(listed: list[PackedObject], stored: bytes) -> None:
        table.append(FrameListing(len(stored), listed))
        frames.extend(stored)

    def compress(listed: list[PackedObject], content: bytes) -> None:
        compressing.put(partial(compress_frame, content), partial(add, listed))

    builder = FrameBuilder(compress)
    with Pipeline[bytes](work, depth=4) as compressing:
        for kind, contents in (
            (ObjectType.BLOB, _blobs(objects, missing.blobs, work)),
            (ObjectType.CHUNK_LIST, missing.chunk_lists.items()),
            (ObjectType.TREE, ((id, objects.encoded_tree(id)) for id in missing.trees)),
        ):
            for id, content in contents:
                if len(content) > LARGEST_RECORD:
                    message = "a folder's listing is larger than the limit of 256 MiB"
                    raise limit_passed(message, "export it as a tar")
                builder.add(id, content, kind)
                if len(frames) >= PACK_TARGET:
                    yield bytes(frames), packs.ending_for(table)
                    del table[:], frames[len(packs.HEADER) :]
            # A frame holds one type, so that whoever wants the trees need not fetch blobs.
            builder.close()
    if table:
        yield bytes(frames), packs.ending_for(table)
