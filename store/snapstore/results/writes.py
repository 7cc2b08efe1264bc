"""What an apply, an undo and a restore return, and the error that carries such a result."""

from typing import Literal

from msgspec import Struct

from snapstore.errors import Hint, SnapstoreError
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped
from snapstore.results.snapshots import LogEntry


class Written(Struct, frozen=True):
    """What happened to a path of the user's folder."""

    path: str
    status: Literal["added", "modified", "deleted"]


class Conflict(Struct, frozen=True):
    path: str
    reason: str
    moved_to: str | None = None
    """Where the incoming change has moved the file."""


class Applied(Struct, frozen=True):
    """What an apply or an undo wrote or, in a dry run, would write."""

    run: str | None
    result: str | None
    applied: tuple[Written, ...]
    merged: tuple[Written, ...]
    conflicts: tuple[Conflict, ...]
    skipped: tuple[Skipped, ...]
    warnings: tuple[str, ...] = ()
    resolved: tuple[Conflict, ...] = ()
    """The conflicts that `ours` or `theirs` has settled."""


class Reverted(Applied, frozen=True):
    """What a revert or a rewind wrote. `result` is the folder's tree afterwards."""

    entries: tuple[LogEntry, ...] = ()
    """Those that were taken back, newest first."""
    ignored: tuple[str, ...] = ()
    """Ignored paths, which no entry holds and which stay as they are. A folder ends in `/`."""
    complete: bool = True
    """False if a turn was not fully recorded, as `warnings` then says."""
    restore_point: int | None = None
    """The log entry that holds the folder as it was. None if nothing was written."""


class Restored(Struct, frozen=True):
    """`previous` is the folder as it was; restoring that takes this restore back."""

    id: str
    previous: str
    changes: Diff
    conflicts: tuple[Conflict, ...]
    skipped: tuple[Skipped, ...]
    warnings: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()
    """Ignored paths, which stay as they are. A folder ends in `/`."""


class ConflictError(SnapstoreError):
    """Nothing was written. `outcome` is the call's usual result, where it came that far."""

    def __init__(
        self, kind: str, message: str, hint: str | Hint, outcome: Applied | Restored | None = None
    ) -> None:
        super().__init__(kind, message, hint)
        self.outcome = outcome

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        return () if self.outcome is None else self.outcome.conflicts
