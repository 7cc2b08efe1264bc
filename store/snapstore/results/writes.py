"""What an apply, an undo and a restore return, and the error that carries such a result."""

from typing import Literal

from msgspec import Struct

from snapstore.errors import SnapstoreError
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped


class Written(Struct, frozen=True):
    """What happened to a path of the user's folder."""

    path: str
    status: Literal["added", "modified", "deleted"]


class Conflict(Struct, frozen=True):
    path: str
    reason: str


class Applied(Struct, frozen=True):
    """What an apply or an undo wrote or, in a dry run, would write."""

    run: str | None
    result: str | None
    applied: tuple[Written, ...]
    merged: tuple[Written, ...]
    conflicts: tuple[Conflict, ...]
    skipped: tuple[Skipped, ...]
    warnings: tuple[str, ...] = ()


class Restored(Struct, frozen=True):
    """`previous` is the folder as it was; restoring that takes this restore back."""

    id: str
    previous: str
    changes: Diff
    conflicts: tuple[Conflict, ...]
    skipped: tuple[Skipped, ...]
    warnings: tuple[str, ...] = ()


class ConflictError(SnapstoreError):
    """Nothing was written. `outcome` is the call's usual result, where it came that far."""

    def __init__(self, kind: str, message: str, hint: str, outcome: Applied | Restored | None = None) -> None:
        super().__init__(kind, message, hint)
        self.outcome = outcome

    @property
    def conflicts(self) -> tuple[Conflict, ...]:
        return () if self.outcome is None else self.outcome.conflicts
