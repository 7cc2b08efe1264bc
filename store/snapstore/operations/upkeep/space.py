"""`du` and `gc`: what takes space, and giving it back."""

import os
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import chain

from snapstore import pause
from snapstore.compare.tree_diff import differences
from snapstore.errors import DamageError, InputError, MachineError, damaged, os_errors
from snapstore.folder.scan import stat_cache
from snapstore.folder.write.removal import remove_absolute
from snapstore.history import housekeeping, log, projects, roots, run_output, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.objects import disk, lost_history, record_upkeep, reserve
from snapstore.objects.gc import Garbage, delete_keys
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.reachable import Reachable, Root
from snapstore.objects.trees import BLOB_KINDS
from snapstore.remedies import use
from snapstore.results.upkeep import Collected, NamespaceUsage, ProjectUsage, RunUsage, Usage
from snapstore.session import Session
from snapstore.work import Monitor, Work
from snapstore.workspace import kinds, layers, locations, pool, run_home

_SECONDS_TO_WAIT_FOR_AN_IDLE_STORE = 60
_POLL_SECONDS = 0.1


class _Survey:
    """All that a collection would remove. The caller holds the store's lock."""

    def __init__(
        self, objects: ObjectStore, work: Work, also_kept: Iterable[Root] = (), *, recompress: bool = True
    ) -> None:
        objects.check_packs()
        with objects.database.reading() as transaction:
            self.roots = roots.all_roots(transaction)
            self.runs = {project: runs.all_runs(transaction, project) for project in self.roots}
            self.idle_keys = list(pool.all_idle(transaction))
            cached = stat_cache.cached_roots(transaction)
        work.begin("walking")
        self.reachable = Reachable(objects, work)
        for project, project_roots in self.roots.items():
            for root in project_roots:
                _add(self.reachable, project, root)
        for root in also_kept:
            self.reachable.add(root)
        self.garbage = Garbage(objects, self.reachable, work, recompress=recompress)

        self.spare_ids = pool.spare_ids(objects.layout, chain.from_iterable(self.runs.values()))
        self.spare_layers = layers.spare_names(objects.layout, chain.from_iterable(self.runs.values()))
        self.spare_homes = run_home.spare_folders(objects.layout, chain.from_iterable(self.runs.values()))
        self.spare_outputs = run_output.spare_folders(objects.layout, chain.from_iterable(self.runs.values()))
        spare = tuple(locations.home_path(objects.layout, id) + b"/" for id in self.spare_ids)
        self.stale_caches = [root for root in cached if root.startswith(spare) or not os.path.isdir(root)]

    def reclaimable_bytes(self, objects: ObjectStore) -> int:
        spare = sum(locations.disk_usage(objects.layout, id) for id in self.spare_ids)
        spare += sum(layers.disk_usage(objects.layout, name) for name in self.spare_layers)
        spare += sum(map(disk.usage, self.spare_homes + self.spare_outputs))
        return self.garbage.size + objects.database.spare_bytes() + spare


def _add(reachable: Reachable, project: ProjectRef, root: Root) -> None:
    try:
        reachable.add(root)
        # What the missing blob needs may be among the garbage, or in a pack that has been put back.
        if reachable.lacking:
            raise damaged(f"the object {min(reachable.lacking).hex()} is missing")
    except DamageError as error:
        message = f"{error}, so {root.label} of {project.name} cannot be read in full; nothing was deleted"
        hint = use("verify", "names what is lost; snapshot that again, or forget it", repair=True)
        raise DamageError(error.kind, message, hint) from None


def collect(session: Session, dry_run: bool, accept: Collection[str], monitor: Monitor) -> Collected:
    layout = session.objects.layout
    if set(accept) - {lost_history.REASON}:
        message = f"gc cannot accept {accept!r}"
        raise InputError("usage", message, f"give a list of reasons; the only one is {lost_history.REASON}")
    if dry_run:
        with session.working(*monitor) as work:
            session.objects.database.check_structure()
            if not accept:
                lost_history.refuse_if_marked(layout)
            return _collect(session.objects, work, {}, dry_run=True)
    with session.locking_out_transfers(monitor) as work:
        session.objects.database.check_structure()
        session.upgrade_if_old()
        if not accept:
            lost_history.refuse_if_marked(layout)
        failures = _delete_spare_sandboxes(session, work)
        with session.holding_store(work, exclusive=True):
            collected = _collect(session.objects, work, failures, dry_run=False)
            lost_history.clear(layout)
            return collected


