"""A workspace that is a folder on this machine: the one that `--to` names, and the base of pooled ones."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from snapstore import platforms
from snapstore.compare.edits import Edit, all_edits, has_kind, is_folder
from snapstore.compare.plan import make_plan
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import InputError
from snapstore.folder.overlay import LayerTree
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import FileReader
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.checkout import check_out, set_permissions
from snapstore.folder.write.folder_target import FolderTarget
from snapstore.folder.write.reset import write_steps
from snapstore.folder.write.upper_folder import OverlayTarget
from snapstore.history.runs import CopyKind, Layer, SandboxRecord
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
from snapstore.workspace import locations
from snapstore.workspace.protocol import (
    Contents,
    Filled,
    Loan,
    Workspace,
    missing_workdir,
    stands_in_for_project,
    wrong_provider,
)

# Those whose ctimes come from this machine's clock, and change when a folder's entries do.
_LOCAL_FILE_SYSTEMS = frozenset(
    {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"}
)
_LONGEST_TICK_SECONDS = 2.1


class FolderWorkspace(Workspace):
    """The folder is the caller's, so it is never pooled or deleted. Each command gets a temporary home."""

    id: str
    is_open_to_others = True
    _may_overlay = False
    """Whether paths may be lent as overlays. Not here: the caller expects real files in its folder."""

    def __init__(self, session: Session, root: bytes, sandbox: SandboxRecord | None = None) -> None:
        """`sandbox` is the record of the run that holds it."""
        self._sandbox = sandbox or SandboxRecord()
        self._copy, self._layer = self._sandbox.copy, self._sandbox.layer
        self._session = session
        self._layout = session.objects.layout
        self._root = root
        self.folder = root
        self.id = locations.id_of_folder(root)

    def record(self) -> SandboxRecord:
        return SandboxRecord(own_folder=self._root, copy=self._copy)

    def build_on(self, layer: Layer, copy: CopyKind) -> None:
        """Chooses the layer to reflink from or to mount on. Call it before `fill`."""
        self._copy, self._layer = copy, layer

    def fill(self, contents: Contents, work: Work) -> Filled:
        objects, source = self._session.objects, None
        if self._layer is not None:
            from snapstore.workspace import layers

            source = layers.clone_source(objects, self._layer)
        private = self._private_paths(contents)
        writer = check_out(
            objects, contents.root, self._root, work, sync=False, private=private, source=source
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
        objects = self._session.objects
        edits = {edit.path: edit for edit in all_edits(objects.read_tree, present.id, contents.root.id)}
        wanted = TreeTarget(objects.read_tree, contents.root)
        with open_root(self._root) as root_fd, closing(FileReader(root_fd, None, work)) as reader:
            layer = self._below()
            target = (
                FolderTarget(self._root, root_fd, reader)
                if layer is None
                else OverlayTarget(self._root, root_fd, reader, layer)
            )
            edits |= {path: Edit(path, target.state(path), wanted.state(path)) for path in unwritten}
            # What could not be read in the project is simply absent here.
            readable = (
                Edit(
                    path,
                    *(None if has_kind(side, Kind.UNREADABLE) else side for side in (edit.old, edit.new)),
                )
                for path, edit in sorted(edits.items())
            )
            plan = make_plan([e for e in readable if not (is_folder(e.old) and is_folder(e.new))], target)
            if plan.conflicts:
                path = printable(os.path.join(self._root, plan.conflicts[0].path))
                message = (
                    f"{path} is in the way of your edits, and is not in the run's result; nothing was changed"
                )
                raise ConflictError(
                    "conflict", message, "move it aside; if it was edited just now, try again"
                )
            before_writing()
            # The race that remains: an edit to one of these paths since the plan is overwritten.
            written_files = write_steps(objects, self._root, layer, plan.steps, work)
        self._keep_private(contents, work)
        if self._sandbox.lending is None:
            return Filled(written_files)
        from snapstore.lending import lender

        stale = lender.renew_repositories(self._layout, self.id, self._root, contents, self._sandbox.lending)
        return Filled(written_files, notices=tuple(stale))

    def scan(self, request: ScanRequest, ingest: Ingest, work: Work) -> Scan:
        return self._session.scan_into(ingest, self._completed(request), work)

    @contextmanager
    def prepared(self, paths: SandboxPaths, resolved: Resolution, launch: Launch) -> Iterator[SandboxPaths]:
        if resolved.is_guest:
            raise wrong_provider("on this machine", resolved)
        workspace = os.fsdecode(self._root)
        has_mounts = stands_in_for_project(resolved, paths.places)
        if self._sandbox.lending and self._sandbox.lending.needs_project_path and not has_mounts:
            message = "the run's dependencies were lent for bwrap; without it, they point into your project"
            ways = ("stop the run", use_option("then works in a follow-up", provider=resolved.provider_name))
            raise InputError("usage", message, *ways)
        with self._home() as own_home:
            if launch.task is not None:
                home.put_file(own_home, TASK_FILE, launch.task)
            paths = paths._replace(workspace=workspace, home=own_home)
            if self._sandbox.lending is not None:
                from snapstore.lending import lender

                paths = lender.completed(self._layout, self.id, paths, self._sandbox, has_mounts=has_mounts)
            _check_workdir(paths, launch.folder)
            yield paths

    def repositories(self) -> list[tuple[str, str]]:
        if self._sandbox.lending is None:
            return []
        from snapstore.lending import private_git

        state = locations.lent_path(self._layout, self.id)
        return [
            (os.fsdecode(folder), os.fsdecode(private_git.tips_path(state, number)))
            for number, folder in enumerate(self._sandbox.lending.repositories)
        ]

    def delete(self) -> None:
        if self._sandbox.lending is not None:
            from snapstore.lending import private_git

            for number, folder in enumerate(self._sandbox.lending.repositories):
                private_git.detach(self._root, folder, locations.lent_path(self._layout, self.id), number)
        locations.remove_lent(self._layout, self.id)

    def copy_to_home(self, paths: SandboxPaths, wanted: list[str]) -> None:
        home.copy_into(paths.home, wanted, paths.places.store)

    def change_time(self, path: bytes) -> int | None:
        try:
            return os.lstat(os.path.join(self._root, path)).st_ctime_ns
        except OSError:
            return None

    def next_change_time(self) -> int:
        os.utime(self._root)
        before, deadline = os.stat(self._root).st_ctime_ns, time.monotonic() + _LONGEST_TICK_SECONDS
        while time.monotonic() < deadline:
            os.utime(self._root)
            if os.stat(self._root).st_ctime_ns > before:
                break
            time.sleep(0.001)
        return before + 1

    def shares_our_clock(self) -> bool:
        return platforms.file_system(self._root).type in _LOCAL_FILE_SYSTEMS

    def is_gone(self) -> bool:
        return not os.path.isdir(self._root)

    def _completed(self, request: ScanRequest) -> ScanRequest:
        return request._replace(root=self._root)

    def _home(self) -> AbstractContextManager[str]:
        return home.temporary()

    def _below(self) -> LayerTree | None:
        """The layer, if its folder is the upper one of an overlay."""
        return None

    def _keep_private(self, contents: Contents, work: Work) -> None:
        with open_root(self._root) as root_fd:
            set_permissions(root_fd, self._private_paths(contents))

    def _private_paths(self, contents: Contents) -> Iterable[tuple[bytes, int]]:
        return contents.private.within(self._session.objects.read_tree, contents.root)

    def lend(self, filled: Filled, contents: Contents, work: Work) -> Filled:
        if contents.loan == Loan():
            locations.remove_lent(self._layout, self.id)
            return filled
        from snapstore.lending import lender

        record, how = lender.lend(
            self._layout, self.id, self._root, contents, work, may_overlay=self._may_overlay
        )
        return filled._replace(lending=record, lent=how)


def _check_workdir(paths: SandboxPaths, folder: str) -> None:
    start = os.path.normpath(os.path.join(paths.workspace, folder))
    start = os.path.realpath(overlays.on_host(paths.overlays, start))
    tops = (paths.workspace, *(item.lower for item in paths.overlays))
    if not os.path.isdir(start) or not any(is_within(start, top) for top in tops):
        raise missing_workdir(folder or paths.workspace)
