"""Stores an object as a change to an earlier one, where that is worth it."""

from contextlib import suppress
from functools import partial

from snapstore.errors import DamageError
from snapstore.objects import index
from snapstore.objects.compression import compress_delta, compress_frame
from snapstore.objects.index import ObjectFamily
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.packer import Packer
from snapstore.objects.packs import PackedObject

LONGEST_CHAIN = 16

_SMALLEST_OBJECT = 128
# zstd indexes no more of a base than this.
_LARGEST_OBJECT = 16 << 20
_CLEAR_GAIN = 16
# The base's id is in the pack's table and in the index.
_DELTA_OVERHEAD = 64


class DeltaWriter:
    """The caller holds the store's lock, so that a base stays until the delta is committed."""

    def __init__(self, objects: ObjectStore, family: ObjectFamily, packer: Packer) -> None:
        self._objects = objects
        self._family = family
        self._packer = packer
        # A reader of its own, so that each base is read from the disk and checked now.
        self.reader = objects.new_reader(family)

    def add(self, id: bytes, content: bytes, previous: bytes | None) -> bool:
        """`previous` is the id of an earlier version, if any. Returns whether it became a delta."""
        base = None if previous is None else self._base_for(id, previous)
        return self.add_on(id, content, base)

    def add_on(self, id: bytes, content: bytes, base: bytes | None) -> bool:
        """As `add`, where the caller knows that the chain stays short and cannot become a circle."""
        delta = None
        if base is not None and _SMALLEST_OBJECT <= len(content) <= _LARGEST_OBJECT:
            # A damaged base must not keep new content from being stored.
            with suppress(DamageError):
                delta = _worthwhile_delta(content, self.reader.content(base, self.reader.value(base)))
        if delta is None:
            self._packer.add(self._family.type, id, content)
        else:
            self._packer.add_frame([PackedObject(self._family.type, id, len(content))], delta, base)
        return delta is not None

    def _base_for(self, id: bytes, previous: bytes) -> bytes | None:
        family = self._family
        with self._objects.database.reading() as transaction, suppress(DamageError):
            value = transaction.get(family.stored + previous)
            # An incomplete object may be the base of `previous`, and the two would then make a circle.
            if value is None or index.is_chunk_list(value) or transaction.has(family.incomplete + id):
                return None
            chain = [link for link, _ in index.chain(previous, value, partial(family.find, transaction))]
            return previous if len(chain) <= LONGEST_CHAIN else chain[-1]
        return None


def _worthwhile_delta(content: bytes, base: bytes) -> bytes | None:
    if len(base) > _LARGEST_OBJECT:
        return None
    delta = compress_delta(content, base)
    cost = len(delta) + _DELTA_OVERHEAD
    return delta if cost * _CLEAR_GAIN < len(content) or cost * 2 < len(compress_frame(content)) else None
