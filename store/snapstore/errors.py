"""The library's errors and their hints. `ConflictError` is in `results.writes`, beside what it carries."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from snapstore.remedies import Remedy, call, command, use, worded


class SnapstoreError(Exception):
    """The base class of all errors.

    `kind` is a stable code to match on, and `message` says what went wrong. `remedies` say what to do
    next, each as a `Remedy` or a plain sentence. `hint` words them for Python, and `command_hint` for `snap`.
    `reason` is a code that tells some cases of one kind apart, such as `no_store` within `not_a_store`.
    """

    def __init__(self, kind: str, message: str, *remedies: Remedy | str, reason: str = "") -> None:
        super().__init__(kind, message, *remedies)
        self.kind = kind
        self.message = message
        self.remedies = remedies
        self.reason = reason

    @property
    def hint(self) -> str:
        return worded(self.remedies, call)

    @property
    def command_hint(self) -> str:
        return worded(self.remedies, command)

    def __str__(self) -> str:
        return self.message


class InputError(SnapstoreError):
    """The request was invalid or exceeded a limit. Nothing was changed."""


class DamageError(SnapstoreError):
    """Stored or received data is corrupt or missing."""

    cause = ""
    """What is wrong with the store, for a list of its problems."""


class MachineError(SnapstoreError):
    """The system could not carry out the request: a full disk, no permission, an I/O error."""


class CancelledError(SnapstoreError):
    """The caller's `cancel` event was set."""


def damaged(cause: str) -> DamageError:
    remedy = use("verify", "repairs what it can, and lists any content that is lost", repair=True)
    error = DamageError("damaged", f"the store is damaged: {cause}", remedy)
    error.cause = cause
    return error


def with_prefix(prefix: str, error: SnapstoreError) -> SnapstoreError:
    """The same error, with a message that says where it arose."""
    return type(error)(error.kind, f"{prefix}: {error.message}", *error.remedies)


def packed(error: SnapstoreError) -> list[object]:
    """As JSON can carry it to another process. A value that the caller chooses becomes None."""
    remedies = [
        way
        if isinstance(way, str)
        else [way.method, way.effect, way.arguments, _swapped(way.options, ..., None), way.run]
        for way in error.remedies
    ]
    return [type(error).__name__, error.kind, error.message, remedies]


def unpacked(fields: list[Any]) -> SnapstoreError:
    name, kind, message, ways = fields
    remedies = (
        way
        if isinstance(way, str)
        else Remedy(way[0], way[1], tuple(way[2]), _swapped(way[3], None, ...), way[4])
        for way in ways
    )
    known = {each.__name__: each for each in (InputError, DamageError, CancelledError)}
    return known.get(name, MachineError)(kind, message, *remedies)


def _swapped(options: dict[str, object], old: object, new: object) -> dict[str, object]:
    return {name: new if value is old else value for name, value in options.items()}


def limit_passed(cause: str, *remedies: Remedy | str) -> InputError:
    return InputError("limit", cause, *remedies)


_NO_SPACE = ("disk_full", "free some space, and try again", use("gc", "may free some"))
_NO_PERMISSION = ("permission", "check the owner and the permissions of that path, and try again")
_KIND_AND_HINT: dict[int, tuple[str, *tuple[Remedy | str, ...]]] = {
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: ("read_only", "choose a place on a writable file system"),
}


def from_os_error(error: OSError, action: str = "", path: str | bytes | None = None) -> MachineError:
    kind, *remedies = _KIND_AND_HINT.get(error.errno or 0, ("io", "fix the cause and run the command again"))
    place = path if path is not None else error.filename
    subject = f"{action} {os.fsdecode(place)}".strip() if isinstance(place, str | bytes) else action
    cause = error.strerror or str(error)
    return MachineError(kind, f"{subject}: {cause}" if subject else cause, *remedies)


@contextmanager
def os_errors(action: str = "", path: str | bytes | None = None) -> Iterator[None]:
    """Turns a failed system call into a MachineError that reads "ACTION PATH: cause"."""
    try:
        yield
    except OSError as error:
        raise from_os_error(error, action, path) from error


class unless_disk_is_full(AbstractContextManager[None]):
    """Suppresses a disk-full error, around work that a later call can do instead.

    It is a class, not a generator, so that type checkers know that the block may end early.
    """

    def __exit__(self, _: object, error: BaseException | None, __: object) -> bool:
        return isinstance(error, MachineError) and error.kind == "disk_full"
