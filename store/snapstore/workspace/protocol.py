"""What every kind of workspace can do."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, Protocol

from snapstore.compare.skipped import SkippedPath
from snapstore.errors import InputError, SnapstoreError, damaged
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history.runs import Lending, SandboxRecord
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths as tree_paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import TreeEntry
from snapstore.remedies import use_option
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.work import Work
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.run_home import RunHome

if TYPE_CHECKING:
    from snapstore.git.source import Repository
    from snapstore.lending.private_git import PrivateRepository

USE_AUTO = use_option("works everywhere", copy="auto")


class Monorepo(NamedTuple):
    """What a workspace gets of the monorepo around the project. Its paths count from `root`."""

    root: bytes
    package: bytes
    place: str
    """The workspace's path in its home, where the monorepo and the Git work tree have room around it."""
    files: Mapping[bytes, bytes]
    """The ids of those that a run at `root` would get, and of their folders."""
    rules: Rules
    loan: "Loan"


class Loan(NamedTuple):
    """What a workspace gets of the project besides the base."""

    paths: tuple[bytes, ...] = ()
    """Ignored paths, none of them within another."""
    repositories: "tuple[Repository, ...]" = ()
    has_dependencies: bool = False
    at_project_path: bool = False
    """Its commands will see the workspace at the project's path, so nothing needs to be redirected."""
    link_targets: Mapping[bytes, bytes] = MappingProxyType({})
    """For each of `paths` that is a link in the project, what the workspace gets a copy of in its place."""
    masked: tuple[bytes, ...] = ()
    """The hidden paths inside `paths`, which the workspace does not get."""
    same_since_ns: int = 0
    """If the project's builds are valid for the workspace too: when the project had the same files."""
    monorepo: Monorepo | None = None

    @property
    def subfolder(self) -> bytes:
        return self.repositories[0].subfolder if self.repositories else b""

    @property
    def place(self) -> str:
        """The path in its home at which the workspace must lie. Empty if any name will do."""
        return self.monorepo.place if self.monorepo else self.subfolder.decode()

    @property
    def outside_paths(self) -> list[bytes]:
        """The monorepo's root and what it lends, as seen from the project."""
        around = self.monorepo
        return (
            [tree_paths.from_folder(around.package, path) for path in (b"", *around.loan.paths)]
            if around
            else []
        )

    @property
    def all_masked(self) -> list[bytes]:
        around = self.monorepo
        outside = (
            [tree_paths.from_folder(around.package, path) for path in around.loan.masked] if around else []
        )
        return [*self.masked, *outside]

    @property
    def all_paths(self) -> list[bytes]:
        return [*self.paths, *(tree_paths.join(each.folder, b".git") for each in self.repositories)]


class Contents(NamedTuple):
    """What a run's workspace holds at the start."""

    root: TreeEntry
    notes: TreeNotes
    notes_id: bytes
    private: PrivatePaths
    project_folder: bytes
    loan: Loan
    setup: str = ""


class Filled(NamedTuple):
    written_files: int = 0
    leftovers: list[bytes] | None = None
    """The ignored paths that a reused workspace kept. None for a new one."""
    lending: Lending | None = None
    lent: Mapping[bytes, str] = MappingProxyType({})
    """How each path was lent."""
    is_set_up: bool = False
    """A reused workspace still holds the work of the same setup command."""


