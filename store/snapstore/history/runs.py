"""The record of each run: what it is, and the sandbox and the command that it has now."""

import os
import re
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct, field

from snapstore.compare.edits import Edit
from snapstore.errors import InputError
from snapstore.history.log import LogRecord
from snapstore.history.naming import name_problem
from snapstore.history.projects import ProjectRef
from snapstore.objects import keys, paths
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.locks import is_locked
from snapstore.objects.transaction import Transaction
from snapstore.remedies import use

RunState: TypeAlias = Literal["open", "running", "staged", "applied", "discarded"]
RunKind: TypeAlias = Literal["command", "worktree", "task", "integration"]
CopyKind: TypeAlias = Literal["plain", "reflink", "overlay"]

_ADJECTIVES = (
    "amber bold brisk calm clever eager fair gentle glad hardy jolly keen kind lively lucky merry "
    "mild neat nimble plucky proud quick quiet rapid shy sleek spry steady sunny swift tidy witty"
)
_ANIMALS = (
    "badger beaver bison crane falcon ferret finch gecko hare heron ibex koala lark lemur lynx marten "
    "mole moose newt orca otter owl panda puffin quail raven seal stoat swan tapir vole wren"
)


class RunRef(NamedTuple):
    """Identifies one run permanently. A later run may take its name, but never its number."""

    project: ProjectRef
    name: str
    number: int


class WorkspaceState(Struct, frozen=True):
    """The tree that a workspace held when it was last filled or scanned."""

    tree: bytes
    time_ns: int
    boot: str
    """The machine's boot id at that time."""
    damaged: list[bytes] = []
    """The paths that a power cut had damaged. `tree` has their last good entries."""


class Lending(Struct, frozen=True, omit_defaults=True):
    """How a workspace got its lent paths, which are the sandbox's `extras`."""

    repositories: list[bytes] = []
    """The folders that have a private Git repository."""
    other_spellings: list[bytes] = []
    """Paths that lead to the project through a link, and that occur in what was lent."""
    has_dependencies: bool = False
    """Dependencies were lent, so bubblewrap shows the workspace at the project's own path."""
    needs_project_path: bool = False
    """Paths inside what was lent still name the project, so only bubblewrap may run its commands."""
    masked: list[bytes] = []
    """As `Loan.masked`."""
    package: bytes = b""
    """The project's path in a monorepo that was lent. `other_spellings` are then the monorepo's."""


class Layer(Struct, frozen=True):
    """A checkout of `tree` in the store's `layers`."""

    name: str
    tree: bytes


class SandboxRecord(Struct, frozen=True, omit_defaults=True):
    """What a run holds until it is released. Only `workspace` may read `location` and `own_folder`."""

    location: str | None = field(default=None, name="slot")
    """The workspace's folder below the store's `workspaces`."""
    own_folder: bytes | None = field(default=None, name="folder")
    """The workspace, if it is a folder that the caller chose with `--to`."""
    reusable: bool = False
    extras: list[bytes] = []
    """The ignored paths that were lent to the workspace."""
    options: str | None = None
    """The sandbox flags that it started with, as JSON."""
    protected: list[bytes] = []
    home_copies: list[bytes] = []
    """Only from 0.2: the paths that were copied from the user's home."""
    leftovers: dict[bytes, int | None] = {}
    """The ignored paths that an earlier run left in the workspace, each with its ctime if known."""
    filled_ns: int = 0
    """If it has lent paths or leftovers: a file with this ctime or a later one was changed by the run."""
    last_seen: WorkspaceState | None = None
    lent: dict[bytes, str] = {}
    """How each of `extras`, and each `.git`, was lent. So too a monorepo's root and paths, by way of `..`."""
    lending: Lending | None = None
    links_to_project: list[bytes] = []
    """Links of the base whose targets lie in the project's own folder."""
    setup: str = ""
    is_set_up: bool = False
    outdated: list[Edit] = []
    """What a follow-up has yet to write into the workspace. The last edit of a path counts."""
    copy: CopyKind = "plain"
    layer: Layer | None = None
    """What a workspace in the store is mounted on, or was reflinked from."""

    @property
    def package(self) -> bytes:
        return self.lending.package if self.lending else b""

    @property
    def lent_outside(self) -> list[bytes]:
        """The ignored paths that the monorepo around the project has lent. They begin with `..`."""
        return [path for path in self.lent if path.startswith(b"../") and not path.endswith(b"/..")]

    @property
    def lent_from_root(self) -> list[bytes]:
        """Those and `extras`, from the root of the monorepo if there is one."""
        return [paths.from_root(self.package, path) for path in (*self.extras, *self.lent_outside)]


class Process(Struct, frozen=True):
    """A command that was started and has not been seen to end. It leads a process group.

    With `is_namespace`, it is instead the root of a `ProcessTree`.
    `pid` is None until the command has started, and for a command in a guest.
    """

    pid: int | None = None
    birth: str = ""
    stop_requested: bool = False
    is_namespace: bool = False


