"""Works out which objects another store lacks, and puts them into packs in memory."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import starmap
from typing import NamedTuple

from snapstore.errors import DamageError
from snapstore.objects import index, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.deltas import PreviousChunks
from snapstore.objects.index import Chunk
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import ObjectType
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry, children
from snapstore.transfer.pack_writer import BuiltPack, PackWriter
from snapstore.work import Pipeline, Work


class MissingObjects(NamedTuple):
    """Objects by id, in the order in which they are best read and written."""

    blobs: dict[bytes, int]
    """The size of each blob, by id."""
    chunk_lists: dict[bytes, bytes]
    trees: dict[bytes, None]
    bases: dict[bytes, bytes]
    """For an object that has one, its earlier version, which the receiver has."""

    @property
    def size(self) -> int:
        return sum(self.blobs.values())

    def without(self, ids: set[bytes]) -> "MissingObjects":
        return MissingObjects(
            {id: size for id, size in self.blobs.items() if id not in ids},
            {id: encoded for id, encoded in self.chunk_lists.items() if id not in ids},
            {id: None for id in self.trees if id not in ids},
            self.bases,
        )


def _chunks(objects: ObjectStore, entry: TreeEntry) -> list[Chunk]:
    """Empty for a blob that is stored whole."""
    return [] if entry.size <= LARGEST_UNCHUNKED else BlobReader(objects).chunks(entry.id)


def missing_objects(
    objects: ObjectStore, root: TreeEntry, since: TreeEntry | None, work: Work
) -> MissingObjects:
    """All that a store with `since` needs in order to have `root`. The cost follows their difference."""
    missing, replaced = MissingObjects({}, {}, {}, {}), []
    pending = [] if since is not None and since.id == root.id else [(root, since)]
    while pending:
        folder, earlier = pending.pop()
        if folder.id in missing.trees:
            continue
        missing.trees[folder.id] = None
        before = {entry.name: entry for entry in children(objects.read_tree, earlier)}
        if earlier is not None and before:
            missing.bases[folder.id] = earlier.id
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
                if old is not None and old.kind in BLOB_KINDS:
                    missing.bases.update(
                        _earlier_versions(objects, chunks or [Chunk(entry.id, entry.size)], old)
                    )
            if old is not None and (old.kind, entry.kind) != (Kind.DIRECTORY, Kind.DIRECTORY):
                replaced.append(old)
        replaced += before.values()
        pending += reversed(subfolders)
        work.advance()
    return missing.without(set(_blobs_of(objects, replaced)))


def _earlier_versions(
    objects: ObjectStore, parts: list[Chunk], old: TreeEntry
) -> Iterator[tuple[bytes, bytes]]:
    earlier = PreviousChunks(_chunks(objects, old) or [Chunk(old.id, old.size)])
    for part in parts:
        if (base := earlier.base_for(part)) is not None:
            yield part.id, base
        earlier.pass_by(part)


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


def packed(objects: ObjectStore, missing: MissingObjects, work: Work) -> Iterator[BuiltPack]:
    read_blob = BlobReader(objects).read
    with Pipeline[bytes](work, depth=4) as compressing:
        writer = PackWriter(compressing)
        for kind, contents, read_base in (
            (ObjectType.BLOB, _blobs(objects, missing.blobs, work), read_blob),
            (ObjectType.CHUNK_LIST, missing.chunk_lists.items(), None),
            (ObjectType.TREE, ((id, objects.encoded_tree(id)) for id in missing.trees), objects.encoded_tree),
        ):
            for id, content in contents:
                base = None
                if read_base is not None and (earlier := missing.bases.get(id)):
                    # Damage to an earlier version must not keep this one from being sent.
                    with suppress(DamageError):
                        base = earlier, read_base(earlier)
                writer.add(kind, id, content, base)
                yield from writer.finished()
        writer.finish()
    yield from writer.finished()
