"""Workspaces in the store, and the pool of released ones that wait to be reused.

A slot that neither a run nor the pool names is garbage, so a crash at any moment leaks nothing for good.
"""

import os
import time
from collections.abc import Callable

from msgspec import Struct

from snapstore.folder.ignore.repositories import enclosing_work_tree
from snapstore.folder.roots import open_root
from snapstore.folder.scan.stat_cache import drop_cache
from snapstore.folder.write.removal import remove_path
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.objects import keys
from snapstore.objects.layout import Layout
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.transaction import Transaction

MOST_IDLE = 8

_BARRIER = "This file keeps Git, run in a workspace below, from finding a repository above the store.\n"


class IdleWorkspace(Struct, frozen=True):
    """`slot` is `ID/NAME`: the sandbox's home, and in it the workspace, named like the project's folder."""

    slot: str
    base: bytes
    rules: bytes | None
    extras: list[bytes]
    released_ns: int


def slot_path(layout: Layout, slot: str) -> bytes:
    return os.fsencode(os.path.join(layout.workspaces, slot))


def provider_of(slot: str) -> str | None:
    """A slot whose id begins with a provider's name holds no files, but stands for a sandbox there."""
    return slot_id(slot).rpartition("-")[0] or None


def home_path(layout: Layout, slot: str) -> bytes:
    return slot_path(layout, slot_id(slot))


def slot_id(slot: str) -> str:
    return slot.partition("/")[0]


def slot_ids_on_disk(layout: Layout) -> set[str]:
    return set(os.listdir(layout.workspaces)) - {".git"} if os.path.isdir(layout.workspaces) else set()


def remote_slot(run: RunRecord) -> str | None:
    slot = run.sandbox.slot if run.sandbox else None
    return slot if slot is not None and provider_of(slot) else None


def workspace_of(layout: Layout, run: RunRecord) -> bytes | None:
    """None if it has none on this machine."""
    if run.sandbox is None or remote_slot(run):
        return None
    return run.sandbox.folder if run.sandbox.slot is None else slot_path(layout, run.sandbox.slot)


def new_slot(layout: Layout, project: ProjectRef, remote_provider: str | None = None) -> str:
    name = os.path.basename(project.folder).decode(errors="replace")[:60]
    if not name or name.lower().startswith(".git"):
        name = "project"
    slot = f"{os.urandom(5).hex()}/{name}"
    if remote_provider is not None:
        slot = f"{remote_provider}-{slot}"
    os.makedirs(home_path(layout, slot) if remote_provider else slot_path(layout, slot))
    return slot


def fence_off_git(layout: Layout) -> None:
    """Git gives up its search for a repository at a `.git` file that it cannot understand."""
    if enclosing_work_tree(os.fsencode(layout.root)) is not None:
        with open(os.path.join(layout.workspaces, ".git"), "w") as barrier:
            barrier.write(_BARRIER)


def _key(project: ProjectRef, slot: str) -> bytes:
    return keys.IDLE_WORKSPACE + project.key + slot_id(slot).encode()


def idle_workspaces(transaction: Transaction, project: ProjectRef) -> list[IdleWorkspace]:
    """The one released last comes first."""
    records = transaction.records(keys.IDLE_WORKSPACE + project.key, IdleWorkspace)
    return sorted((idle for _, idle in records), key=lambda idle: idle.released_ns, reverse=True)


def all_idle(transaction: Transaction) -> dict[bytes, IdleWorkspace]:
    """Of every project, by key."""
    return dict(transaction.records(keys.IDLE_WORKSPACE, IdleWorkspace))


def take(
    objects: ObjectStore,
    project: ProjectRef,
    fits: Callable[[str], bool] = lambda slot: not provider_of(slot),
) -> IdleWorkspace | None:
    with objects.database.writing() as transaction:
        idle = [item for item in idle_workspaces(transaction, project) if fits(item.slot)]
        if not idle:
            return None
        transaction.delete(_key(project, idle[0].slot))
        return idle[0]


def release(transaction: Transaction, project: ProjectRef, run: RunRecord, *, delete: bool) -> str | None:
    """Takes the sandbox from `run`. Returns a slot that the caller must delete after the commit."""
    sandbox, run.sandbox = run.sandbox, None
    # What a command that was never seen to end left running may still be writing there.
    abandoned, run.process = run.process is not None, None
    if sandbox is None or sandbox.slot is None:
        return None
    if delete or abandoned or not sandbox.reusable or len(idle_workspaces(transaction, project)) >= MOST_IDLE:
        return sandbox.slot
    idle = IdleWorkspace(sandbox.slot, run.base, run.rules, sandbox.extras, time.time_ns())
    transaction.save(_key(project, sandbox.slot), idle)
    return None


def delete_slot(objects: ObjectStore, slot: str) -> None:
    with open_root(os.fsencode(objects.layout.workspaces)) as workspaces:
        remove_path(workspaces, slot_id(slot).encode())
    with objects.database.writing() as transaction:
        drop_cache(transaction, slot_path(objects.layout, slot))
