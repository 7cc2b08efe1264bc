"""The record of each write to a user's folder or branch. None is ever changed: an undo is one more write."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from snapstore.compare.edits import Edit
from snapstore.folder.ignore.git_head import GitHead
from snapstore.history.evidence import Turn
from snapstore.history.git_work import BranchMove
from snapstore.history.log import WriteKind
from snapstore.history.projects import ProjectRef
from snapstore.objects import keys
from snapstore.objects.transaction import Transaction


class Write(Struct, frozen=True, omit_defaults=True):
    kind: WriteKind
    folder: bytes
    steps: list[Edit]
    """What was on the disk at each path, and what was put there."""
    number: int = 0
    """It orders the project's writes and results. A journal's write has none yet."""
    time_ns: int = 0
    entry: int = 0
    """Its log entry. An undo has none."""
    git_head: GitHead | None = None
    before: bytes | None = None
    after: bytes | None = None
    """For an apply, the tree that was applied. `before` is the other tree of an `apply --between`."""
    run: str | None = None
    family: int = 0
    result: int = 0
    received: list[Edit] = []
    """How it moved the base of that result. A merged file was received, but its step has other content."""
    partial: list[bytes] = []
    """The received files of which only some hunks were chosen."""
    completes: bool = False
    """The project has now received all of that result."""
    is_complete: bool = True
    """All that was asked for was planned. A recovery reports it."""
    taken_back: list[int] = []
    """For a revert or a rewind: the log entries that it reversed in full."""
    turns: list[Turn] = []
    """For a rewind: the turns that it reversed in full. Other changes in `taken_back` have stayed."""
    branches: list[BranchMove] = []
    """For a delivery to a Git branch, which has no steps, and for its undo."""
    undoes: int = 0
    left: list[bytes] = []
    """For an undo that skipped conflicts: the paths at which the undone write still stands."""


def key_of(project: ProjectRef, write: Write) -> bytes:
    return family_prefix(project, write.family) + write.number.to_bytes(8, "big")


def family_prefix(project: ProjectRef, family: int) -> bytes:
    return keys.WRITE + project.key + family.to_bytes(8, "big")


def newest_first(transaction: Transaction, project: ProjectRef) -> Iterator[Write]:
    """It decodes a write only when that is asked for, since one may have a million steps."""
    for key in sorted(transaction.keys(keys.WRITE + project.key), key=lambda key: key[-8:], reverse=True):
        if write := transaction.load(key, Write):
            yield write


def standing(writes: Iterator[Write]) -> Iterator[Write]:
    """Of `writes`, newest first, those that are not undone. Each has only the paths at which it stands."""
    left: dict[int, set[bytes]] = {}
    for write in writes:
        if write.kind == "undo":
            left.setdefault(write.undoes, set(write.left))
        elif write.number not in left:
            yield write
        elif paths := left[write.number]:
            yield at_paths(write, paths)


def at_paths(write: Write, paths: set[bytes]) -> Write:
    steps, received = (
        [edit for edit in each if edit.path in paths] for each in (write.steps, write.received)
    )
    return replace(write, steps=steps, received=received, completes=False)
