"""Fetches what the store lacks of a remote's tree: the trees from the top down, and then the blobs."""

from snapstore import pause
from snapstore.objects import trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.packs import ObjectType
from snapstore.objects.trees import BLOB_KINDS, Kind
from snapstore.transfer.foreign_packs import InvalidDataError
from snapstore.transfer.known_objects import KnownObjects
from snapstore.transfer.remotes.remote_tree import RemoteTree
from snapstore.transfer.validate import Validator
from snapstore.work import Work

_BYTES_BETWEEN_COMMITS = 128 << 20


def pull(
    source: RemoteTree, root: bytes, known: KnownObjects, validator: Validator, ingest: Ingest, work: Work
) -> trees.TreeEntry:
    """`root` is a tree within `source`, or one that `validator` has been given already.

    The caller commits. The blobs that an attempt has fetched are kept for the next.
    """

    def fetch(ids: set[bytes], kinds: tuple[ObjectType, ...]) -> None:
        uncommitted = 0
        for arrived in source.fetch(ids):
            if wrong := [item.id for item, _ in arrived if item.type not in kinds]:
                raise InvalidDataError(f"the object {wrong[0].hex()} is of the wrong type")
            validator.take(arrived)
            if (uncommitted := uncommitted + sum(item.size for item, _ in arrived)) >= _BYTES_BETWEEN_COMMITS:
                ingest.commit()
                uncommitted = 0

    work.begin("fetching trees")
    level, seen, blobs = known.lacking(ObjectType.TREE, [root]), {root}, set()
    while level:
        fetch(level - validator.trees.keys(), (ObjectType.TREE,))
        entries = [entry for id in level for entry in trees.decode_tree(validator.trees[id])]
        blobs |= known.lacking(ObjectType.BLOB, (entry.id for entry in entries if entry.kind in BLOB_KINDS))
        level = known.lacking(ObjectType.TREE, (e.id for e in entries if e.kind is Kind.DIRECTORY)) - seen
        seen |= level
    work.begin("fetching", len(blobs))
    fetch(blobs, (ObjectType.BLOB, ObjectType.CHUNK_LIST))
    chunks = (chunk.id for id in blobs for chunk in validator.chunk_lists.get(id, ()))
    fetch(known.lacking(ObjectType.BLOB, chunks) - (blobs - validator.chunk_lists.keys()), (ObjectType.BLOB,))
    pause.point("pull.fetched")
    return validator.accept(root)
