"""The usual workspace: a folder in the store, which later runs reuse."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Self

from snapstore import platforms
from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.stat_cache import drop_cache
from snapstore.folder.write.reset import Leftovers, reset_folder, usual_mode
from snapstore.history.runs import SandboxRecord
from snapstore.objects import disk, trees
from snapstore.objects.paths import printable
from snapstore.objects.trees import REGULAR_KINDS, TreeEntry
from snapstore.remedies import use
from snapstore.sandbox import home
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations
from snapstore.workspace.local_folder import FolderWorkspace
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.protocol import Contents, Filled, copy_request


class PooledWorkspace(FolderWorkspace):
    keeps_home = True
    _may_overlay = True

    def __init__(self, session: Session, location: str, sandbox: SandboxRecord | None = None) -> None:
        super().__init__(session, locations.workspace_path(session.objects.layout, location), sandbox)
        self._location = location
        self.id = locations.id_of(location)

    @classmethod
    def create(cls, session: Session, name: str) -> Self:
        return cls(session, locations.create(session.objects.layout, name))

    def record(self) -> SandboxRecord:
        return SandboxRecord(location=self._location, copy=self._copy, layer=self._layer)

    def fill(self, contents: Contents, work: Work) -> Filled:
        locations.fence_off_git(self._layout)
        return super().fill(contents, work)

    def reset(self, idle: IdleWorkspace, contents: Contents, work: Work) -> Filled:
        session, objects = self._session, self._session.objects
        locations.fence_off_git(self._layout)
        request = copy_request(
            objects.root(idle.base), session.load_notes(idle.rules) or Rules(), RuleOptions(), idle.extras
        )
        request = request._replace(
            rehash=idle.boot != platforms.boot_id(), reread_since_ns=idle.reread_since_ns
        )
        found = session.scan_without_storing(self._completed(request), work)
        loan = contents.loan
        rules: Rules | None = None if contents.notes_id == idle.rules else contents.notes
        # A run with --deps must see only the project's ignored files, and its own may name the project.
        if idle.had_dependencies or loan.has_dependencies:
            rules = Rules()
        lent_again = {path for path in set(idle.extras) & set(loan.paths) if self._is_unmoved(path)}
        unwanted = [path for path in (*idle.extras, *loan.paths) if path not in lent_again]
        written_files, kept = reset_folder(
            objects,
            self._root,
            self._below(),
            found,
            contents.root,
            Leftovers(rules, unwanted, lent_again),
            work,
        )
        if any(dependencies.may_be_build_output(contents.project_folder, path) for path in loan.paths):
            self._touch_all(contents.root)
        self._keep_private(contents, work)
        return self.lend(Filled(written_files, kept), contents, work)

    def _is_unmoved(self, path: bytes) -> bool:
        folder = os.path.dirname(os.path.join(self._root, path))
        return os.path.realpath(folder) == folder

    def _touch_all(self, root: TreeEntry) -> None:
        """Updates every file's mtime, so that build tools do not take lent build output for up to date."""
        for path, entry in trees.walk(self._session.objects.read_tree, root):
            if entry.kind in REGULAR_KINDS:
                # What an overlay's folder lacks is in a layer that is newer than that output.
                with suppress(FileNotFoundError):
                    os.utime(os.path.join(self._root, path))

    def park(self, home_copies: list[bytes]) -> bool:
        name = self._root[len(self._home_path()) + 1 :]
        repositories = self._sandbox.lending.repositories if self._sandbox.lending else []
        private = home_copies + [os.path.join(name, folder, b".git") for folder in repositories]
        return not private or home.remove_copies(self._home_path(), private)

    def delete(self) -> None:
        locations.remove(self._layout, self._location)
        with self._session.objects.database.writing() as transaction:
            drop_cache(transaction, self._root)

    def disk_usage(self) -> int:
        return locations.disk_usage(self._layout, self._location)

    def home_usage(self) -> dict[bytes, int]:
        inside = (os.path.join(self._home_path(), name) for name in os.listdir(self._home_path()))
        return {path: disk.usage(path) for path in inside if not (self._root + b"/").startswith(path + b"/")}

    def _completed(self, request: ScanRequest) -> ScanRequest:
        if os.path.realpath(self._root) != self._root or self.is_gone():
            message = f"the workspace {printable(self._root)} has been deleted or replaced"
            ways = (
                use("copy_out", "stages another folder", source=...),
                use("stop", "abandons this one", force=True),
            )
            raise InputError("missing_folder", message, *ways)
        return request._replace(root=self._root, usual_mode=usual_mode(self._root))

    @contextmanager
    def _home(self) -> Iterator[str]:
        own_home = os.fsdecode(self._home_path())
        # A later reset reads the default permissions from this folder, and the command may change them.
        mode = os.stat(own_home).st_mode
        try:
            yield own_home
        finally:
            home.restore_mode(own_home, mode)

    def _home_path(self) -> bytes:
        return locations.home_path(self._layout, self._location)

    def _private_paths(self, contents: Contents) -> Iterable[tuple[bytes, int]]:
        """Only paths with their own note. The store is private, so bits matter only if a file is moved."""
        return contents.private.named_in(self._session.objects.read_tree, contents.root)
