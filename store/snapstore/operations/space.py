"""`du` and `gc`: what takes space, and giving it back."""

import os
from contextlib import suppress

from snapstore import pause
from snapstore.compare.tree_diff import differences
from snapstore.errors import DamageError, MachineError, damaged
from snapstore.folder.roots import open_root
from snapstore.folder.scan import stat_cache
from snapstore.folder.write.removal import remove_path
from snapstore.history import housekeeping, log, pool, roots, runs
from snapstore.history.housekeeping import Housekeeping
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.objects import disk, reserve
from snapstore.objects.gc import Garbage, delete_keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.reachable import Reachable, Root
from snapstore.objects.trees import BLOB_KINDS
from snapstore.operations import slots
from snapstore.results.upkeep import Collected, ProjectUsage, RunUsage, Usage
from snapstore.work import Work


class _Survey:
    """All that a collection would remove. The caller holds the store's lock."""

    def __init__(self, objects: ObjectStore, work: Work) -> None:
        objects.check_packs()
        with objects.database.reading() as transaction:
            self.roots = roots.all_roots(transaction)
            self.runs = {project: runs.all_runs(transaction, project) for project in self.roots}
            self.idle_keys = list(pool.all_idle(transaction))
            cached_roots = stat_cache.cached_roots(transaction)
        work.begin("walking")
        self.reachable = Reachable(objects, work)
        for project, project_roots in self.roots.items():
            for root in project_roots:
                _add(self.reachable, project, root)
        self.garbage = Garbage(objects, self.reachable, work)

        sandboxes = (run.sandbox for records in self.runs.values() for run in records if run.sandbox)
        held = {pool.slot_id(sandbox.slot) for sandbox in sandboxes if sandbox.slot}
        self.spare_slots = sorted(pool.slot_ids_on_disk(objects.layout) - held)
        self.failures: list[str] = []
        spare = tuple(pool.slot_path(objects.layout, slot) + b"/" for slot in self.spare_slots)
        self.stale_caches = [root for root in cached_roots if root.startswith(spare) or _is_gone(root)]

    def reclaimable_bytes(self, objects: ObjectStore) -> int:
        in_slots = sum(disk.usage(pool.slot_path(objects.layout, slot)) for slot in self.spare_slots)
        return self.garbage.pack_bytes + self.garbage.record_bytes + objects.database.spare_bytes() + in_slots


def _add(reachable: Reachable, project: ProjectRef, root: Root) -> None:
    try:
        reachable.add(root)
        # What the missing blob needs may be among the garbage, or in a pack that has been put back.
        if reachable.lacking:
            raise damaged(f"the blob {min(reachable.lacking).hex()} is missing")
    except DamageError as error:
        message = f"{error.message}, so {root.label} of {project.name} cannot be walked; nothing was deleted"
        hint = "run `snap verify --repair`, then snapshot again or `snap forget` what it names"
        raise DamageError(error.kind, message, hint) from None


def _is_gone(folder: bytes) -> bool:
    return not os.path.isdir(folder)


def collect(objects: ObjectStore, work: Work, *, dry_run: bool) -> Collected:
    """The caller holds the store's lock, exclusively unless it is a dry run."""
    objects.database.check_structure()
    survey = _Survey(objects, work)
    garbage = survey.garbage
    if dry_run:
        freed, compacted = survey.reclaimable_bytes(objects), False
        rewritten = sum(map(len, garbage.groups))
    else:
        pause.point("gc.planned")
        before = _size_without_workspaces(objects)
        with reserve.available(objects.layout):
            before += _delete_spare_workspaces(objects, survey, work)
            rewritten = garbage.delete()
            compacted = objects.database.compact()
            with objects.database.writing() as transaction:
                housekeeping.save(transaction, Housekeeping(size_after_gc=housekeeping.stored_bytes(objects)))
            _delete_idle_locks(objects, survey)
        freed = max(0, before - _size_without_workspaces(objects))
    return Collected(
        freed_bytes=freed,
        trees=len(garbage.tree_keys),
        blobs=len(garbage.blobs) + len(garbage.chunk_lists),
        deleted_packs=len(garbage.stray_packs) + sum(not pack.live for pack in garbage.packs.values()),
        rewritten_packs=rewritten,
        workspaces=len(survey.spare_slots),
        compacted=compacted,
        failures=tuple(survey.failures),
    )


