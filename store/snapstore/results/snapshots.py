"""What recording, moving and checking out a tree return."""

import os
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from snapstore.history.checkpoints import Author
from snapstore.history.log import LogKind, LogRecord, WriteKind
from snapstore.notices import Notice, WithNotices
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped


class Snapshot(WithNotices, frozen=True):
    """A snapshot that was just recorded. `id` is its tree's id; `files` and `bytes` are its totals."""

    id: str
    entry: int
    """Its number in the project's log."""
    project: str
    files: int
    bytes: int
    read_files: int
    """How many files the scan had to read."""
    stored_bytes: int
    """How much new data it added to the store."""
    skipped: tuple[Skipped, ...]
    watched: bool = False
    """Whether a watcher reported what had changed, so that the scan did not check every file."""
    notices: tuple[Notice, ...] = ()
    """Mistakes in ignore files, which may have let private files be recorded."""


class Checkpoint(Struct, frozen=True):
    """A snapshot taken during an agent's conversation. The fields are as in `Snapshot`."""

    id: str
    entry: int | None
    """None if nothing had changed, so that no entry was added."""
    files: int
    skipped: tuple[Skipped, ...]
    watched: bool


class WatcherInfo(Struct, frozen=True):
    """The state of a project's file watcher."""

    running: bool
    pid: int | None = None
    backend: str | None = None
    folders: int = 0
    problem: str | None = None
    """Why the watcher has stopped working, if it has. Scans then check every file."""
    hint: str | None = None
    """What to do about `problem`."""


class Imported(Struct, frozen=True):
    """A tree that was imported into the store. The fields are as in `Snapshot`."""

    id: str
    entry: int
    files: int
    bytes: int
    stored_bytes: int
    skipped: tuple[Skipped, ...]


class Transferred(Struct, frozen=True):
    """What a push or a pull moved.

    `files` and `bytes` are the totals of the whole tree. `requests` and `transferred_bytes` count the traffic
    to and from the remote.
    """

    id: str
    tag: str | None
    files: int
    bytes: int
    requests: int
    transferred_bytes: int
    skipped: tuple[Skipped, ...] = ()
    """Paths that are missing from the tree because they were unreadable when it was recorded."""


class Checkout(Struct, frozen=True):
    """The tree that a checkout wrote into a new folder."""

    id: str
    files: int
    bytes: int
    skipped: tuple[Skipped, ...]


class AgentTurn(Struct, frozen=True):
    """One prompt of a conversation, and all that it led to."""

    agent: str
    conversation: str
    id: str
    prompt: str
    """Shortened. Empty if it was never reported."""


class LogEntry(Struct, frozen=True, omit_defaults=True):
    """One entry of a project's log. `entry` is its number, and `id` is its tree's id."""

    entry: int
    id: str
    kind: LogKind
    time: datetime
    message: str
    labels: dict[str, str]
    run: str | None
    tags: tuple[str, ...]
    prompt: str | None = None
    """For a checkpoint: the prompt of its turn, shortened. None for any other entry."""
    write: WriteKind | None = None
    """For an apply or a restore point: `apply`, `restore`, `revert` or `rewind`."""
    restored_folder: str | None = None
    """For a restore of another folder than the project's: that folder."""
    author: Author | None = None
    """For a checkpoint: who made its changes. `unknown` if that is in doubt for any of them."""
    rewound: bool = False
    """Whether a rewind or a revert has taken it back."""
    turn: AgentTurn | None = None
    """For a checkpoint: the turn that made its changes, or during which the user did. `labels` and `prompt`
    are those of the event that took it, which may be of another turn."""
    base: str | None = None
    """For a tree from a bundle or a remote: the id of the tree that it was made from. `time` is then when its
    sender recorded it."""


class Shown(Struct, frozen=True):
    """A log entry, and what it changed."""

    entry: LogEntry
    changes: Diff
    since: int | None
    """The number of the entry that it is compared with. None if it is the first of its kind."""


def public_time(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / 1e9, UTC)


def public_log_entry(record: LogRecord, tags: Iterable[str] = ()) -> LogEntry:
    time = public_time(record.recorded_ns or record.time_ns)
    return LogEntry(
        record.number,
        record.tree.hex(),
        record.kind,
        time,
        record.message,
        record.labels,
        record.run,
        tuple(tags),
        None if record.follows is None else record.prompt,
        record.write,
        None if record.restored_folder is None else os.fsdecode(record.restored_folder),
        base=record.base.hex() if record.base else None,
    )
