"""`verify`: checks the store, and names the history that damage affects."""

import os
from itertools import islice

from snapstore.history import roots
from snapstore.objects import reserve
from snapstore.objects.gc import delete_keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.verify import Inspection, adopt_returned_packs
from snapstore.results.upkeep import Affected, Verified
from snapstore.work import Work

_MOST_PATHS_NAMED = 1000


def verify(objects: ObjectStore, work: Work, *, repair: bool) -> Verified:
    """The caller holds the store's lock, exclusively for a repair."""
    objects.database.check_structure()
    with objects.database.reading() as transaction:
        unreadable = roots.unreadable_records(transaction)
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
