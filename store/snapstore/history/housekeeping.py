"""Running totals that show whether a `gc` is needed, without a walk of the store."""

import os

from msgspec import Struct

from snapstore.objects import disk, keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction


class Housekeeping(Struct, omit_defaults=True):
    forgotten_bytes: int = 0
    """What has been forgotten since the last `gc`."""
    size_after_gc: int = 0
    advised_ns: int = 0
    checkpoint_bytes: int = 0
    """An estimate of what the checkpoints of all projects add to the store."""
    oldest_checkpoint_ns: int = 0


def load(transaction: Transaction) -> Housekeeping:
    return transaction.load(keys.HOUSEKEEPING, Housekeeping) or Housekeeping()


def save(transaction: Transaction, notes: Housekeeping) -> None:
    transaction.save(keys.HOUSEKEEPING, notes)


def stored_bytes(objects: ObjectStore) -> int:
    layout = objects.layout
    return sum(objects.pack_sizes().values()) + os.stat(layout.data_file).st_size + disk.usage(layout.records)