def _size_without_workspaces(objects: ObjectStore) -> int:
    return disk.usage(objects.layout.packs) + disk.usage(objects.layout.database)


def _delete_spare_workspaces(objects: ObjectStore, survey: _Survey, work: Work) -> int:
    """Folders go before their records, since a full disk may need the room. Reuse copes with half of one."""
    freed = 0
    work.begin("deleting workspaces")
    for slot in list(survey.spare_slots):
        try:
            slots.delete_remote_part(objects.layout, slot)
        except MachineError as error:
            # The slot stays, so that a later `gc` tries again.
            survey.spare_slots.remove(slot)
            survey.failures.append(f"the sandbox {slot} was not deleted: {error.message}")
            continue
        freed += disk.usage(pool.slot_path(objects.layout, slot))
        with open_root(os.fsencode(objects.layout.workspaces)) as workspaces:
            remove_path(workspaces, os.fsencode(slot))
        pause.point("gc.workspace_deleted")
        work.advance()
    survey.garbage.delete_stray_packs()
    delete_keys(objects, survey.idle_keys, work)
    for root in survey.stale_caches:
        with objects.database.writing() as transaction:
            records = stat_cache.mark_incomplete(transaction, root)
        delete_keys(objects, records, work)
    return freed


def _delete_idle_locks(objects: ObjectStore, survey: _Survey) -> None:
    """A folder's lock is only ever taken under the store's, and a run's only while the run exists."""
    layout = objects.layout
    in_use = {
        runs.lock_path(layout, project, run.name)
        for project, records in survey.runs.items()
        for run in records
    }
    for name in os.listdir(layout.locks):
        if name.startswith(("folder-", "run-")) and layout.lock(name) not in in_use:
            with suppress(FileNotFoundError):
                os.unlink(layout.lock(name))


def usage(objects: ObjectStore, work: Work) -> Usage:
    layout = objects.layout
    with objects.database.reading() as transaction:
        all_roots = roots.all_roots(transaction)
    # `gc` frees nothing in a damaged store, but its sizes can still be told.
    reclaimable = 0
    with suppress(DamageError):
        reclaimable = _Survey(objects, work).reclaimable_bytes(objects)
    by_project = tuple(_project_usage(objects, project, all_roots[project], work) for project in all_roots)
    packs, database, workspaces = map(disk.usage, (layout.packs, layout.database, layout.workspaces))
    total = packs + database + workspaces + disk.usage(layout.reserve)
    return Usage(total, packs, database, workspaces, reclaimable, by_project)


def _project_usage(
    objects: ObjectStore, project: ProjectRef, project_roots: list[Root], work: Work
) -> ProjectUsage:
    size = Reachable(objects, work).size_with(project_roots)
    with objects.database.reading() as transaction:
        records = runs.all_runs(transaction, project)
        entries = sum(1 for _ in log.newest_first(transaction, project))
        idle = pool.idle_workspaces(transaction, project)
    idle_bytes = sum(disk.usage(pool.home_path(objects.layout, workspace.slot)) for workspace in idle)
    by_run = tuple(_run_usage(objects, run) for run in records)
    return ProjectUsage(project.name, entries, size, by_run, len(idle), idle_bytes)


def _run_usage(objects: ObjectStore, run: RunRecord) -> RunUsage:
    changed_bytes = 0
    with suppress(DamageError):
        start, result = objects.root(run.start), objects.root(run.result or run.start)
        changed = (item.new for item in differences(objects.read_tree, start, objects.read_tree, result))
        changed_bytes = sum(entry.size for entry in changed if entry and entry.kind in BLOB_KINDS)
    slot = run.sandbox.slot if run.sandbox else None
    workspace_bytes = disk.usage(pool.home_path(objects.layout, slot)) if slot else 0
    return RunUsage(run.name, changed_bytes, workspace_bytes)
