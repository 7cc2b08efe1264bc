"""Fetches what the store lacks of a remote's tree: the trees from the top down, and then the blobs."""

from collections import defaultdict
from functools import partial
from itertools import pairwise

from msgspec import Struct

from snapstore import pause
from snapstore.objects import keys, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry
from snapstore.transfer.remotes.remote import Remote
from snapstore.transfer.remotes.upload import REQUESTS_AT_ONCE
from snapstore.transfer.validate import ForeignFrame, InvalidDataError, Validator
from snapstore.work import Pipeline, Work

_LARGEST_REQUEST = 8 << 20
_WIDEST_GAP = 32 << 10
_BYTES_BETWEEN_COMMITS = 32 << 20


def pull(
    remote: Remote, root: bytes, packs: list[str], objects: ObjectStore, ingest: Ingest, work: Work
) -> TreeEntry:
    """The caller commits. The blobs that an attempt has fetched are kept for the next."""
    validator = Validator(objects, ingest, work)
    with Work(REQUESTS_AT_ONCE) as network:
        puller = _Puller(remote, packs, validator, ingest, network)
        work.begin("fetching trees")
        level, seen, blobs = objects.missing(keys.TREE, [root]), {root}, set()
        while level:
            puller.fetch(level - validator.trees.keys())
            if absent := level - validator.trees.keys():
                raise InvalidDataError(f"{min(absent).hex()} is not a tree")
            entries = [entry for id in level for entry in trees.decode_tree(validator.trees[id])]
            blobs |= objects.missing(keys.BLOB, (entry.id for entry in entries if entry.kind in BLOB_KINDS))
            level = objects.missing(keys.TREE, (e.id for e in entries if e.kind is Kind.DIRECTORY)) - seen
            seen |= level
        work.begin("fetching", len(blobs))
        puller.fetch(blobs)
        chunks = (chunk.id for id in blobs for chunk in validator.chunk_lists.get(id, ()))
        puller.fetch(objects.missing(keys.BLOB, chunks) - blobs)
    pause.point("pull.fetched")
    return validator.accept(root)


class _Puller(Struct):
    remote: Remote
    unread: list[str]
    validator: Validator
    ingest: Ingest
    network: Work
    indexes_at_once: int = 1
    places: dict[bytes, tuple[str, ForeignFrame]] = {}
    uncommitted_bytes: int = 0

    def fetch(self, ids: set[bytes]) -> None:
        self._locate(ids)
        by_pack: dict[str, dict[int, ForeignFrame]] = defaultdict(dict)
        for pack, frame in map(self.places.__getitem__, ids):
            by_pack[pack][frame.offset] = frame
        with Pipeline[bytes](self.network, depth=1) as fetching:
            for pack, frames in sorted(by_pack.items()):
                for group in _neighbours([frames[offset] for offset in sorted(frames)]):
                    read = partial(self.remote.read_pack, pack, group[0].offset, group[-1].end)
                    fetching.put(read, partial(self._take, group, ids))

    def _locate(self, ids: set[bytes]) -> None:
        """Reads indexes, newest first and ever more at a time, only until all of `ids` are found."""
        while lacking := ids.difference(self.places):
            if not self.unread:
                raise InvalidDataError(f"the object {min(lacking).hex()} is missing")
            packs, self.unread = self.unread[: self.indexes_at_once], self.unread[self.indexes_at_once :]
            self.indexes_at_once *= 2
            with Pipeline[list[ForeignFrame]](self.network, depth=1) as reading:
                for pack in packs:
                    reading.put(partial(self.remote.index, pack), partial(self._note_places, pack))

    def _note_places(self, pack: str, frames: list[ForeignFrame]) -> None:
        for frame in frames:
            place = (pack, frame)
            for item in frame.objects:
                self.places.setdefault(item.id, place)

    def _take(self, group: list[ForeignFrame], wanted: set[bytes], fetched: bytes) -> None:
        for frame in group:
            self.validator.take(frame, frame.content(fetched, group[0].offset), wanted)
        self.uncommitted_bytes += len(fetched)
        if self.uncommitted_bytes >= _BYTES_BETWEEN_COMMITS:
            self.ingest.commit()
            self.uncommitted_bytes = 0
        pause.point("pull.range_taken")


def _neighbours(frames: list[ForeignFrame]) -> list[list[ForeignFrame]]:
    """Frames that are best fetched in one request."""
    groups = [frames[:1]]
    for earlier, frame in pairwise(frames):
        if frame.offset - earlier.end > _WIDEST_GAP or frame.end - groups[-1][0].offset > _LARGEST_REQUEST:
            groups.append([])
        groups[-1].append(frame)
    return groups