class Workspace(Protocol):
    """Where a run's files are. A method with a body is the default for kinds with nothing to do there."""

    id: str | None = None
    """Its id in `snap sandboxes`."""
    folder: bytes | None = None
    """The folder on this machine that receives what its commands write."""
    is_open_to_others: bool = False
    """Whether other programs find all of its files in `folder`."""
    has_files: bool = True
    may_stall: bool = False
    """Whether its files are reached through another program or over a network."""
    updates_in_place: bool = False
    """Whether an interrupted `update` can leave the first part of a file."""

    def record(self) -> SandboxRecord:
        """What a run must store to find this workspace again."""

    def fill(self, contents: Contents, work: Work) -> Filled:
        """Writes all of `contents` into a new workspace."""

    def reset(self, idle: IdleWorkspace, contents: Contents, work: Work) -> Filled:
        """Brings a workspace from the pool to `contents`, by writing only what differs."""
        raise damaged("the pool lists a kind of workspace that cannot be reused")

    def update(
        self,
        present: TreeEntry,
        unwritten: list[bytes],
        contents: Contents,
        before_writing: Callable[[], None],
        work: Work,
    ) -> Filled:
        """For a follow-up: writes what differs from `present`. Lent and other ignored paths stay.

        `unwritten` has the paths that an interrupted earlier update may not have written. If this update has
        to refuse, it does so before it calls `before_writing`.
        """

    def scan(self, request: ScanRequest, ingest: Ingest, work: Work) -> Scan:
        """Records what it holds now. It puts its own root into `request`."""

    def prepared(
        self, paths: SandboxPaths, resolved: Resolution, launch: Launch
    ) -> AbstractContextManager[SandboxPaths]:
        """Makes it ready for one command. Completes `paths` with what to mount, or where the command runs."""

    def setting_up(self, setup: str) -> AbstractContextManager[None]:
        """The block runs that setup command, and raises if it fails."""
        return nullcontext()

    def take_home(self, own: RunHome) -> None:
        """Moves the files that wait in `own` into the sandbox's home. Call it within `prepared`."""
        return

    def give_back_home(self, own: RunHome, *, is_wanted: bool) -> bool:
        """Leaves only package caches in the sandbox's home. The rest moves to `own`, if it `is_wanted`.

        Returns whether there was any.
        """
        return False

    def repositories(self) -> "list[PrivateRepository]":
        return []

    def lost_overlays(self, project: bytes) -> list[bytes]:
        """The lent folders that a command can no longer get, although no command has removed them."""
        return []

    def changes_outside(self, project: bytes) -> list[SkippedPath]:
        """What commands have done in the copy of the monorepo around it."""
        return []

    def signal(self, number: int) -> bool:
        """Sends the command a signal. False if it runs on this machine, where the caller must do that."""
        return False

    def change_time(self, path: bytes) -> int | None:
        """The ctime of `path`. None if it does not exist, or if this kind cannot tell."""
        return None

    def next_change_time(self) -> int:
        """A ctime that is later than every one in it so far, and no later than that of any change to come."""
        return 0

    def home_usage(self) -> dict[bytes, int]:
        """The bytes that each path directly in the sandbox's home takes of the store's disk."""
        return {}

    def shows_layer_at(self, path: bytes) -> bool:
        """Whether it is an overlay whose `path` still comes from the layer, and so was never changed."""
        return False

    def shares_our_clock(self) -> bool:
        """Whether `change_time` can be compared with this machine's time."""
        return False

    def is_gone(self) -> bool:
        """Whether it is known to have been deleted behind our back."""
        return False

    def park(self) -> bool:
        """Makes it ready for the pool, after `give_back_home`. False if it cannot be."""
        return False

    def delete(self) -> None:
        """Deletes whatever of it belongs to the store."""
        return

    def delete_sandbox(self) -> None:
        """The part of `delete` that lies outside the store."""
        return

    def sandbox_id(self) -> str | None:
        """The id to show in place of a path, for a sandbox whose files no local folder shows."""
        return None

    def disk_usage(self) -> int:
        """The bytes that it takes in the store."""
        return 0

    def transferred_bytes(self) -> int:
        """The bytes that this object has sent to the sandbox and received from it."""
        return 0


def copy_request(
    tracked: TreeEntry, starting: Rules, more: RuleOptions, lent: Iterable[bytes] = ()
) -> ScanRequest:
    """For the scan of a copy of `tracked`, which was recorded under the rules `starting`."""
    # Whatever becomes of the ignore files, only `--include` brings a lent path back.
    without_lent = RuleOptions(exclude=tuple(map(literal_pattern, lent)))
    earlier = Rules(starting.options.with_later(without_lent).with_later(more), starting.folders)
    return ScanRequest(
        b"",
        starting.options.with_later(more),
        tracked=tracked,
        earlier_rules=earlier,
        is_copy=True,
        list_ignored=True,
    )


def stands_in_for_project(resolved: Resolution, places: Places) -> bool:
    """Whether the provider can show the workspace at the project's own path."""
    if resolved.provider_name != "bwrap":
        return False
    from snapstore.sandbox.providers import mounts

    return mounts.can_stand_in(places)


def wrong_provider(place: str, resolved: Resolution) -> InputError:
    provider = resolved.provider_name
    hint = use_option("works in a new run; this one needs another provider", provider=provider)
    return InputError("usage", f"the run's workspace is {place}, not under {provider}", hint)


def missing_workdir(folder: str) -> InputError:
    message = f"the workspace has no folder {folder}"
    return InputError("missing_folder", message, use_option("is relative to the project's root", workdir=...))


@contextmanager
def deleted_on_failure(workspace: Workspace) -> Iterator[None]:
    try:
        yield
    except BaseException:
        delete_quietly(workspace)
        raise


def delete_quietly(workspace: Workspace) -> None:
    # What stays is garbage that `gc` removes.
    with suppress(OSError, SnapstoreError):
        workspace.delete()
