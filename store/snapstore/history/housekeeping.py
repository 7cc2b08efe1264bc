"""Notes from which the need for a `gc` can be told without walking the store."""

import os
import time

from msgspec import Struct

from snapstore.history import pool
from snapstore.objects import keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction

_DAY_NS = 86_400 * 10**9
_LONG_IDLE_NS = 7 * _DAY_NS
_MUCH_BYTES = 1 << 30
_NOTICEABLE_BYTES = 100 << 20
_LARGE_STORE_BYTES = 5 << 30


class Housekeeping(Struct, omit_defaults=True):
    forgotten_bytes: int = 0
    """Since the last `gc`."""
    size_after_gc: int = 0
    advised_ns: int = 0


class Advice(Struct, frozen=True):
    """Estimates. If `reclaimable_bytes` is 0, it is history itself that has grown large."""

    store_bytes: int
    reclaimable_bytes: int


def load(transaction: Transaction) -> Housekeeping:
    return transaction.load(keys.HOUSEKEEPING, Housekeeping) or Housekeeping()


def save(transaction: Transaction, notes: Housekeeping) -> None:
    transaction.save(keys.HOUSEKEEPING, notes)


def stored_bytes(objects: ObjectStore) -> int:
    return sum(objects.pack_sizes().values()) + os.stat(objects.layout.data_file).st_size


def daily_advice(objects: ObjectStore) -> Advice | None:
    now = time.time_ns()
    with objects.database.reading() as transaction:
        notes = load(transaction)
        if 0 <= now - notes.advised_ns < _DAY_NS:
            return None
        unused = [
            idle for idle in pool.all_idle(transaction).values() if now - idle.released_ns > _LONG_IDLE_NS
        ]
    # A recent pack that the database does not name may be one that a snapshot is still writing.
    stray = sum(size for path, size in objects.stray_packs().items() if _is_old(path, now))
    size = stored_bytes(objects) + stray
    reclaimable = notes.forgotten_bytes + stray + sum(objects.root(idle.base).size for idle in unused)
    if reclaimable < min(_MUCH_BYTES, max(_NOTICEABLE_BYTES, size // 2)):
        if size < max(_LARGE_STORE_BYTES, 2 * notes.size_after_gc):
            return None
        reclaimable = 0
    with objects.database.writing() as transaction:
        notes = load(transaction)
        notes.advised_ns = now
        save(transaction, notes)
    return Advice(size, reclaimable)


def _is_old(path: str, now: int) -> bool:
    try:
        return now - os.stat(path).st_mtime_ns > _DAY_NS // 24
    except FileNotFoundError:
        return False
