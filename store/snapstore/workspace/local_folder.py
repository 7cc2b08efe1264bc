"""Workspaces that are a folder on this machine. On its own, this is the folder that `--to` names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager

from snapstore.folder import extras
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.folder.write.checkout import check_out
from snapstore.history.runs import SandboxRecord
from snapstore.objects import disk
from snapstore.objects.ids import short_digest
from snapstore.objects.ingest import Ingest
from snapstore.sandbox import home
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import TASK_FILE, SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.protocol import Contents, Filled, Workspace, missing_workdir, wrong_provider

# Those whose ctimes come from this machine's clock, and change when a folder's entries do.
_LOCAL_FILE_SYSTEMS = frozenset(
    {"bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs", "overlay", "xfs", "zfs"}
)


class FolderWorkspace(Workspace):
    """It is the caller's, so it is never pooled or deleted, and each command gets a temporary home."""

    def __init__(self, session: Session, root: bytes) -> None:
        self._session = session
        self._root = root
        self.folder = root
        self.id = short_digest(root).hex()[:10]

    def record(self) -> SandboxRecord:
        return SandboxRecord(own_folder=self._root)

    def fill(self, contents: Contents, work: Work) -> Filled:
        private = self._private_paths(contents)
        writer = check_out(
            self._session.objects, contents.root, self._root, work, sync=False, private=private
        )
        self._copy_extras(contents)
        return Filled(writer.written_files)

    def scan(self, request: ScanRequest, ingest: Ingest, work: Work) -> Scan:
        return self._session.scan_into(ingest, self._completed(request), work)

    @contextmanager
    def prepared(self, paths: SandboxPaths, resolved: Resolution, launch: Launch) -> Iterator[SandboxPaths]:
        if resolved.is_guest:
            raise wrong_provider("on this machine", resolved)
        workspace = os.fsdecode(self._root)
        start = os.path.realpath(os.path.join(workspace, launch.folder))
        if not os.path.isdir(start) or os.path.commonpath([workspace, start]) != workspace:
            raise missing_workdir(launch.folder or workspace)
        with self._home() as own_home:
            if launch.task is not None:
                home.put_file(own_home, TASK_FILE, launch.task)
            yield paths._replace(workspace=workspace, home=own_home)

    def copy_to_home(self, paths: SandboxPaths, wanted: list[str]) -> None:
        home.copy_into(paths.home, wanted, paths.places.store)

    def change_time(self, path: bytes) -> int | None:
        try:
            return os.lstat(os.path.join(self._root, path)).st_ctime_ns
        except OSError:
            return None

    def shares_our_clock(self) -> bool:
        return disk.file_system_type(os.fsdecode(self._root)) in _LOCAL_FILE_SYSTEMS

    def is_gone(self) -> bool:
        return not os.path.isdir(self._root)

    def _completed(self, request: ScanRequest) -> ScanRequest:
        return request._replace(root=self._root)

    def _home(self) -> AbstractContextManager[str]:
        return home.temporary()

    def _private_paths(self, contents: Contents) -> Iterable[tuple[bytes, int]]:
        return contents.private.within(self._session.objects.read_tree, contents.root)

    def _copy_extras(self, contents: Contents) -> None:
        for path in contents.extras:
            extras.copy_extra(contents.project_folder, self._root, path)
