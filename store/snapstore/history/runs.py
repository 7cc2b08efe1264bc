"""The record of each run, and of each apply that it can undo."""

import os
import re
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct, field
from msgspec.structs import replace

from snapstore.compare.edits import Edit
from snapstore.compare.skipped import SkippedPath
from snapstore.errors import Hint, InputError, damaged
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.write.journal import Journal
from snapstore.history import log
from snapstore.history.log import LogRecord
from snapstore.history.naming import name_problem
from snapstore.history.projects import ProjectRef, load_project, own_journals, save_project
from snapstore.objects import keys
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.locks import is_locked
from snapstore.objects.transaction import Transaction

RunState: TypeAlias = Literal["open", "running", "staged", "applied", "discarded"]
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
    """How a workspace on this machine got its lent paths, which are the sandbox's `extras`."""

    repositories: list[bytes] = []
    """The folders that have a private Git repository."""
    other_spellings: list[bytes] = []
    """Paths that lead to the project through a link, and that occur in what was lent."""
    has_dependencies: bool = False
    """Dependencies were lent, so bubblewrap shows the workspace at the project's own path."""
    needs_project_path: bool = False
    """Paths inside what was lent still name the project, so only bubblewrap may run its commands."""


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
    """Paths copied from the user's home. They must be removed before another run reuses the sandbox."""
    leftovers: dict[bytes, int | None] = {}
    """The ignored paths that an earlier run left in the workspace, each with its ctime if known."""
    base: bytes | None = None
    """While a foreign result is staged: the tree that the workspace descends from."""
    last_seen: WorkspaceState | None = None
    lent: dict[bytes, str] = {}
    """How each of `extras`, and each `.git`, was lent."""
    lending: Lending | None = None
    links_to_project: list[bytes] = []
    """Links of the base whose targets lie in the project's own folder."""
    setup: str = ""
    is_set_up: bool = False
    outdated: list[Edit] = []
    """What a follow-up has yet to write into the workspace."""
    copy: CopyKind = "plain"
    layer: Layer | None = None
    """What a workspace in the store is mounted on, or was reflinked from."""


class Process(Struct, frozen=True):
    """A command that was started and has not been seen to end. It leads a process group.

    With `is_namespace`, it is instead the first process of a PID namespace.
    Until the command has an id, `pid` is 0 and `birth` is empty.
    """

    pid: int
    birth: str
    stop_requested: bool = False
    is_namespace: bool = False


