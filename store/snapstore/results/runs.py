"""What the steps of a run return."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct

from snapstore.history.runs import CopyKind, RunState
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped
from snapstore.results.writes import Applied


class Secret(Struct, frozen=True):
    """`reason` is `env_file`, `private_key` or `credentials`."""

    path: str
    reason: str


class LargeIgnored(Struct, frozen=True):
    """Unless `exact`, the path is larger than `size`: it was not measured to the end."""

    path: str
    size: int
    exact: bool


class Lent(Struct, frozen=True):
    """`how` is `overlay`, `reflink` or `copy`; for a `.git`, `borrowed`; and in a preview, `planned`."""

    path: str
    how: str


class Commit(Struct, frozen=True):
    subject: str
    message: str


class CopyIn(Struct, frozen=True):
    """What went into a run, or would."""

    base: str
    files: int
    bytes: int
    read_files: int
    written_files: int
    reused: bool
    secrets: tuple[Secret, ...]
    largest_ignored: tuple[LargeIgnored, ...]
    skipped: tuple[Skipped, ...]
    transferred_bytes: int = 0
    """To and from a container or a cloud sandbox, listings included."""
    lent: tuple[Lent, ...] = ()
    lendable: tuple[str, ...] = ()
    """What `dev=True` would lend. It is empty if the caller or the settings have decided that."""
    tracked_but_ignored: tuple[str, ...] = ()
    """The files that only `tracked=True` would record."""
    warnings: tuple[str, ...] = ()
    copy: CopyKind | None = None
    """How the workspace was made: `plain`, `reflink` or `overlay`. None without one, and in a preview."""


class CopyOut(Struct, frozen=True):
    """`skipped` has what the scan left out, and what `apply` will."""

    result: str
    changes: Diff
    read_files: int
    skipped: tuple[Skipped, ...]
    transferred_bytes: int = 0
    warnings: tuple[str, ...] = ()

    @property
    def complete(self) -> bool:
        return not any(item.incomplete for item in self.skipped)

    @property
    def needs_sandbox(self) -> bool:
        """Whether the sandbox holds work that the result lacks."""
        return not self.complete or any(item.reason == "rule_lifted" for item in self.skipped)


class RefusedConnection(Struct, frozen=True):
    """`allow_host` would permit it as a value of `--allow-host`; it is None where no flag can."""

    host: str
    port: int
    reason: str
    allow_host: str | None


class Execution(Struct, frozen=True):
    """`exit_code` is as a shell gives it: 128 + n after signal n, and 124 after a time-out."""

    exit_code: int
    stopped: bool
    """Whether `Run.terminate` ended it, from this process or another."""
    refused: tuple[RefusedConnection, ...] = ()
    """What the sandbox's proxy turned away. With the network blocked there is no proxy, and so no list."""
    commits: tuple[Commit, ...] = ()
    """All that have been made in the sandbox's private repository, oldest first."""


class RunInfo(Struct, frozen=True):
    """A run at one moment."""

    name: str
    state: RunState
    start: str
    base: str
    result: str | None
    has_sandbox: bool
    workspace: Path | None
    provider: str
    command: tuple[str, ...]
    labels: dict[str, str]
    created: datetime
    pending: int
    """How many staged changes a plain `apply` would take."""
    interrupted: bool
    """The process that ran its command died before the command was seen to end."""
    sandbox_id: str | None = None
    """Of its container, cloud sandbox or overlay, in which case it has no `workspace` here."""
    exit_code: int | None = None
    """Of its last command. None before the first, while one runs, and if its end was not seen."""
    parent: str | None = None
    """The run that it was forked from."""
    commits: tuple[str, ...] = ()
    """The subjects of those in its private repository when its last command ended, oldest first."""


class Finished(Struct, frozen=True):
    """What `Run.finish` did."""

    copied: CopyOut
    applied: Applied | None
    """None if nothing was applied."""
    withheld: Literal["command_failed", "incomplete"] | None
    """Why the changes were not applied although `apply` was set."""
    released: bool
