"""What the steps of a run return."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct

from snapstore.history.runs import CopyKind, RunKind, RunState
from snapstore.notices import Notice, WithNotices
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped
from snapstore.results.writes import Applied


class Secret(Struct, frozen=True):
    """A file that looks like a secret. `reason` is `env_file`, `private_key` or `credentials`."""

    path: str
    reason: str
    copied: bool = True
    """Whether the run got it. One that Git does not track needs `include` or `with_paths`."""


class LargeIgnored(Struct, frozen=True):
    """A large ignored path that a run did not get. Unless `exact` is set, `size` is a lower bound."""

    path: str
    size: int
    exact: bool


class Lent(Struct, frozen=True):
    """An ignored path or a Git repository that the workspace got. Changes to it are not staged.

    For a package of a monorepo, a path may begin with `..`. One that has only those is the monorepo's root.
    """

    path: str
    how: str
    """`overlay`, `reflink` or `copy`. It is `borrowed` for a `.git`, and `planned` in a preview."""


class Commit(Struct, frozen=True):
    """A commit that a command made in the sandbox's private Git repository."""

    subject: str
    message: str


class RunCommit(Struct, frozen=True):
    """A commit on a run's HEAD. `Run.diff` takes its `id`."""

    id: str
    subject: str
    message: str
    repository: str = ""
    """The folder of the submodule or other repository that has it. Empty for the project's own."""


class RunResult(Struct, frozen=True):
    """The result `RUN@index`, whose tree has the id `id`."""

    index: int
    id: str
    time: datetime


class Ref(Struct, frozen=True):
    """A branch, tag or stash that a run made or moved, such as `fix`, `tags/v1` or `stash@{0}`."""

    name: str
    commit: str
    subject: str
    repository: str = ""
    """The folder of the submodule or other repository that has it. Empty for the project's own."""
    pending: bool = False
    """Whether it has commits that have reached neither a branch of the user's nor, as files, the project."""
    is_aside: bool = False
    """Whether it has commits that the run's HEAD lacks, so that delivering them needs `ref`."""


class CopyIn(WithNotices, frozen=True):
    """What was copied into a run or, in a preview, would be."""

    base: str
    """The id of the tree that the run got. `files` and `bytes` are its totals."""
    files: int
    bytes: int
    read_files: int
    """How many of the project's files the scan had to read."""
    written_files: int
    """How many files were written into the workspace."""
    reused: bool
    """Whether the workspace came from an earlier run, so that only the differences were written."""
    secrets: tuple[Secret, ...]
    largest_ignored: tuple[LargeIgnored, ...]
    skipped: tuple[Skipped, ...]
    transferred_bytes: int = 0
    """Traffic to and from a container or a cloud sandbox, including file listings."""
    lent: tuple[Lent, ...] = ()
    lendable: tuple[str, ...] = ()
    """The paths that `dev=True` would lend. Empty if the caller or the settings set `dev` either way."""
    tracked_but_ignored: tuple[str, ...] = ()
    """Files that Git tracks but that ignore rules left out. `tracked=True` includes them."""
    notices: tuple[Notice, ...] = ()
    copy: CopyKind | None = None
    """How the workspace was made: `plain`, `reflink` or `overlay`. None without one, and in a preview."""


class CopyOut(WithNotices, frozen=True):
    """The result that a copy-out staged: its tree id, and its changes from the run's base."""

    result: str
    changes: Diff
    read_files: int
    skipped: tuple[Skipped, ...]
    """The paths that the scan left out, and those that `apply` will skip."""
    transferred_bytes: int = 0
    notices: tuple[Notice, ...] = ()
    stored_ignored: tuple[str, ...] = ()
    """The skipped paths whose files are stored beside the result. `RUN:PATH` and `include` reach them."""
    refs: tuple[Ref, ...] = ()
    commits: tuple[Commit, ...] = ()
    """All commits made so far in the run's private Git repositories, oldest first."""

    @property
    def complete(self) -> bool:
        """False if a skipped path may hold work; see `Skipped.incomplete`."""
        return not any(item.incomplete for item in self.skipped)

    @property
    def needs_sandbox(self) -> bool:
        """Whether releasing the sandbox could lose work that is not in the result."""
        return not self.complete or any(item.reason == "not_stored" for item in self.skipped)


class RefusedConnection(Struct, frozen=True):
    """A connection that the sandbox's network policy refused."""

    host: str
    port: int
    reason: str
    allow_host: str | None
    """The value for `--allow-host` that would permit it. None if no flag can."""


class Execution(Struct, frozen=True):
    """How a command ended. As in a shell, `exit_code` is 128 + n after signal n, and 124 after a timeout."""

    exit_code: int
    stopped: bool
    """Whether `Run.terminate` ended it, from this process or another."""
    refused: tuple[RefusedConnection, ...] = ()
    """The connections that the sandbox's proxy refused. Empty if the network is blocked altogether."""
    beside: bool = False
    """Whether it ran beside the run's own command. Its edits are then copied out with that command's."""
    sent_comments: tuple[str, ...] = ()
    """The ids of the comments that its start has marked as sent."""


class RunInfo(Struct, frozen=True):
    """The state of a run at the time of the call."""

    name: str
    state: RunState
    start: str
    """The id of the tree that the run was given."""
    base: str
    """The id of the tree that the result is compared with: `start`, advanced by each apply."""
    result: str | None
    """The id of the tree that came back. None before the first copy-out."""
    has_sandbox: bool
    workspace: Path | None
    provider: str
    command: tuple[str, ...]
    labels: dict[str, str]
    created: datetime
    pending: int
    """How many staged changes `apply` would write without further options."""
    interrupted: bool
    """Whether the process that supervised its command died before it saw the command end."""
    sandbox_id: str | None = None
    """The id of its container, cloud sandbox or overlay. Such a run has no `workspace` folder."""
    exit_code: int | None = None
    """The exit code of its last command. None if there was none, it still runs, or its end was missed."""
    parent: str | None = None
    """The run that it was forked from."""
    commits: tuple[str, ...] = ()
    """The subjects of the commits in its private Git repositories, as of its result, oldest first."""
    held_back: int = 0
    """How many staged changes `apply` would skip without further options: links and protected paths."""
    last_active: datetime | None = None
    """When it last got a result, or was continued, applied or undone."""
    kind: RunKind = "command"
    """`worktree` stands in for an agent's Git worktree. An `integration` gathers the work of each `task`."""
    can_undo: bool = False
    """Whether it has an apply, or a delivery to a branch, that has not been undone."""
    refs: tuple[Ref, ...] = ()
    branches: tuple[str, ...] = ()
    """The Git branches that it has been delivered to, the latest first."""


class Finished(Struct, frozen=True):
    """What `Run.finish` did."""

    copied: CopyOut
    applied: Applied | None
    """None if nothing was applied."""
    withheld: Literal["command_failed", "incomplete"] | None
    """Why the changes were not applied although `apply` was set."""
    released: bool
    """Whether the sandbox was released."""
