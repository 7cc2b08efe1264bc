"""The pool of released workspaces that wait to be reused."""

import time
from collections.abc import Callable, Collection, Iterable

from msgspec import Struct, field

from snapstore.folder.ignore.rules import Rules
from snapstore.history.projects import ProjectRef
from snapstore.history.refs import Named
from snapstore.history.runs import CopyKind, Layer, RunRecord
from snapstore.objects import disk, keys
from snapstore.objects.layout import Layout
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction
from snapstore.sandbox.secrets import reason_by_name
from snapstore.workspace import locations

MOST_IDLE = 8


class IdleWorkspace(Struct, frozen=True):
    location: str = field(name="slot")
    base: bytes
    rules: bytes | None
    extras: list[bytes]
    released_ns: int
    boot: str = ""
    """The boot id at its last scan. After a reboot, files that were never flushed may have lost content."""
    reread_since_ns: int | None = None
    """Files changed since then may have been written through a memory map after the last scan."""
    had_dependencies: bool = False
    """If so, what the run built may hold the project's path, which under `local` leads to the original."""
    setup: str = ""
    """The setup command whose work it still holds."""
    copy: CopyKind = "plain"
    layer: Layer | None = None
    has_clean_home: bool = False
    """False only from 0.2, which left the last run's files there."""

    def may_hold_secret(self, rules: Rules, next_rules: Rules, lent_next: Collection[bytes]) -> bool:
        """Whether its run was sent a file that the next one is not. A build may have copied it anywhere."""
        is_included = set(rules.options.include) - set(next_rules.options.include)
        return bool(is_included) or any(map(reason_by_name, set(self.extras).difference(lent_next)))

    def disk_usage(self, layout: Layout) -> int:
        return locations.disk_usage(layout, self.location)


def _key(project: ProjectRef, location: str) -> bytes:
    return keys.IDLE_WORKSPACE + project.key + locations.id_of(location).encode()


def idle_workspaces(transaction: Transaction, project: ProjectRef) -> list[IdleWorkspace]:
    """The one released last comes first."""
    records = transaction.records(keys.IDLE_WORKSPACE + project.key, IdleWorkspace)
    return sorted((idle for _, idle in records), key=lambda idle: idle.released_ns, reverse=True)


def all_idle(transaction: Transaction) -> dict[bytes, IdleWorkspace]:
    """Of every project, by key."""
    return dict(transaction.records(keys.IDLE_WORKSPACE, IdleWorkspace))


def take(
    objects: ObjectStore, project: ProjectRef, fits: Callable[[IdleWorkspace], bool]
) -> IdleWorkspace | None:
    with objects.database.writing() as transaction:
        if idle := next(filter(fits, idle_workspaces(transaction, project)), None):
            transaction.delete(_key(project, idle.location))
        return idle


def put(
    transaction: Transaction,
    project: ProjectRef,
    run: RunRecord,
    base: Named,
    *,
    was_just_scanned: bool,
    had_home_files: bool,
) -> bool:
    """Adds the workspace of `run` to the pool, after `Workspace.park`. False if the pool is full.

    If it `had_home_files`, those may have been the work of its setup command.
    """
    sandbox = run.sandbox
    assert sandbox is not None and sandbox.location is not None
    if len(idle_workspaces(transaction, project)) >= MOST_IDLE:
        return False
    idle = IdleWorkspace(
        sandbox.location,
        base.tree,
        base.rules,
        sandbox.extras,
        time.time_ns(),
        boot=sandbox.last_seen.boot if sandbox.last_seen else "",
        reread_since_ns=None if was_just_scanned else run.created_ns,
        had_dependencies=sandbox.lending is not None and sandbox.lending.has_dependencies,
        setup=sandbox.setup if sandbox.is_set_up and not (sandbox.extras or had_home_files) else "",
        copy=sandbox.copy,
        layer=sandbox.layer,
        has_clean_home=True,
    )
    transaction.save(_key(project, sandbox.location), idle)
    return True


def spare_ids(layout: Layout, all_runs: Iterable[RunRecord]) -> list[str]:
    """The locations on the disk that no run holds: those of the pool, and garbage."""
    held = (locations.id_of(run.sandbox.location) for run in all_runs if run.sandbox and run.sandbox.location)
    return sorted(set(disk.names_in(layout.workspaces)) - {".git", *held})


def spare_lent_ids(layout: Layout, all_runs: Iterable[RunRecord]) -> list[str]:
    """The folders under the store's `lent` that no run holds."""
    sandboxes = [run.sandbox for run in all_runs if run.sandbox]
    held = {locations.id_of(each.location) for each in sandboxes if each.location}
    held |= {locations.id_of_folder(each.own_folder) for each in sandboxes if each.own_folder}
    return sorted(set(disk.names_in(layout.lent)) - held)