class RunRecord(Struct, frozen=True, omit_defaults=True):
    """The stored state of a run. Only `transitions` saves one."""

    name: str
    number: int
    folder: bytes
    created_ns: int
    start: bytes
    base: bytes
    """The tree that the staged result is compared with: `start`, advanced by each apply."""
    rules: bytes | None = None
    result: bytes | None = None
    labels: dict[str, str] = {}
    provider: str = "local"
    command: list[bytes] = []
    sandbox: SandboxRecord | None = None
    process: Process | None = None
    out_options: RuleOptions = RuleOptions()
    """The flags of its copy-outs so far, which later ones keep."""
    skipped: list[SkippedPath] = field(default_factory=list, name="omitted")
    """What the last copy-out skipped."""
    result_is_foreign: bool = False
    """The result came from elsewhere: a folder, a ref or a tar, and not the workspace."""
    pending: int = 0
    """How many changes a plain apply would write."""
    holds_protected: bool = False
    """It has changes to protected paths, which only `--allow-protected` applies."""
    settled: bool = False
    """Nothing is left to review."""
    delivered: bool = False
    """It has been applied since its last copy-out."""
    applies: int = 0
    discarded: bool = False
    between: bool = False
    """The run exists only to record an `apply --between`, so that it can be undone."""
    exit_code: int | None = None
    """The exit code of its last command, once that has ended."""
    private: dict[bytes, int] = {}
    """Notes on the private paths that the result adds, as `folder.permissions` describes."""
    moved_away: dict[bytes, bytes] = {}
    """For each deleted file that the run may have moved into an ignored path, the ignored file."""
    results: int = 0
    """How many results it has had, which is also the number of the present one."""
    earlier_results: list[bytes] = []
    """Id prefixes of the last few results before the present one, oldest first."""
    oldest_comparable: int = 0
    """Results with a lower number were made against another base than this one."""
    rebased: bool = False
    """Its base has been replaced by a new scan of the project, for a follow-up or for tasks."""
    options: str | None = None
    """The flags that a follow-up keeps, as JSON, without the values of variables."""
    parent: str | None = None
    """The run that it was forked from."""
    inherited: list[bytes] = []
    """For a fork: the files that its ancestors have changed."""
    started_empty: bool = False
    """It started from an empty tree, so a follow-up brings in nothing of the project either."""
    marked: list[bytes] = []
    """The files into which a follow-up wrote conflict markers."""
    numbered_results: int = 0
    """The last N of `RUN@N`. A copy-out counts if it follows a command or finds something new."""
    numbered_entry: int = 0
    """The log entry of `RUN@N` for that N. It is 0 once a follow-up has given the run another base."""
    has_new_command: bool = False
    """A command has started since the last copy-out."""
    commits: list[str] = []
    """The subjects of the commits in its private Git repository after its last command."""

    def ref(self, project: ProjectRef) -> RunRef:
        return RunRef(project, self.name, self.number)

    @property
    def workspace_base(self) -> bytes:
        """The tree that the workspace descends from. Applying a foreign result does not move it."""
        if self.sandbox is None or not self.result_is_foreign:
            return self.base
        return self.sandbox.base or self.start

    def owns(self, entry: LogRecord) -> bool:
        """False for an entry of an earlier run that had the same name."""
        return entry.run == self.name and entry.time_ns >= self.created_ns

    def number_of(self, result: bytes) -> int | None:
        """The number of that result, as `results` counts them. None if it is not a recent result."""
        if result == self.result:
            return self.results
        for age, beginning in enumerate(reversed(self.earlier_results), 1):
            if result.startswith(beginning):
                return self.results - age
        return None

    @property
    def is_active(self) -> bool:
        return self.sandbox is not None or self.state(running=False) == "staged"

    def state(self, *, running: bool) -> RunState:
        if self.discarded:
            return "discarded"
        if running:
            return "running"
        if self.result is None:
            return "open"
        return "applied" if self.settled else "staged"


class UndoRecord(Struct, frozen=True):
    steps: list[Edit]
    base_before: bytes
    base_after: bytes | None = None
    """None in records from 0.1, which lack the following fields too."""
    is_foreign: bool = False
    result_number: int = 0
    entry: int = 0
    """The apply's number in the log."""


def run_key(project: ProjectRef, name: str) -> bytes:
    return keys.RUN + project.key + name.encode()


def undo_prefix(project: ProjectRef, name: str) -> bytes:
    return keys.UNDO + project.key + short_digest(name.encode())


def undo_key(project: ProjectRef, run: RunRecord) -> bytes:
    """The key of the undo record of the run's last apply."""
    return undo_prefix(project, run.name) + run.applies.to_bytes(8, "big")


def find_run(transaction: Transaction, project: ProjectRef, name: str) -> RunRecord | None:
    return None if name_problem(name) else transaction.load(run_key(project, name), RunRecord)


def load_named(transaction: Transaction, project: ProjectRef, name: str) -> RunRecord:
    run = find_run(transaction, project, name)
    if run is None:
        message = f"the project {project.name} has no run {name}"
        raise InputError(
            "unknown_run",
            message,
            Hint("`runs` lists its runs", "`snap ps --all` lists its runs"),
        )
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


def last_apply(transaction: Transaction, project: ProjectRef, run: RunRecord) -> UndoRecord | None:
    """The run's last apply that has not been undone."""
    if not run.applies:
        return None
    if (record := transaction.load(undo_key(project, run), UndoRecord)) is None:
        raise damaged(f"the record of the last apply of run {run.name} is missing")
    return record


def unfinished_write(transaction: Transaction, ref: RunRef) -> Journal | None:
    """The run's apply or undo that is under way, or was cut short."""
    return next(
        (item for item in own_journals(transaction, ref.project) if item.purpose.run == ref.name), None
    )


