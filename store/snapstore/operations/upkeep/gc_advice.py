"""Tells, without walking the store, when a `gc` would free much space."""

import os
import time
from typing import TYPE_CHECKING

from snapstore.history import housekeeping
from snapstore.objects import keys
from snapstore.objects.object_store import ObjectStore

if TYPE_CHECKING:
    from snapstore.results.upkeep import Advice

_DAY_NS = 86_400 * 10**9
_LONG_IDLE_NS = 7 * _DAY_NS
_MUCH_BYTES = 1 << 30
_NOTICEABLE_BYTES = 100 << 20
_LARGE_STORE_BYTES = 5 << 30


def daily_advice(objects: ObjectStore) -> "Advice | None":
    now = time.time_ns()
    with objects.database.reading() as transaction:
        notes = housekeeping.load(transaction)
        if 0 <= now - notes.advised_ns < _DAY_NS:
            return None
        unused = []
        if any(transaction.keys(keys.IDLE_WORKSPACE)):
            from snapstore.workspace import pool

            idle = pool.all_idle(transaction).values()
            unused = [each for each in idle if now - each.released_ns > _LONG_IDLE_NS]
    # A recent pack that the database does not name may be one that a snapshot is still writing.
    stray = sum(size for path, size in objects.stray_packs().items() if _is_old(path, now))
    size = housekeeping.stored_bytes(objects) + stray
    reclaimable = notes.forgotten_bytes + stray + sum(objects.root(idle.base).size for idle in unused)
    if reclaimable < min(_MUCH_BYTES, max(_NOTICEABLE_BYTES, size // 2)):
        if size < max(_LARGE_STORE_BYTES, 2 * notes.size_after_gc):
            return None
        reclaimable = 0
    with objects.database.writing() as transaction:
        notes = housekeeping.load(transaction)
        notes.advised_ns = now
        housekeeping.save(transaction, notes)
    from snapstore.results.upkeep import Advice

    return Advice(size, reclaimable)


def _is_old(path: str, now: int) -> bool:
    try:
        return now - os.stat(path).st_mtime_ns > _DAY_NS // 24
    except FileNotFoundError:
        return False
