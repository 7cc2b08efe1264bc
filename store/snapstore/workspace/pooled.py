"""The usual workspace: a folder in the store, which later runs reuse."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Self

from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.roots import open_root
from snapstore.folder.scan.scanner import ScanRequest
from snapstore.folder.scan.stat_cache import drop_cache
from snapstore.folder.write.checkout import set_permissions
from snapstore.folder.write.reset import reset_folder, usual_mode
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import SandboxRecord
from snapstore.objects import disk
from snapstore.sandbox import home
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations
from snapstore.workspace.local_folder import FolderWorkspace
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.power_cut import boot_id
from snapstore.workspace.protocol import Contents, Filled, copy_request


class PooledWorkspace(FolderWorkspace):
    keeps_home = True

    def __init__(self, session: Session, location: str) -> None:
        self._layout = session.objects.layout
        super().__init__(session, locations.workspace_path(self._layout, location))
        self._location = location
        self.id = locations.id_of(location)

    @classmethod
    def create(cls, session: Session, project: ProjectRef) -> Self:
        return cls(session, locations.create(session.objects.layout, project))

    def record(self) -> SandboxRecord:
        return SandboxRecord(location=self._location)

    def fill(self, contents: Contents, work: Work) -> Filled:
        locations.fence_off_git(self._layout)
        return super().fill(contents, work)

    def reset(self, idle: IdleWorkspace, contents: Contents, work: Work) -> Filled:
        session, objects = self._session, self._session.objects
        locations.fence_off_git(self._layout)
        request = copy_request(
            objects.root(idle.base), session.load_notes(idle.rules) or Rules(), RuleOptions()
        )
        request = request._replace(rehash=idle.boot != boot_id(), reread_since_ns=idle.reread_since_ns)
        found = session.look(self._completed(request), work)
        rules = None if contents.notes_id == idle.rules else contents.notes
        unwanted = idle.extras + contents.extras
        written_files, kept = reset_folder(objects, self._root, found, contents.root, rules, unwanted, work)
        with open_root(self._root) as root_fd:
            set_permissions(root_fd, self._private_paths(contents))
        self._copy_extras(contents)
        return Filled(written_files, kept)

    def park(self, home_copies: list[bytes]) -> bool:
        return not home_copies or home.remove_copies(self._home_path(), home_copies)

    def delete(self) -> None:
        locations.remove(self._layout, self._location)
        with self._session.objects.database.writing() as transaction:
            drop_cache(transaction, self._root)

    def disk_usage(self) -> int:
        return disk.usage(self._home_path())

    def _completed(self, request: ScanRequest) -> ScanRequest:
        if os.path.realpath(self._root) != self._root or self.is_gone():
            message = f"the workspace {os.fsdecode(self._root)} has been deleted or replaced"
            hint = "`snap out --from DIR` takes another folder, and `snap stop --force` gives up on this one"
            raise InputError("missing_folder", message, hint)
        return request._replace(root=self._root, usual_mode=usual_mode(self._root))

    @contextmanager
    def _home(self) -> Iterator[str]:
        own_home = os.fsdecode(self._home_path())
        # Reuse tells the usual permissions from this folder's, which the command may change.
        mode = os.stat(own_home).st_mode
        try:
            yield own_home
        finally:
            home.restore_mode(own_home, mode)

    def _home_path(self) -> bytes:
        return locations.home_path(self._layout, self._location)

    def _private_paths(self, contents: Contents) -> Iterable[tuple[bytes, int]]:
        """The store is closed to other users anyway. These bits only follow a file that the run moves."""
        return contents.private.named_in(self._session.objects.read_tree, contents.root)