def collect_content_when_idle(
    session: Session, work: Work, patience: float = _SECONDS_TO_WAIT_FOR_AN_IDLE_STORE
) -> bool:
    """Collects garbage in the background. Keeps idle workspaces, and returns False if the store stays busy.

    It polls for the lock instead of queueing for it, so that no command has to queue behind it.
    It leaves recompressing to `gc`, since an agent's hooks would have to wait for that.
    """
    objects, patient_until = session.objects, time.monotonic() + patience
    while time.monotonic() < patient_until:
        with os_errors(), objects.lock.held_if_free() as is_held:
            if is_held:
                lost_history.refuse_if_marked(objects.layout)
                objects.database.catch_up()
                objects.database.check_structure()
                record_upkeep.require_agreement(objects)
                garbage = _Survey(
                    objects, work, _roots_of_spare_workspaces(objects), recompress=False
                ).garbage
                pause.point("gc.planned")
                with reserve.available(objects.layout):
                    garbage.delete_stray_packs()
                    _delete_garbage(objects, garbage)
                return True
        work.check_cancelled()
        time.sleep(_POLL_SECONDS)
    return False


def _roots_of_spare_workspaces(objects: ObjectStore) -> list[Root]:
    with objects.database.reading() as transaction:
        idle = pool.all_idle(transaction).values()
    trees = (*(each.base for each in idle), *layers.tree_ids(objects.layout))
    rules = tuple(each.rules for each in idle if each.rules)
    return [Root("an idle workspace", tuple(filter(objects.has_tree, trees)), rules)]


def _delete_spare_sandboxes(session: Session, work: Work) -> dict[str, str]:
    """A provider may be slow to answer, so the store is not locked meanwhile. Returns failures by id."""
    objects = session.objects
    with session.holding_store(work):
        record_upkeep.require_agreement(objects)
        with objects.database.reading() as transaction:
            listed = projects.check_listed(transaction)
            held = [run for project in listed for run in runs.all_runs(transaction, project)]
    failures = {}
    for id in pool.spare_ids(objects.layout, held):
        try:
            kinds.at_location(session, id).delete_sandbox()
        except MachineError as error:
            failures[id] = f"the sandbox {id} was not deleted: {error.message}"
        work.check_cancelled()
    return failures


def _collect(objects: ObjectStore, work: Work, failures: dict[str, str], *, dry_run: bool) -> Collected:
    record_upkeep.require_agreement(objects)
    survey = _Survey(objects, work)
    # The record of a sandbox that was not deleted stays, so that a later `gc` tries again.
    survey.spare_ids = [id for id in survey.spare_ids if id not in failures]
    garbage, messages = survey.garbage, list(failures.values())
    if dry_run:
        freed, rewritten, compacted = survey.reclaimable_bytes(objects), len(garbage.packs_to_rewrite), False
    else:
        pause.point("gc.planned")
        before = _size_without_workspaces(objects)
        with reserve.available(objects.layout):
            before += _delete_spare_workspaces(objects, survey, work)
            rewritten, compacted = _delete_garbage(objects, garbage)
            _delete_idle_locks(objects, survey)
        freed = max(0, before - _size_without_workspaces(objects))
        if garbage.is_left:
            messages.append(
                "the disk was too full to delete all forgotten content; make room, and collect again"
            )
    return Collected(
        freed_bytes=freed,
        trees=garbage.tree_count,
        blobs=garbage.blob_count,
        deleted_packs=len(garbage.stray_packs) + len(garbage.unused_packs),
        rewritten_packs=rewritten,
        workspaces=len(survey.spare_ids),
        compacted=compacted,
        failures=tuple(messages),
        postponed_packs=garbage.postponed_packs,
    )


def _delete_garbage(objects: ObjectStore, garbage: Garbage) -> tuple[int, bool]:
    """Returns how many packs it has rewritten, and whether it has compacted the database."""
    rewritten = garbage.delete()
    with suppress(FileNotFoundError):
        os.unlink(objects.layout.damaged_data_file)
    compacted = objects.database.compact()
    with objects.database.writing() as transaction:
        notes = housekeeping.load(transaction)
        notes.forgotten_bytes = notes.advised_ns = 0
        notes.size_after_gc = housekeeping.stored_bytes(objects)
        housekeeping.save(transaction, notes)
    record_upkeep.compact(objects)
    return rewritten, compacted


def _size_without_workspaces(objects: ObjectStore) -> int:
    layout = objects.layout
    return sum(map(disk.usage, (layout.packs, layout.database, layout.records)))


