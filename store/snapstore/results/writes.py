"""What an apply, an undo and a restore return, and the error that carries such a result."""

from typing import Literal, TypeAlias

from msgspec import Struct

from snapstore.errors import SnapstoreError
from snapstore.notices import Notice, WithNotices
from snapstore.remedies import Remedy
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped
from snapstore.results.snapshots import AgentTurn, LogEntry

ConflictChoice: TypeAlias = Literal["ours", "theirs", "markers"]


class Written(Struct, frozen=True):
    """A path that was added, modified or deleted in the user's folder."""

    path: str
    status: Literal["added", "modified", "deleted"]


class Overlap(Struct, frozen=True):
    """Lines that the folder and the incoming change have changed in different ways. They keep their ends."""

    line: int
    """Where they start in the folder's file or, if that was deleted, in the incoming one."""
    before: bytes
    base: bytes
    """What both sides started from. `before` and `after` are a few lines around that."""
    after: bytes
    ours: bytes | None
    """What the folder has instead. It, or `theirs`, is None if that side has no such file."""
    theirs: bytes | None


class Conflict(Struct, frozen=True, omit_defaults=True):
    """A path at which an incoming change clashes with the folder. `reason` is a stable code."""

    path: str
    reason: str
    moved_to: str | None = None
    """The file's new path, if the incoming change moves it."""
    detail: str = ""
    """For people: what would go wrong. Only a conflict that can be accepted has it."""
    can_accept: bool = False
    """Whether `reason` can be passed in `accept`. Its `path` is `.` if it concerns the whole write."""
    choices: tuple[ConflictChoice, ...] = ()
    """With `explain`: the values of `on_conflict` that would settle it."""
    together: tuple[str, ...] = ()
    """With `explain`: the paths that are settled as one, such as both ends of a move."""
    overlaps: tuple[Overlap, ...] = ()
    """With `explain`, for text files: the lines in question."""


class Submodule(Struct, frozen=True):
    """A repository inside the project that got the branch too, and the commit that it is at there."""

    path: str
    commit: str


class Applied(WithNotices, frozen=True):
    """What an apply or an undo wrote or, in a dry run, would write."""

    run: str | None
    result: str | None
    applied: tuple[Written, ...]
    merged: tuple[Written, ...]
    conflicts: tuple[Conflict, ...]
    skipped: tuple[Skipped, ...]
    notices: tuple[Notice, ...] = ()
    resolved: tuple[Conflict, ...] = ()
    """The conflicts that were resolved in favour of one side, by `ours` or `theirs`."""
    complete: bool = True
    """False if something was left undone: a conflict, a skipped change, or a turn that is partly recorded."""
    branch: str | None = None
    """The Git branch that was written instead of the folder. `applied` has what the run changed there."""
    commit: str | None = None
    """Where that branch is now. None if it was not written, or if an undo has deleted it."""
    submodules: tuple[Submodule, ...] = ()
    seen: str | None = None
    """With `explain`: names both sides as they are now. A write that is given it refuses any other state."""


class Reverted(Applied, frozen=True):
    """What a revert or a rewind wrote. `result` is the folder's tree afterwards."""

    entries: tuple[LogEntry, ...] = ()
    """The log entries that were reverted, newest first."""
    ignored: tuple[str, ...] = ()
    """Ignored paths, which were never recorded and so were not reverted. A folder ends in `/`."""
    restore_point: int | None = None
    """The log entry that holds the folder as it was. None if nothing was written."""
    turns: tuple[AgentTurn, ...] = ()
    """For a rewind: the turns, newest first. Changes since the last checkpoint are in none of `entries`."""


class Restored(WithNotices, frozen=True):
    """What a restore wrote. `id` is the tree that was restored."""

    id: str
    previous: str
    """The id of the folder's tree before the restore. Restore that to undo this one."""
    changes: Diff
    conflicts: tuple[Conflict, ...]
    skipped: tuple[Skipped, ...]
    notices: tuple[Notice, ...] = ()
    ignored: tuple[str, ...] = ()
    """Ignored paths, which the restore left as they were. A folder ends in `/`."""


class ConflictError(SnapstoreError):
    """The call was refused because of a conflict, and nothing was written.

    `outcome` is the result that the call would have returned, or None if it failed before planning.
    """

    def __init__(
        self, kind: str, message: str, *remedies: Remedy | str, outcome: Applied | Restored | None = None
    ) -> None:
        super().__init__(kind, message, *remedies)
        self.outcome = outcome

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        return () if self.outcome is None else self.outcome.conflicts
