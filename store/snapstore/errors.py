"""The library's errors and their hints. `ConflictError` is in `results.writes`, beside what it carries."""

import errno
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple


class Hint(NamedTuple):
    """What to do next, in two wordings: `plain` for a library caller, `with_flags` for the command line."""

    plain: str
    with_flags: str


class SnapstoreError(Exception):
    """The base class of all errors.

    `kind` is a stable code to match on, and `message` says what went wrong. `hint` tells a library caller
    what to do next. `command_hint` is the same advice in terms of `snap` commands and flags.
    """

    def __init__(self, kind: str, message: str, hint: str | Hint) -> None:
        self.hint, self.command_hint = (hint, hint) if isinstance(hint, str) else hint
        super().__init__(kind, message, self.hint)
        self.kind = kind
        self.message = message

    def __str__(self) -> str:
        return self.message


class InputError(SnapstoreError):
    """The request was invalid or exceeded a limit. Nothing was changed."""


class DamageError(SnapstoreError):
    """Stored or received data is corrupt or missing."""


class MachineError(SnapstoreError):
    """The system could not carry out the request: a full disk, no permission, an I/O error."""


class CancelledError(SnapstoreError):
    """The caller's `cancel` event was set."""


def damaged(cause: str) -> DamageError:
    return DamageError(
        "damaged",
        f"the store is damaged: {cause}",
        Hint(
            "`verify` with `repair` repairs what it can, and lists any content that is lost",
            "`snap verify --repair` repairs what it can, and lists any content that is lost",
        ),
    )


def hint_of(error: SnapstoreError) -> Hint:
    return Hint(error.hint, error.command_hint)


def with_prefix(prefix: str, error: SnapstoreError) -> SnapstoreError:
    """The same error, with a message that says where it arose."""
    return type(error)(error.kind, f"{prefix}: {error.message}", hint_of(error))


def option_hint(argument: str, effect: str, value: str = "") -> Hint:
    """A hint about a keyword argument whose flag has the same name, as `allow_empty` has `--allow-empty`."""
    flag = f"--{argument.replace('_', '-')} {value}".rstrip()
    return Hint(
        f'`{argument}="{value}"` {effect}' if value else f"`{argument}` {effect}", f"`{flag}` {effect}"
    )


def joined_hints(separator: str, hints: list[Hint]) -> Hint:
    return Hint(*(separator.join(texts) for texts in zip(*hints, strict=True)))


def limit_passed(cause: str, hint: str | Hint) -> InputError:
    return InputError("limit", cause, hint)


_NO_SPACE = ("disk_full", "free some space, for instance with `snap gc`, and try again")
_NO_PERMISSION = ("permission", "check the owner and the permissions of that path, and try again")
_KIND_AND_HINT = {
    errno.ENOSPC: _NO_SPACE,
    errno.EDQUOT: _NO_SPACE,
    errno.EACCES: _NO_PERMISSION,
    errno.EPERM: _NO_PERMISSION,
    errno.EROFS: ("read_only", "choose a place on a writable file system"),
}


def from_os_error(error: OSError, action: str = "", path: str | bytes | None = None) -> MachineError:
    kind, hint = _KIND_AND_HINT.get(error.errno or 0, ("io", "fix the cause and run the command again"))
    place = path if path is not None else error.filename
    subject = f"{action} {os.fsdecode(place)}".strip() if isinstance(place, str | bytes) else action
    cause = error.strerror or str(error)
    return MachineError(kind, f"{subject}: {cause}" if subject else cause, hint)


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