def _delete_spare_workspaces(objects: ObjectStore, survey: _Survey, work: Work) -> int:
    """Folders go first, since a full disk needs room to delete records. Reuse refills a half-deleted one."""
    freed = 0
    work.begin("deleting workspaces")
    for id in survey.spare_ids:
        freed += locations.disk_usage(objects.layout, id)
        locations.remove(objects.layout, id)
        pause.point("gc.workspace_deleted")
        work.advance()
    for name in survey.spare_layers:
        freed += layers.disk_usage(objects.layout, name)
        layers.remove(objects.layout, name)
        work.advance()
    for folder in survey.spare_homes + survey.spare_outputs:
        freed += disk.usage(folder)
        remove_absolute(folder)
    for id in pool.spare_lent_ids(objects.layout, chain.from_iterable(survey.runs.values())):
        locations.remove_lent(objects.layout, id)
    # It is a cache, which may describe trees that were forgotten there.
    shutil.rmtree(objects.layout.remotes, ignore_errors=True)
    survey.garbage.delete_stray_packs()
    delete_keys(objects, survey.idle_keys, work)
    for root in survey.stale_caches:
        with objects.database.writing() as transaction:
            records = stat_cache.mark_incomplete(transaction, root)
        delete_keys(objects, records, work)
    return freed


def _delete_idle_locks(objects: ObjectStore, survey: _Survey) -> None:
    """A run's lock is only ever taken while the run exists, and the others only under the store's."""
    layout = objects.layout
    in_use = {
        lock_path(layout, project, run.name)
        for lock_path in (runs.command_lock_path, runs.workspace_lock_path, runs.socket_path)
        for project, records in survey.runs.items()
        for run in records
    }
    for name in os.listdir(layout.locks):
        if name.startswith(("folder-", "layers-", "run-")) and layout.lock(name) not in in_use:
            with suppress(FileNotFoundError):
                os.unlink(layout.lock(name))


def usage(session: Session, work: Work) -> Usage:
    objects, layout = session.objects, session.objects.layout
    with objects.database.reading() as transaction:
        all_roots = roots.all_roots(transaction)
    # `gc` frees nothing in a damaged store, but its sizes can still be told.
    reclaimable = 0
    with suppress(DamageError):
        lost_history.refuse_if_marked(layout)
        reclaimable = _Survey(objects, work).reclaimable_bytes(objects)
    sizes = {project: Reachable(objects, work).size_with(all_roots[project]) for project in all_roots}
    by_project = tuple(_project_usage(session, p, size) for p, size in sizes.items() if not p.is_namespace)
    spaces = tuple(_namespace_usage(objects, each, size) for each, size in sizes.items() if each.is_namespace)
    packs, database, layer_bytes = map(disk.usage, (layout.packs, layout.database, layout.layers))
    database += disk.usage(layout.records)
    workspaces = locations.usage_beside_layers(layout, layout.workspaces)
    workspaces += disk.usage(layout.lent) + layer_bytes
    homes = disk.usage(layout.homes)
    total = packs + database + workspaces + homes + disk.usage(layout.outputs) + disk.usage(layout.reserve)
    logs = sum(run.log_bytes for project in by_project for run in project.runs)
    return Usage(
        total, packs, database, workspaces, reclaimable, by_project, layer_bytes, homes, spaces, logs
    )


def _namespace_usage(objects: ObjectStore, namespace: ProjectRef, size: int) -> NamespaceUsage:
    with objects.database.reading() as transaction:
        return NamespaceUsage(namespace.name, sum(1 for _ in log.newest_first(transaction, namespace)), size)


def _project_usage(session: Session, project: ProjectRef, size: int) -> ProjectUsage:
    objects = session.objects
    with objects.database.reading() as transaction:
        records = RunHistory.every(transaction, project)
        entries = sum(1 for _ in log.newest_first(transaction, project))
        idle = pool.idle_workspaces(transaction, project)
    idle_bytes = sum(workspace.disk_usage(objects.layout) for workspace in idle)
    by_run = tuple(_run_usage(session, run) for run in records)
    return ProjectUsage(project.name, entries, size, by_run, len(idle), idle_bytes)


def _run_usage(session: Session, run: RunHistory) -> RunUsage:
    objects, changed_bytes = session.objects, 0
    with suppress(DamageError):
        start, result = objects.root(run.start.tree), objects.root(run.latest.tree)
        changed = (item.new for item in differences(objects.read_tree, start, objects.read_tree, result))
        changed_bytes = sum(entry.size for entry in changed if entry and entry.kind in BLOB_KINDS)
    home_bytes = run_home.RunHome(objects.layout, run.record).disk_usage()
    log_bytes = run_output.RunOutput(objects.layout, run.record).log_bytes()
    return RunUsage(
        run.name, changed_bytes, kinds.of_run(session, run.record).disk_usage(), home_bytes, log_bytes
    )
