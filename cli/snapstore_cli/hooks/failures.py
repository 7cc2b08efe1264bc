"""The latest failures of `hook run`, which itself can tell nobody, and the events that they have lost.

They are kept outside the store, which may be what has failed. The file has a fixed size and is overwritten
in place, so that there is room in it when the disk is full.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import msgspec

from snapstore import SnapstoreError
from snapstore_cli.output import text
from snapstore_cli.output.console import Console

_FILE_SIZE = 32 << 10
_MOST_KEPT = 10
_LONGEST_TEXT = 500


class Failure(msgspec.Struct):
    time: datetime
    folder: str
    kind: str
    message: str
    hint: str
    count: int = 1
    """How often it has happened. `time` is the latest."""


class Gap(msgspec.Struct):
    """Events of a conversation that the store may not know it has missed."""

    store: bytes
    folder: bytes
    project: str | None
    agent: str
    conversation: str
    turn: str
    cause: str
    time: float

    def is_like(self, other: "Gap") -> bool:
        fields = ("store", "folder", "project", "conversation")
        return all(getattr(self, name) == getattr(other, name) for name in fields)


class _Notes(msgspec.Struct):
    failures: list[Failure] = []
    untold: int = 0
    gaps: list[Gap] = []


def reserve_room() -> None:
    if not os.path.exists(_path()):
        with suppress(OSError), _editing():
            pass


def describe(error: BaseException) -> tuple[str, str, str]:
    """Its kind, message and hint."""
    if isinstance(error, SnapstoreError):
        return error.kind, storable(error.message), storable(error.command_hint)
    if isinstance(error, OSError):
        return "io", storable(str(error)), "fix the cause"
    return "internal", storable(repr(error)), "this is a bug in snapstore"


def record(error: BaseException, folder: str = ".", gap: Gap | None = None) -> bool:
    """False if even that fails."""
    kind, message, hint = describe(error)
    try:
        with _editing() as notes:
            place = storable(os.path.abspath(folder))
            same = [old for old in notes.failures if (old.folder, old.message) == (place, message)]
            failure = Failure(
                datetime.now(UTC), place, kind, message, hint, 1 + sum(old.count for old in same)
            )
            notes.failures = [failure, *(old for old in notes.failures if old not in same)][:_MOST_KEPT]
            notes.untold += 1
            if gap is not None:
                gap.turn = gap.turn or next((old.turn for old in notes.gaps if old.is_like(gap)), "")
                notes.gaps = [*(old for old in notes.gaps if not old.is_like(gap)), gap]
    except OSError:
        return False
    return True


def gaps() -> list[Gap]:
    """Oldest first."""
    with suppress(OSError), open(_path(), "rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        return _decoded(file.read()).gaps
    return []


def forget(gap: Gap) -> None:
    with suppress(OSError), _editing() as notes:
        notes.gaps = [other for other in notes.gaps if other != gap]


def take_all() -> list[Failure]:
    """Newest first. They then count as told."""
    if os.path.exists(_path()):
        with _editing() as notes:
            notes.untold = 0
            return notes.failures
    return []


def tell_new(console: Console) -> None:
    with suppress(OSError), open(_path(), "rb") as file:
        if (untold := _decoded(file.read()).untold) and (failures := take_all()):
            console.warn(
                f"an agent's hook has failed {text.count(untold, 'time')}, so checkpoints may be missing; "
                f"last in {failures[0].folder}: {failures[0].message}",
                hint="`snap hook status` shows more",
            )


def _path() -> str:
    chosen = os.environ.get("XDG_STATE_HOME", "")
    folder = chosen if os.path.isabs(chosen) else os.path.expanduser("~/.local/state")
    return os.path.join(folder, "snapstore", "hook-failures.json")


def storable(words: str) -> str:
    return words[:_LONGEST_TEXT].encode(errors="replace").decode()


def _decoded(content: bytes) -> _Notes:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(content, type=_Notes)
    return _Notes()


@contextmanager
def _editing() -> Iterator[_Notes]:
    os.makedirs(os.path.dirname(_path()), 0o700, exist_ok=True)
    with open(os.open(_path(), os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        notes = _decoded(file.readall())
        yield notes
        while len(encoded := msgspec.json.encode(notes)) > _FILE_SIZE:
            if notes.failures[1:]:
                notes.failures.pop()
            else:
                del notes.gaps[0]
        os.pwrite(file.fileno(), encoded.ljust(_FILE_SIZE), 0)
        file.truncate(_FILE_SIZE)
