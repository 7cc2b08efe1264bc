"""The usual workspace: a folder in the store, which later runs reuse."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress

from snapstore import platforms
from snapstore.errors import InputError, SnapstoreError
from snapstore.folder import dependencies, monorepos
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.stat_cache import drop_cache
from snapstore.folder.write import merging
from snapstore.folder.write.removal import remove_path
from snapstore.folder.write.reset import usual_mode
from snapstore.history.runs import SandboxRecord
from snapstore.objects import disk, trees
from snapstore.objects.paths import printable
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.remedies import use
from snapstore.sandbox import home
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations
from snapstore.workspace.local_folder import FolderWorkspace
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.protocol import Contents, Filled, copy_request
from snapstore.workspace.run_home import RunHome


class PooledWorkspace(FolderWorkspace):
    _may_overlay = True

    def __init__(self, session: Session, location: str, sandbox: SandboxRecord) -> None:
        super().__init__(session, locations.workspace_path(session.objects.layout, location), sandbox)
        self._location = location
        self._home_path = locations.home_path(self._layout, location)
        self._below_home = self.folder[len(self._home_path) + 1 :]
        self.id = locations.id_of(location)

    def record(self) -> SandboxRecord:
        return SandboxRecord(location=self._location, copy=self._sandbox.copy, layer=self._layer)

    def fill(self, contents: Contents, work: Work) -> Filled:
        locations.fence_off_git(self._layout)
        filled = super().fill(contents, work)
        if contents.loan.same_since_ns:
            self._set_times(contents)
        return filled

    def reset(self, idle: IdleWorkspace, contents: Contents, work: Work) -> Filled:
        locations.fence_off_git(self._layout)
        earlier = self._session.load_notes(idle.rules) or Rules()
        request = copy_request(self._objects.root(idle.base), earlier, RuleOptions(), idle.extras)
        is_rebooted = idle.boot != platforms.boot_id()
        request = request._replace(rehash=is_rebooted, reread_since_ns=idle.reread_since_ns)
        found = self._session.scan_without_storing(self._completed(request), work)
        # 0.2 pooled whole homes, and a power cut may have undone what a release moved.
        self._take_back_lent_home(self._home_path)
        loan = contents.loan
        self._clear_home(home.PACKAGE_CACHES, loan.monorepo.package if loan.monorepo else b"")
        rules: Rules | None = None if contents.notes_id == idle.rules else contents.notes
        # A run with --deps must see only the project's ignored files, and its own may name the project.
        is_wary = idle.may_hold_secret(earlier, contents.notes, loan.paths)
        if idle.had_dependencies or loan.has_dependencies or is_wary:
            rules = Rules()
        lent_again = {path for path in set(idle.extras) & set(loan.paths) if self._is_unmoved(path)}
        unwanted = [path for path in (*idle.extras, *loan.paths) if path not in lent_again]
        with self._writing(work) as writer:
            written_files, kept = writer.reset(found, contents.root, rules, unwanted, lent_again)
            self._set_times(contents)
            writer.keep_private(self._private_paths(contents))
        return self.lend(Filled(written_files, kept), contents, work)

    def _is_unmoved(self, path: bytes) -> bool:
        folder = os.path.dirname(os.path.join(self.folder, path))
        return os.path.realpath(folder) == folder

    def _set_times(self, contents: Contents) -> None:
        """Build tools go by mtimes. A file gets the project's if it is the same, or else the present."""
        loan, project = contents.loan, contents.project_folder
        lent = *loan.paths, *loan.outside_paths[1:]
        if not any(dependencies.may_be_build_output(project, path) for path in lent):
            return
        for path, entry in trees.walk(self._objects.read_tree, contents.root):
            if entry.kind in REGULAR_KINDS:
                copy, since = os.path.join(self.folder, path), loan.same_since_ns
                mtime = _mtime_if_unchanged(os.path.join(project, path), since) if since else None
                # What an overlay's folder lacks is in a layer that is newer than that output.
                with suppress(FileNotFoundError):
                    if mtime is None:
                        os.utime(copy)
                    elif os.stat(copy).st_mtime_ns != mtime:
                        os.utime(copy, ns=(mtime, mtime))

    def take_home(self, own: RunHome) -> None:
        if own.has_files():
            with own.opened() as source, open_root(self._home_path) as target:
                merging.move_entries(
                    source, target, [monorepos.around(self._below_home, self._sandbox.package)]
                )

    def give_back_home(self, own: RunHome, *, is_wanted: bool) -> bool:
        self._take_back_lent_home(self._home_path)
        if not os.path.isdir(self._home_path) or os.listdir(self._home_path) == [self._below_home]:
            return False
        with own.opened() if is_wanted else nullcontext() as target:
            self._clear_home(own.shared_caches(), self._sandbox.package, target)
        return True

    def _clear_home(self, caches: Collection[bytes], package: bytes, target: int | None = None) -> None:
        """The workspace stays, and for a `package` the copy of its monorepo."""
        own = monorepos.around(self._below_home, package)
        with open_root(self._home_path) as folder:
            merging.move_entries(folder, target, [own, *merging.real_folders(folder, caches)])

    def park(self) -> bool:
        repositories = self._sandbox.lending.repositories if self._sandbox.lending else []
        try:
            with open_root(self._home_path) as home_fd:
                for folder in repositories:
                    remove_path(home_fd, os.path.join(self._below_home, folder, b".git"))
        except (OSError, SnapstoreError):
            return False
        return True

    def delete(self) -> None:
        locations.remove(self._layout, self._location)
        with self._objects.database.writing() as transaction:
            # A follow-up may have made its own workspace at this path already.
            if not os.path.lexists(self._home_path):
                drop_cache(transaction, self.folder)

    def disk_usage(self) -> int:
        return locations.disk_usage(self._layout, self._location)

    def home_usage(self) -> dict[bytes, int]:
        inside = (os.path.join(self._home_path, name) for name in os.listdir(self._home_path))
        return {path: disk.usage(path) for path in inside if not (self.folder + b"/").startswith(path + b"/")}

    def _completed(self, request: ScanRequest) -> ScanRequest:
        if os.path.realpath(self.folder) != self.folder or self.is_gone():
            message = f"the workspace {printable(self.folder)} has been deleted or replaced"
            ways = (
                use("copy_out", "stages another folder", source=...),
                use("stop", "abandons this one", force=True),
            )
            raise InputError("missing_folder", message, *ways)
        return request._replace(root=self.folder, usual_mode=usual_mode(self.folder))

    @contextmanager
    def _home(self, paths: SandboxPaths) -> Iterator[str]:
        own_home = os.fsdecode(self._home_path)
        # A later reset reads the default permissions from this folder, and the command may change them.
        mode = os.stat(own_home).st_mode & 0o7777
        try:
            yield own_home
        finally:
            with suppress(FileNotFoundError):
                os.chmod(own_home, mode)

    def _private_paths(self, contents: Contents) -> list[tuple[bytes, int]]:
        """Only paths with their own note. The store is private, so bits matter only if a file is moved."""
        return list(contents.private.named_in(self._objects.read_tree, contents.root))


def _mtime_if_unchanged(path: bytes, since_ns: int) -> int | None:
    with suppress(OSError):
        if stats.if_trusted(stats.pack(found := os.lstat(path)), since_ns) != stats.UNTRUSTED:
            return found.st_mtime_ns
    return None