class RunRecord(Struct, frozen=True, omit_defaults=True):
    """Only `transitions` saves one. The run's work is in the results and writes of its family."""

    name: str
    number: int
    folder: bytes
    created_ns: int
    family: int
    kind: RunKind = "command"
    parent: str | None = None
    """The run that it was forked from."""
    labels: dict[str, str] = {}
    options: str | None = None
    """The flags that a follow-up keeps, as JSON, without the values of variables."""
    started_empty: bool = False
    """It started from an empty tree, so a follow-up brings in nothing of the project either."""
    sandbox: SandboxRecord | None = None
    first_location: str | None = None
    """Of the first sandbox that it released. Some agents find their conversation by the workspace's path."""
    provider: str = "local"
    commands: int = 0
    """How many it has started. The next three fields are about the last one."""
    command: list[bytes] = []
    process: Process | None = None
    exit_code: int | None = None
    commits: list[str] = []
    """Only from 0.2, which stored no commits: their subjects."""
    closed: Literal["discarded", "merged"] | None = None
    """`merged` is for a task whose work has gone into the run that gathers it."""

    def ref(self, project: ProjectRef) -> RunRef:
        return RunRef(project, self.name, self.number)

    def owns(self, entry: LogRecord) -> bool:
        """False for an entry of an earlier run that had the same name."""
        return entry.run == self.name and entry.time_ns >= self.created_ns

    @property
    def folder_name(self) -> str:
        """Of its folders in the store. No other run of any project has it."""
        return f"{self.created_ns}-{self.number}"

    @property
    def discarded(self) -> bool:
        return self.closed == "discarded"

    @property
    def can_be_continued(self) -> bool:
        return not self.discarded and self.kind not in ("task", "integration")


def run_key(project: ProjectRef, name: str) -> bytes:
    return keys.RUN + project.key + name.encode()


def find_run(transaction: Transaction, project: ProjectRef, name: str) -> RunRecord | None:
    return None if name_problem(name) else transaction.load(run_key(project, name), RunRecord)


def load_named(transaction: Transaction, project: ProjectRef, name: str) -> RunRecord:
    run = find_run(transaction, project, name)
    if run is None:
        message = f"the project {project.name} has no run {name}"
        raise InputError("unknown_run", message, use("runs", "lists its runs", all=True))
    return run


def exists(transaction: Transaction, ref: RunRef) -> bool:
    run = find_run(transaction, ref.project, ref.name)
    return run is not None and run.number == ref.number


def load_run(transaction: Transaction, ref: RunRef) -> RunRecord:
    run = load_named(transaction, ref.project, ref.name)
    if run.number != ref.number:
        message = f"run {ref.name} is gone, and a new run has taken its name"
        raise InputError("unknown_run", message, "look the name up again to get the new run")
    return run


def require_sandbox(run: RunRecord) -> SandboxRecord:
    if run.sandbox is None:
        ways = (use("diff", "shows what it staged", run=run.name), use("copy_in", "starts a new run"))
        raise InputError("released", f"run {run.name} no longer has a sandbox", *ways)
    return run.sandbox


def require_not_discarded(run: RunRecord) -> None:
    if run.discarded:
        hint = use(
            "diff", "shows its changes, until it is forgotten", f"{run.name}@base", f"{run.name}@result"
        )
        raise InputError("nothing_staged", f"run {run.name} has been discarded", hint)


def split_result_ref(word: str) -> tuple[str, int | None]:
    """Splits `RUN@N` into the name and the number. Any other word is returned whole, with None."""
    parsed = re.fullmatch(r"(.+)@([0-9]{1,18})", word)
    return (parsed[1], int(parsed[2])) if parsed else (word, None)


def command_lock_path(layout: Layout, project: ProjectRef, name: str) -> str:
    """Locked by the process that runs the run's command."""
    return layout.lock(f"run-{short_digest(project.key + name.encode()).hex()}")


def workspace_lock_path(layout: Layout, project: ProjectRef, name: str) -> str:
    """Locked for a command, and from the last copy-out to the release, so that the two never overlap."""
    return command_lock_path(layout, project, name) + "-workspace"


def socket_path(layout: Layout, project: ProjectRef, name: str) -> str:
    """Where the process that runs the run's command takes requests for second commands."""
    return command_lock_path(layout, project, name) + "-socket"


def is_running(layout: Layout, project: ProjectRef, name: str) -> bool:
    return is_locked(command_lock_path(layout, project, name))


def delete_run(transaction: Transaction, project: ProjectRef, name: str) -> None:
    transaction.delete(run_key(project, name))


def all_runs(transaction: Transaction, project: ProjectRef) -> list[RunRecord]:
    """Newest first."""
    records = (run for _, run in transaction.records(keys.RUN + project.key, RunRecord))
    return sorted(records, key=lambda run: run.number, reverse=True)


def check_name_is_free(transaction: Transaction, project: ProjectRef, name: str) -> None:
    existing = find_run(transaction, project, name)
    if existing is not None and not existing.discarded:
        ways = ("choose another name", use("discard", "frees this one", run=name))
        raise InputError("run_exists", f"the project already has a run {name}", *ways)


def unused_name(transaction: Transaction, project: ProjectRef) -> str:
    adjectives, animals = _ADJECTIVES.split(), _ANIMALS.split()
    name, attempt = "", 0
    while not name or find_run(transaction, project, name):
        first, second, *rest = os.urandom(4)
        name = f"{adjectives[first % len(adjectives)]}-{animals[second % len(animals)]}"
        name += f"-{int.from_bytes(rest, 'big')}" if attempt >= 3 else ""
        attempt += 1
    return name
