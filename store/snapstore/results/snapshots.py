"""What recording, moving and checking out a tree return."""

from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec import Struct

from snapstore.history.log import LogKind, LogRecord
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped


class Snapshot(Struct, frozen=True):
    id: str
    entry: int
    project: str
    files: int
    bytes: int
    read_files: int
    stored_bytes: int
    skipped: tuple[Skipped, ...]
    watched: bool = False
    """A watcher spared it the check of every file."""


class Checkpoint(Struct, frozen=True):
    id: str
    entry: int | None
    """None if nothing had changed, so that no entry was added."""
    files: int
    skipped: tuple[Skipped, ...]
    watched: bool


class WatcherInfo(Struct, frozen=True):
    running: bool
    pid: int | None = None
    backend: str | None = None
    folders: int = 0
    problem: str | None = None
    """Why it has given up, so that scans check every file."""
    hint: str | None = None


class Imported(Struct, frozen=True):
    id: str
    entry: int
    files: int
    bytes: int
    stored_bytes: int
    skipped: tuple[Skipped, ...]


class Transferred(Struct, frozen=True):
    """`files` and `bytes` are the tree's. The other two count what went to and from the remote."""

    id: str
    tag: str | None
    files: int
    bytes: int
    requests: int
    transferred_bytes: int
    skipped: tuple[Skipped, ...] = ()
    """What could not be read when the tree was recorded, and so is missing from it."""


class Checkout(Struct, frozen=True):
    id: str
    files: int
    bytes: int
    skipped: tuple[Skipped, ...]


class LogEntry(Struct, frozen=True, omit_defaults=True):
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


class Shown(Struct, frozen=True):
    entry: LogEntry
    changes: Diff
    since: int | None
    """The entry that it is compared with. None if it is the first of its kind."""


def public_time(time_ns: int) -> datetime:
    return datetime.fromtimestamp(time_ns / 1e9, UTC)


def public_log_entry(record: LogRecord, tags: Iterable[str] = ()) -> LogEntry:
    time = public_time(record.time_ns)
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
    )
