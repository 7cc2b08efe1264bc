"""A workspace that is a folder on this machine: the one that `--to` names, and the base of pooled ones."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from snapstore import platforms
from snapstore.compare.edits import Edit, all_edits, has_kind, is_folder
from snapstore.compare.plan import make_plan
from snapstore.compare.skipped import SkippedPath
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import InputError
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import FileReader
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write import merging
from snapstore.folder.write.checkout import check_out
from snapstore.folder.write.folder_target import FolderTarget
from snapstore.folder.write.removal import remove_path
from snapstore.folder.write.reset import WorkspaceWriter
from snapstore.folder.write.upper_folder import OverlayTarget, UpperFolder
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import SandboxRecord
from snapstore.objects.ingest import Ingest
from snapstore.objects.paths import printable
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.remedies import use_option
from snapstore.results.writes import ConflictError
from snapstore.sandbox import home
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers import overlays
from snapstore.sandbox.providers.interface import TASK_FILE, SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations, protocol
from snapstore.workspace.protocol import Contents, Filled, Loan, Workspace
from snapstore.workspace.run_home import RunHome

if TYPE_CHECKING:
    from snapstore.lending.lender import Lender
    from snapstore.lending.private_git import PrivateRepository

# Those whose ctimes come from this machine's clock, and change when a folder's entries do.
_LOCAL_FILE_SYSTEMS = frozenset(
    {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"}
)
_LONGEST_TICK_SECONDS = 2.1


class FolderWorkspace(Workspace):
    """The folder is the caller's, so it is never pooled or deleted. The run's home is not moved here."""

    id: str
    folder: bytes
    is_open_to_others = True
    _may_overlay = False
    """Whether paths may be lent as overlays. Not here: the caller expects real files in its folder."""

    def __init__(self, session: Session, folder: bytes, sandbox: SandboxRecord) -> None:
        """`sandbox` is the record of the run that holds it."""
        self._sandbox = sandbox
        self._layer = sandbox.layer
        self._session = session
        self._objects = session.objects
        self._layout = session.objects.layout
        self.folder = folder
        self.id = locations.id_of_folder(folder)

    def record(self) -> SandboxRecord:
        return SandboxRecord(own_folder=self.folder, copy=self._sandbox.copy)

    def build_on_layer(self, locks: ExitStack, project: ProjectRef, contents: Contents, work: Work) -> None:
        """Finds or builds the layer to reflink from or to mount on. Call it before `fill`."""
        from snapstore.workspace import layers

        self._layer = locks.enter_context(layers.providing(self._objects, project, contents, work))

    def fill(self, contents: Contents, work: Work) -> Filled:
        source = None
        if self._layer is not None:
            from snapstore.workspace import layers

            source = layers.clone_source(self._objects, self._layer)
        private = self._private_paths(contents)
        writer = check_out(
            self._objects, contents.root, self.folder, work, sync=False, private=private, source=source
        )
        return self.lend(Filled(writer.written_files), contents, work)

    def update(
        self,
        present: TreeEntry,
        unwritten: list[bytes],
        contents: Contents,
        before_writing: Callable[[], None],
        work: Work,
    ) -> Filled:
        read = self._objects.read_tree
        edits = {edit.path: (edit.old, edit.new) for edit in all_edits(read, present.id, contents.root.id)}
        wanted = TreeTarget(read, contents.root)
        with self._writing(work) as writer:
            root, reader = self.folder, FileReader(writer.root_fd, None, work)
            target = OverlayTarget(root, reader, writer.upper) if writer.upper else FolderTarget(root, reader)
            edits |= {path: (target.state(path), wanted.state(path)) for path in unwritten}
            # What could not be read in the project is simply absent here.
            readable = (
                Edit(path, *(None if has_kind(side, Kind.UNREADABLE) else side for side in sides))
                for path, sides in sorted(edits.items())
            )
            plan = make_plan([e for e in readable if not (is_folder(e.old) and is_folder(e.new))], target)
            if plan.conflicts:
                path = printable(os.path.join(self.folder, plan.conflicts[0].path))
                message = f"{path} is in the way of your edits, and is not in the run's result"
                hint = "move it aside; if it was edited just now, try again"
                raise ConflictError("conflict", f"{message}; nothing was changed", hint)
            before_writing()
            # The race that remains: an edit to one of these paths since the plan is overwritten.
            written_files = writer.write_steps(plan.steps)
            writer.keep_private(self._private_paths(contents))
        sources = {source.folder: source for source in contents.loan.repositories}
        for repository in (each for each in self.repositories() if each.folder in sources):
            repository.renew(sources[repository.folder], self._objects, contents)
        if self._sandbox.package and contents.loan.monorepo:
            self._lender().renew_monorepo(contents.loan.monorepo, self._sandbox, work)
        return Filled(written_files)

    def scan(self, request: ScanRequest, ingest: Ingest, work: Work) -> Scan:
        return self._session.scan_into(ingest, self._completed(request), work)

    @contextmanager
    def prepared(self, paths: SandboxPaths, resolved: Resolution, launch: Launch) -> Iterator[SandboxPaths]:
        if resolved.is_guest:
            raise protocol.wrong_provider("on this machine", resolved)
        workspace = os.fsdecode(self.folder)
        has_mounts = protocol.stands_in_for_project(resolved, paths.places)
        if self._sandbox.lending and self._sandbox.lending.needs_project_path and not has_mounts:
            message = "the run's dependencies were lent for bwrap; without it, they point into your project"
            ways = ("stop the run", use_option("then works in a follow-up", provider=resolved.provider_name))
            raise InputError("usage", message, *ways)
        with self._home(paths) as own_home:
            if launch.task is not None:
                home.put_file(own_home, TASK_FILE, launch.task)
            temporary = os.fsdecode(locations.lent_path(self._layout, self.id) + b"/tmp")
            paths = paths._replace(workspace=workspace, home=own_home, temporary=temporary)
            paths = paths._replace(home_state=self._home_state())
            if self._sandbox.lending is not None:
                paths = self._lender().completed(paths, self._sandbox, has_mounts=has_mounts)
            _check_workdir(paths, launch.folder)
            yield paths

    def repositories(self) -> "list[PrivateRepository]":
        lending = self._sandbox.lending
        return self._lender().repositories(lending.repositories) if lending else []

    def lost_overlays(self, project: bytes) -> list[bytes]:
        remaining = self._lender().remaining_overlays(project, self._sandbox).items()
        return [path for path, item in remaining if not all(map(os.path.isdir, (item.lower, item.upper)))]

    def changes_outside(self, project: bytes) -> list[SkippedPath]:
        return self._lender().changes_outside(project, self._sandbox) if self._sandbox.package else []

    def delete(self) -> None:
        for repository in self.repositories():
            repository.detach()
        locations.remove_lent(self._layout, self.id)

    def give_back_home(self, own: RunHome, *, is_wanted: bool) -> bool:
        self._take_back_lent_home(own.folder)
        if is_wanted and own.has_files():
            with own.opened() as folder:
                for cache in merging.real_folders(folder, own.shared_caches()):
                    remove_path(folder, cache)
        return False

    def _home_state(self) -> str:
        return os.fsdecode(locations.lent_path(self._layout, self.id) + b"/home")

    def _take_back_lent_home(self, own_home: bytes) -> None:
        if os.path.isdir(state := self._home_state()):
            from snapstore.sandbox.toolchains.private_home import PrivateHome

            PrivateHome(os.fsdecode(own_home), state).take_back()

    def change_time(self, path: bytes) -> int | None:
        try:
            return os.lstat(os.path.join(self.folder, path)).st_ctime_ns
        except OSError:
            return None

    def next_change_time(self) -> int:
        os.utime(self.folder)
        before, deadline = os.stat(self.folder).st_ctime_ns, time.monotonic() + _LONGEST_TICK_SECONDS
        while time.monotonic() < deadline:
            os.utime(self.folder)
            if os.stat(self.folder).st_ctime_ns > before:
                break
            time.sleep(0.001)
        return before + 1

    def shares_our_clock(self) -> bool:
        return platforms.file_system(self.folder).type in _LOCAL_FILE_SYSTEMS

    def is_gone(self) -> bool:
        return not os.path.isdir(self.folder)

    def _completed(self, request: ScanRequest) -> ScanRequest:
        return request._replace(root=self.folder)

    @contextmanager
    def _home(self, paths: SandboxPaths) -> Iterator[str]:
        os.makedirs(paths.home, 0o700, exist_ok=True)
        yield paths.home

    @contextmanager
    def _writing(self, work: Work) -> Iterator[WorkspaceWriter]:
        with open_root(self.folder) as root_fd:
            yield WorkspaceWriter(self._objects, self.folder, root_fd, self._upper(root_fd), work)

    def _upper(self, root_fd: int) -> UpperFolder | None:
        return None

    def _private_paths(self, contents: Contents) -> list[tuple[bytes, int]]:
        return list(contents.private.within(self._objects.read_tree, contents.root))

    def _lender(self) -> "Lender":
        from snapstore.lending.lender import Lender

        return Lender(self.folder, locations.lent_path(self._layout, self.id))

    def lend(self, filled: Filled, contents: Contents, work: Work) -> Filled:
        if contents.loan == Loan():
            locations.remove_lent(self._layout, self.id)
            return filled
        record, how = self._lender().lend(self._objects, contents, work, may_overlay=self._may_overlay)
        return filled._replace(lending=record, lent=how)


def _check_workdir(paths: SandboxPaths, folder: str) -> None:
    start = os.path.normpath(os.path.join(paths.workspace, folder))
    start = os.path.realpath(overlays.on_host(paths.overlays, start))
    tops = (paths.workspace, *(item.lower for item in paths.overlays))
    if not os.path.isdir(start) or not any(is_within(start, top) for top in tops):
        raise protocol.missing_workdir(folder or paths.workspace)
