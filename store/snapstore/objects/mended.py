"""Tells whether an object that a repair or a `gc` has marked as incomplete can be read in full by now."""

from snapstore.errors import DamageError
from snapstore.objects import keys
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import BLOB_KINDS, Kind, TreeEntry


def is_whole(objects: ObjectStore, top: TreeEntry) -> bool:
    """Whether all at and below `top` can be read. Objects that count as stored are not read."""
    pending, seen = [top], set()
    try:
        while pending:
            entry = pending.pop()
            if entry.id in seen:
                continue
            seen.add(entry.id)
            if entry.kind is Kind.DIRECTORY and not objects.has_tree(entry.id):
                pending += objects.read_tree(entry.id)
            elif entry.kind in BLOB_KINDS and objects.missing(keys.BLOB, [entry.id]):
                for _ in BlobReader(objects).stream(entry.id):
                    pass
    except DamageError:
        return False
    return True
