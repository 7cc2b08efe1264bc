"""The latest failures of `hook run`, which itself can tell nobody.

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


class _Notes(msgspec.Struct):
    failures: list[Failure] = []
    untold: int = 0


def reserve_room() -> None:
    if not os.path.exists(_path()):
        with suppress(OSError), _editing():
            pass


def record(error: BaseException, folder: str = ".") -> None:
    if isinstance(error, SnapstoreError):
        texts = error.kind, error.message, error.command_hint
    elif isinstance(error, OSError):
        texts = "io", str(error), "fix the cause"
    else:
        texts = "internal", repr(error), "this is a bug in snapstore"
    with suppress(OSError), _editing() as notes:
        place, kind, message, hint = map(_storable, (os.path.abspath(folder), *texts))
        same = [old for old in notes.failures if (old.folder, old.message) == (place, message)]
        failure = Failure(datetime.now(UTC), place, kind, message, hint, 1 + sum(old.count for old in same))
        notes.failures = [failure, *(old for old in notes.failures if old not in same)][:_MOST_KEPT]
        notes.untold += 1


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


def _storable(words: str) -> str:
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
            notes.failures.pop()
        os.pwrite(file.fileno(), encoded.ljust(_FILE_SIZE), 0)
        file.truncate(_FILE_SIZE)