def require_sandbox(run: RunRecord) -> SandboxRecord:
    if run.sandbox is None:
        hint = Hint(
            "its diff shows what it staged; a copy-in starts a new run",
            f"`snap diff --run {run.name}` shows what it staged; `snap in` starts a new run",
        )
        raise InputError("released", f"run {run.name} no longer has a sandbox", hint)
    return run.sandbox


def require_not_discarded(run: RunRecord) -> None:
    if run.discarded:
        hint = f"until it is forgotten, `snap diff {run.name}@base {run.name}@result` shows its changes"
        raise InputError("nothing_staged", f"run {run.name} has been discarded", hint)


def require_result(run: RunRecord) -> bytes:
    require_not_discarded(run)
    if run.result is None:
        message = f"run {run.name} has not been copied out yet"
        raise InputError(
            "nothing_staged",
            message,
            Hint("a copy-out stages its changes", f"`snap out --run {run.name}` stages its changes"),
        )
    return run.result


def last_result_number(run: RunRecord) -> int:
    """A result that no copy-out has numbered, as in a run from 0.1, counts as the first."""
    return run.numbered_results or int(run.result is not None)


def at_result(transaction: Transaction, project: ProjectRef, run: RunRecord, number: int) -> RunRecord:
    """The run as it stood at its result of that number."""
    last = last_result_number(run)
    if number == last and run.result and not run.numbered_results:
        return run
    for entry in log.newest_first(transaction, project) if 0 < number <= last else ():
        if entry.result_number == number and entry.base is not None and run.owns(entry):
            moved_away = run.moved_away if number == last else {}
            return replace(
                run,
                result=entry.tree,
                base=entry.base,
                rules=entry.rules,
                private=entry.permissions,
                moved_away=moved_away,
            )
    if 0 < number <= last:
        message = f"result {number} of run {run.name} has been forgotten"
        raise InputError("unknown_ref", message, "`snap log` lists what is left")
    hint = (
        f"its latest result is {run.name}@{last}"
        if last
        else Hint("a copy-out records the first", f"`snap out --run {run.name}` records the first")
    )
    raise InputError("unknown_ref", f"run {run.name} has no result {number}", hint)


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


def is_running(layout: Layout, project: ProjectRef, name: str) -> bool:
    return is_locked(command_lock_path(layout, project, name))


def drop_undo_records(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    transaction.delete_all(transaction.keys(undo_prefix(project, run.name)))


def delete_run(transaction: Transaction, project: ProjectRef, run: RunRecord) -> None:
    drop_undo_records(transaction, project, run)
    transaction.delete(run_key(project, run.name))


def all_runs(transaction: Transaction, project: ProjectRef) -> list[RunRecord]:
    """Newest first."""
    records = (run for _, run in transaction.records(keys.RUN + project.key, RunRecord))
    return sorted(records, key=lambda run: run.number, reverse=True)


def check_name_is_free(transaction: Transaction, project: ProjectRef, name: str) -> None:
    existing = find_run(transaction, project, name)
    if existing is not None and not existing.discarded:
        hint = Hint(
            "choose another name, or discard that run first",
            f"choose another name, or `snap discard --run {name}` first",
        )
        raise InputError("run_exists", f"the project already has a run {name}", hint)


def reserve_name(
    transaction: Transaction, project: ProjectRef, name: str | None, *, is_latest: bool = True
) -> tuple[str, int]:
    """Returns a new run's name, made up if none is given, and its number."""
    if name is None:
        name = unused_name(transaction, project)
    check_name_is_free(transaction, project, name)
    record = load_project(transaction, project)
    record.last_run, record.run_count = name if is_latest else record.last_run, record.run_count + 1
    save_project(transaction, project, record)
    return name, record.run_count


def unused_name(transaction: Transaction, project: ProjectRef) -> str:
    adjectives, animals = _ADJECTIVES.split(), _ANIMALS.split()
    attempt = 0
    while True:
        first, second, *_ = noise = os.urandom(4)
        name = f"{adjectives[first % len(adjectives)]}-{animals[second % len(animals)]}"
        name += f"-{int.from_bytes(noise[2:], 'big')}" if attempt >= 3 else ""
        if find_run(transaction, project, name) is None:
            return name
        attempt += 1
