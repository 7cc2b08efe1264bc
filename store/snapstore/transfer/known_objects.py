"""The stored objects that data from outside may rely on without carrying them."""

from collections.abc import Iterable
from functools import cached_property

from snapstore.objects import keys
from snapstore.objects.blobs import BlobReader
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packs import ObjectType
from snapstore.objects.reachable import Reachable, Root
from snapstore.work import Work


class KnownObjects:
    def __init__(self, objects: ObjectStore, work: Work, only_below: list[bytes] | None = None) -> None:
        """`only_below` limits it to those trees, so that a sender cannot name what it does not have."""
        self._objects, self._work, self._only_below = objects, work, only_below
        self._blobs = BlobReader(objects)

    @cached_property
    def _allowed(self) -> Reachable:
        reached = Reachable(self._objects, self._work)
        reached.size_with(Root("", (tree,)) for tree in self._only_below or ())
        return reached

    def lacking(self, kind: ObjectType, ids: Iterable[bytes]) -> set[bytes]:
        is_tree, wanted = kind is ObjectType.TREE, set(ids)
        missing = self._objects.missing(keys.TREE if is_tree else keys.BLOB, wanted)
        if self._only_below is not None:
            missing |= wanted - (self._allowed.trees if is_tree else self._allowed.blobs)
        return missing

    def base(self, kind: ObjectType, id: bytes) -> bytes:
        """No honest delta is made on a file in chunks, so the first of them will do for the refusal."""
        return self._objects.encoded_tree(id) if kind is ObjectType.TREE else next(self._blobs.stream(id))
