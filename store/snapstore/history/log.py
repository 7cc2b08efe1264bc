"""A project's log: one numbered entry for each tree that it recorded."""

import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from snapstore.history.evidence import Record
from snapstore.history.projects import ProjectRef, load_project, save_project
from snapstore.objects import keys
from snapstore.objects.transaction import Transaction

WriteKind: TypeAlias = Literal["apply", "restore", "revert", "rewind", "branch", "undo"]
LogKind: TypeAlias = Literal["snapshot", "copy_in", "copy_out", "apply", "branch", "restore", "import"]

# The log mixes states of the project's folder with the trees of runs, which are no later versions of them.
_COMPARED_WITH: dict[LogKind, tuple[LogKind, ...]] = {
    "snapshot": ("snapshot", "restore"),
    "restore": ("snapshot", "restore"),
    "import": ("snapshot", "restore", "import"),
    "copy_in": ("snapshot", "restore", "copy_in"),
    "copy_out": ("copy_in", "copy_out"),
    "apply": ("copy_in", "apply"),
    "branch": ("copy_in", "branch"),
}
_OF_ONE_RUN = ("copy_out", "apply", "branch")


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
    write: WriteKind | None = None
    """For an apply or a restore point: the kind of write that it is for."""
    restored_folder: bytes | None = None
    """For a restore point: the folder that was restored, if it is not the project's."""
    before: bytes | None = None
    """For an `apply --between`: the tree that its changes are counted from."""
    follows: int | None = None
    """Set only on checkpoints: the entry that its changes are counted from, or 0 if there is none."""
    prompt: str = ""
    """For a checkpoint: the prompt of its turn."""
    evidence: list[Record] = []
    """For a checkpoint: all that was noted since the one before. Without any, its labels tell its author."""
    is_bridged: bool = False
    """It also covers dropped steps, and its labels name the author of all its changes."""
    moved_in: dict[bytes, bytes] = {}
    """The id of each file that came from a place which checkpoints leave out."""
    recorded_ns: int | None = None
    """For a tree from a bundle or a remote: when its sender recorded it."""
    base: bytes | None = None
    """And the tree that it was made from, which need not be stored."""


def entry_key(project: ProjectRef, number: int) -> bytes:
    return keys.LOG + project.key + number.to_bytes(8, "big")


def append(
    transaction: Transaction,
    project: ProjectRef,
    kind: LogKind,
    tree: bytes,
    *,
    labels: Mapping[str, str] | None = None,
    permissions: Mapping[bytes, int] | None = None,
    rules: bytes | None = None,
    message: str = "",
    run: str | None = None,
    write: WriteKind | None = None,
    restored_folder: bytes | None = None,
    before: bytes | None = None,
    follows: int | None = None,
    prompt: str = "",
    evidence: Iterable[Record] = (),
    moved_in: Mapping[bytes, bytes] | None = None,
    recorded_ns: int | None = None,
    base: bytes | None = None,
) -> LogRecord:
    state = load_project(transaction, project)
    state.last_entry += 1
    if kind in ("snapshot", "copy_in"):
        state.folder = project.folder
    save_project(transaction, project, state)
    notes = (rules, message, dict(labels or {}), run, dict(permissions or {}))
    record = LogRecord(
        state.last_entry, kind, tree, time.time_ns(), *notes, write, restored_folder, before, follows, prompt
    )
    record = replace(
        record, evidence=list(evidence), moved_in=dict(moved_in or {}), recorded_ns=recorded_ns, base=base
    )
    transaction.save(entry_key(project, record.number), record)
    return record


def find(transaction: Transaction, project: ProjectRef, number: int) -> LogRecord | None:
    return transaction.load(entry_key(project, number), LogRecord)


def rewrite(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> None:
    """For a checkpoint whose predecessor is about to be dropped."""
    if transaction.has(key := entry_key(project, entry.number)):
        transaction.save(key, entry)


def newest_first(
    transaction: Transaction, project: ProjectRef, before: int | None = None
) -> Iterator[LogRecord]:
    return transaction.newest_first(keys.LOG + project.key, LogRecord, before)


def predecessor(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> LogRecord | None:
    """The earlier entry that it is compared with, to tell what it changed."""
    if entry.follows and (followed := find(transaction, project, entry.follows)):
        return followed
    for earlier in newest_first(transaction, project, entry.number) if entry.base else ():
        if earlier.tree == entry.base:
            return earlier
    for earlier in () if entry.before else newest_first(transaction, project, entry.number):
        is_related = entry.kind not in _OF_ONE_RUN or earlier.run == entry.run
        if is_related and earlier.kind in _COMPARED_WITH[entry.kind] and earlier.restored_folder is None:
            return earlier
    return None


def tree_before(transaction: Transaction, project: ProjectRef, entry: LogRecord) -> bytes | None:
    """None if the entry is the first of its kind."""
    earlier = predecessor(transaction, project, entry)
    return earlier.tree if earlier else entry.before
