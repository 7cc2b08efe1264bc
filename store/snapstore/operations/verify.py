"""`verify`: checks the store, and names the history that damage affects."""

import os
from itertools import islice

from snapstore.errors import DamageError
from snapstore.folder.scan.stat_cache import CacheHeader
from snapstore.folder.write.journal import Journal
from snapstore.history import roots
from snapstore.history.housekeeping import Housekeeping
from snapstore.history.log import LogRecord
from snapstore.history.queues import QueueRecord, TaskRecord
from snapstore.history.runs import RunRecord, UndoRecord
from snapstore.history.tags import TagRecord
from snapstore.history.trust import TrustRecord
from snapstore.objects import keys, reserve
from snapstore.objects.gc import delete_keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction, decode_record
from snapstore.objects.verify import Inspection, adopt_returned_packs
from snapstore.results.upkeep import Affected, Verified
from snapstore.work import Work
from snapstore.workspace.pool import IdleWorkspace

_MOST_PATHS_NAMED = 1000
_RECORDS: dict[bytes, tuple[type, str]] = {
    keys.LOG: (LogRecord, "log entry"),
    keys.TAG: (TagRecord, "a tag"),
    keys.RUN: (RunRecord, "a run"),
    keys.UNDO: (UndoRecord, "an apply"),
    keys.JOURNAL: (Journal, "an unfinished write"),
    keys.IDLE_WORKSPACE: (IdleWorkspace, "an idle workspace"),
    keys.CACHED_ROOT: (CacheHeader, "a stat cache"),
    keys.QUEUE: (QueueRecord, "a queue of tasks"),
    keys.TASK: (TaskRecord, "a task"),
    keys.TRUST: (TrustRecord, "what was trusted"),
    keys.HOUSEKEEPING: (Housekeeping, "the last gc"),
}


def verify(objects: ObjectStore, work: Work, *, repair: bool) -> Verified:
    """The caller holds the store's lock, exclusively for a repair."""
    objects.database.check_structure()
    with objects.database.reading() as transaction:
        unreadable = _unreadable_records(transaction)
    if repair:
        delete_keys(objects, unreadable, work)
        adopt_returned_packs(objects)
    # Roots are read first, so all that they refer to was stored before the inspection began.
    with objects.database.reading() as transaction:
        all_roots = {} if unreadable and not repair else roots.all_roots(transaction)
    inspection = Inspection(objects, work)
    affected = []
    for project, project_roots in all_roots.items():
        for root in project_roots:
            if paths := set(islice(inspection.damaged_paths(root), _MOST_PATHS_NAMED)):
                id = root.trees[0].hex() if root.trees else None
                named = tuple(os.fsdecode(path or b".") for path in sorted(paths))
                affected.append(Affected(project.name, root.label, id, named))
    if repair:
        with reserve.available(objects.layout):
            inspection.repair()
    problems = (*unreadable.values(), *inspection.problems)
    return Verified(inspection.tree_count, len(inspection.good_blobs), problems, tuple(affected), repair)


def _unreadable_records(transaction: Transaction) -> dict[bytes, str]:
    """The key of each record of history that cannot be decoded, and what it was."""
    found = {}
    for prefix, (record_type, what) in _RECORDS.items():
        for key, value in transaction.items(prefix):
            try:
                decode_record(value, record_type)
            except DamageError:
                number = f" {int.from_bytes(key[-8:], 'big')}" if prefix == keys.LOG else ""
                found[key] = f"the record of {what}{number} cannot be read"
    return found
