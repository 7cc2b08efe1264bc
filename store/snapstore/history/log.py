"""A project's log: one numbered entry for each tree that it recorded."""

import time
from collections.abc import Iterator, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from snapstore.history.projects import ProjectRef, load_project, save_project
from snapstore.objects import keys
from snapstore.objects.transaction import Transaction

LogKind: TypeAlias = Literal["snapshot", "copy_in", "copy_out", "apply", "restore", "import"]


class LogRecord(Struct, frozen=True, omit_defaults=True):
    number: int
    kind: LogKind
    tree: bytes
    time_ns: int
    rules: bytes | None = None
    """The id of a blob with the ignore rules that the tree was made with."""
    message: str = ""
    labels: dict[str, str] = {}
    run: str | None = None
    permissions: dict[bytes, int] = {}
    """Private paths that `rules` does not note: those of a tar, or those that a run added."""
    restored: bytes | None = None
    """For a restore point: the folder's tree after the restore. None if nothing was written."""
    restored_folder: bytes | None = None
    """For a restore point: the folder that was restored, if it is not the project's."""
    undone: bool = False
    """For an apply or a restore: it has been undone, so `undo --last` skips it."""
    result_number: int = 0
    """For a copy-out: the N of `RUN@N`, if it got one."""
    base: bytes | None = None
    """For a numbered copy-out: the run's base at the last moment when this was its result."""
    follows: int | None = None
    """Set only on checkpoints: the entry that its changes are counted from, or 0 if there is none."""
    prompt: str = ""
    """For a checkpoint: the prompt of its turn."""
    taken_back: list[int] | None = None
    """For the restore point of a revert or a rewind: the entries that it reverted in full."""


def entry_key(project: ProjectRef, number: int) -> bytes:
    return keys.LOG + project.key + number.to_bytes(8, "big")


def append(
    transaction: Transaction,
    project: ProjectRef,
    kind: LogKind,
    tree: bytes,
    *,
    rules: bytes | None = None,
    message: str = "",
    labels: Mapping[str, str] | None = None,
    run: str | None = None,
    permissions: Mapping[bytes, int] | None = None,
    follows: int | None = None,
    prompt: str = "",
) -> LogRecord:
    state = load_project(transaction, project)
    state.last_entry += 1
    if kind in ("snapshot", "copy_in"):
        state.folder = project.folder
    save_project(transaction, project, state)
    record = LogRecord(
        state.last_entry,
        kind,
        tree,
        time.time_ns(),
        rules,
        message,
        dict(labels or {}),
        run,
        dict(permissions or {}),
        follows=follows,
        prompt=prompt,
    )
    transaction.save(entry_key(project, record.number), record)
    return record


def find(transaction: Transaction, project: ProjectRef, number: int) -> LogRecord | None:
    return transaction.load(entry_key(project, number), LogRecord)


def amend(transaction: Transaction, project: ProjectRef, number: int, **fields: object) -> None:
    """Does nothing if the entry has been forgotten."""
    if (record := find(transaction, project, number)) is not None:
        transaction.save(entry_key(project, number), replace(record, **fields))


def newest_first(
    transaction: Transaction, project: ProjectRef, before: int | None = None
) -> Iterator[LogRecord]:
    return transaction.newest_first(keys.LOG + project.key, LogRecord, before)
