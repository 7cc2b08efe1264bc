"""The record of each run, and of each apply that it can undo."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, TypeAlias

from msgspec import Struct, field

from snapstore.compare.edits import Edit
from snapstore.compare.skipped import SkippedPath
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history.naming import name_problem
from snapstore.history.projects import ProjectRef, load_project, save_project
from snapstore.objects import keys
from snapstore.objects.database import Database
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.locks import is_locked
from snapstore.objects.transaction import Transaction

RunState: TypeAlias = Literal["open", "running", "staged", "applied", "discarded"]

_ADJECTIVES = (
    "amber bold brisk calm clever eager fair gentle glad hardy jolly keen kind lively lucky merry "
    "mild neat nimble plucky proud quick quiet rapid shy sleek spry steady sunny swift tidy witty"
)
_ANIMALS = (
    "badger beaver bison crane falcon ferret finch gecko hare heron ibex koala lark lemur lynx marten "
    "mole moose newt orca otter owl panda puffin quail raven seal stoat swan tapir vole wren"
)


class Sandbox(Struct, omit_defaults=True):
    """What a run holds until it is released. With neither `slot` nor `folder`, it has no workspace."""

    slot: str | None = None
    """The workspace's folder below the store's `workspaces`."""
    folder: bytes | None = None
    """A workspace that is the caller's."""
    reusable: bool = False
    extras: list[bytes] = []
    options: str | None = None
    """The sandbox flags that it started with, as JSON."""
    protected: list[bytes] = []
    home_copies: list[bytes] = []
    """What has been copied from the user's home, and must go before another run gets this one."""


class Process(Struct, frozen=True):
    """A command that was started and has not been seen to end. It leads a process group.

    With `is_namespace`, it is instead the first process of a PID namespace.
    Until the command has an id, `pid` is 0 and `birth` is empty.
    """

    pid: int
    birth: str
    stop_requested: bool = False
    is_namespace: bool = False


class RunRecord(Struct, omit_defaults=True):
    name: str
    number: int
    folder: bytes
    created_ns: int
    start: bytes
    base: bytes
    rules: bytes | None = None
    result: bytes | None = None
    labels: dict[str, str] = {}
    provider: str = "local"
    command: list[bytes] = []
    sandbox: Sandbox | None = None
    process: Process | None = None
    out_options: RuleOptions = RuleOptions()
    """The flags of its copy-outs so far, which later ones keep."""
    skipped: list[SkippedPath] = field(default_factory=list, name="omitted")
    """What the last copy-out skipped."""
    result_is_foreign: bool = False
    """The last copy-out was of another folder than the workspace."""
    pending: int = 0
    """How many changes a plain apply would write."""
    holds_protected: bool = False
    """It has changes to protected paths, which only `--allow-protected` applies."""
    settled: bool = False
    """Nothing is left to review."""
    delivered: bool = False
    """It has been applied since its last copy-out."""
    applies: int = 0
    discarded: bool = False
    between: bool = False
    """It only carries an `apply --between`, so that it can be undone."""

    @property
    def is_active(self) -> bool:
        return self.sandbox is not None or self.state(running=False) == "staged"

    def state(self, *, running: bool) -> RunState:
        if self.discarded:
            return "discarded"
        if running:
            return "running"
        if self.result is None:
            return "open"
        return "applied" if self.settled else "staged"


class UndoRecord(Struct, frozen=True):
    steps: list[Edit]
    base_before: bytes


def _key(project: ProjectRef, name: str) -> bytes:
    return keys.RUN + project.key + name.encode()


def undo_prefix(project: ProjectRef, name: str) -> bytes:
    return keys.UNDO + project.key + short_digest(name.encode())


def undo_key(project: ProjectRef, run: RunRecord) -> bytes:
    """Of the run's last apply."""
    return undo_prefix(project, run.name) + run.applies.to_bytes(8, "big")


def find_run(transaction: Transaction, project: ProjectRef, name: str) -> RunRecord | None:
    return None if name_problem(name) else transaction.load(_key(project, name), RunRecord)


def load_run(transaction: Transaction, project: ProjectRef, name: str) -> RunRecord:
    run = find_run(transaction, project, name)
    if run is None:
        message = f"the project {project.name} has no run {name}"
        raise InputError("unknown_run", message, "`snap ps --all` lists its runs")
    return run


def save_run(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    transaction.save(_key(project, run.name), run)


@contextmanager
def updating(database: Database, project: ProjectRef, name: str) -> Iterator[RunRecord]:
    with database.writing() as transaction:
        run = load_run(transaction, project, name)
        yield run
        save_run(transaction, project, run)


def require_not_discarded(run: RunRecord) -> None:
    if run.discarded:
        hint = f"until it is forgotten, `snap diff {run.name}@base {run.name}@result` shows what it had"
        raise InputError("nothing_staged", f"run {run.name} has been discarded", hint)


def require_result(run: RunRecord) -> bytes:
    require_not_discarded(run)
    if run.result is None:
        message = f"run {run.name} has not been copied out yet"
        raise InputError("nothing_staged", message, f"`snap out --run {run.name}` stages its changes")
    return run.result


def lock_path(layout: Layout, project: ProjectRef, name: str) -> str:
    """Locked by the process that runs the run's command."""
    return layout.lock(f"run-{short_digest(project.key + name.encode()).hex()}")


def is_running(layout: Layout, project: ProjectRef, name: str) -> bool:
    return is_locked(lock_path(layout, project, name))


def drop_undo_records(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    transaction.delete_all(transaction.keys(undo_prefix(project, run.name)))
    run.applies = 0


def delete_run(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    drop_undo_records(transaction, project, run)
    transaction.delete(_key(project, run.name))


def all_runs(transaction: Transaction, project: ProjectRef) -> list[RunRecord]:
    """Newest first."""
    records = (run for _, run in transaction.records(keys.RUN + project.key, RunRecord))
    return sorted(records, key=lambda run: run.number, reverse=True)


def check_name_is_free(transaction: Transaction, project: ProjectRef, name: str) -> None:
    existing = find_run(transaction, project, name)
    if existing is not None and not existing.discarded:
        hint = f"choose another name, or `snap discard --run {name}` first"
        raise InputError("run_exists", f"the project already has a run {name}", hint)


def reserve_name(
    transaction: Transaction, project: ProjectRef, name: str | None, *, is_latest: bool = True
) -> tuple[str, int]:
    """Returns a new run's name, made up if none is given, and its number."""
    if name is None:
        name = unused_name(transaction, project)
    check_name_is_free(transaction, project, name)
    record = load_project(transaction, project)
    record.last_run, record.run_count = name if is_latest else record.last_run, record.run_count + 1
    save_project(transaction, project, record)
    return name, record.run_count


def unused_name(transaction: Transaction, project: ProjectRef) -> str:
    adjectives, animals = _ADJECTIVES.split(), _ANIMALS.split()
    attempt = 0
    while True:
        first, second, *_ = noise = os.urandom(4)
        name = f"{adjectives[first % len(adjectives)]}-{animals[second % len(animals)]}"
        name += f"-{int.from_bytes(noise[2:], 'big')}" if attempt >= 3 else ""
        if find_run(transaction, project, name) is None:
            return name
        attempt += 1
