"""A run's private Git repository, which borrows the project's objects.

It finds them through a link in the run's folder under the store's `lent`. The project's own path would not
do, since a sandbox may have the workspace there. Once a command has run, Git must never be started on this
repository outside the sandbox: its configuration can name programs.
"""

import os
from contextlib import suppress

from msgspec import msgpack

from snapstore import pause
from snapstore.errors import SnapstoreError
from snapstore.folder import kernels
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_path
from snapstore.git import capture, large_files, private_files, scratch
from snapstore.git.capture import Given
from snapstore.git.source import Repository
from snapstore.history.git_work import GitWork
from snapstore.lending import git_folder
from snapstore.lending.git_folder import GitFolder
from snapstore.objects import disk, paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.object_store import ObjectStore
from snapstore.sandbox import home
from snapstore.workspace.protocol import Contents

_ALTERNATES = b".git/objects/info/alternates"
_DEEPEST_ALTERNATES = 5


class PrivateRepository:
    def __init__(self, workspace: bytes, folder: bytes, state: bytes, number: int) -> None:
        self._workspace = workspace
        self.folder = folder
        self._given = state + b"/given-%d" % number
        # Git LFS looks for borrowed objects in `lfs` beside the link, so that has a folder to itself.
        self._link = state + b"/git-%d/objects" % number
        self._link_of_0_2, self._tips_of_0_2 = (
            state + name % number for name in (b"/objects-%d", b"/tips-%d")
        )
        if os.path.lexists(self._link_of_0_2):
            self._link = self._link_of_0_2
        self._large_files_link = os.path.dirname(self._link) + b"/lfs/objects"

    def create(self, source: Repository, objects: ObjectStore, contents: Contents) -> None:
        os.makedirs(os.path.dirname(self._large_files_link))
        os.symlink(os.path.join(source.common_dir, b"objects"), self._link)
        if large_files.FILTER in source.filters:
            os.symlink(source.large_files, self._large_files_link)
        git_dir = os.path.join(self._workspace, self.folder, b".git")
        GitFolder(git_dir, source, objects, contents).fill(self._link)
        self._note_given(source)

    def renew(self, source: Repository, objects: ObjectStore, contents: Contents) -> None:
        """Brings in the user's refs and the merge of a follow-up. Its settings and hooks stay."""
        with open_root(self._workspace) as workspace_fd:
            if (git_dir := private_files.find_git_dir(workspace_fd, self.folder)) is None:
                return
            with kernels.folder_below(workspace_fd, git_dir) as git_fd:
                found = private_files.read_refs(git_fd)

            def put(name: bytes, content: bytes) -> None:
                path = paths.join(git_dir, name)
                home.put_file(os.fsdecode(self._workspace), os.fsdecode(path + b".lock"), content)
                with kernels.folder_below(workspace_fd, paths.split(path)[0]) as fd:
                    os.rename((last := paths.split(path)[1]) + b".lock", last, src_dir_fd=fd, dst_dir_fd=fd)

            work, given = source.work, self._read_given()
            if found.head != work.head:
                with scratch.temporary_folder() as fresh:
                    made = GitFolder(fresh, source._replace(has_own_index=False), objects, contents)
                    made.fill(self._link)
                    for name in made.files_of_head():
                        with open(os.path.join(fresh, name), "rb") as file:
                            put(name, file.read())
            pause.point("continue.git_index")
            refs = git_folder.refs_of(source, beside=given.changed(found.refs))
            put(b"packed-refs", git_folder.packed_refs(refs))
            for name in (name for name, value in found.refs.items() if refs.get(name) != value):
                remove_path(workspace_fd, paths.join(git_dir, name))
            if not work.branch:
                put(b"HEAD", work.head + b"\n")
        self._note_given(source, given.unfinished)

    def work(self, earlier: GitWork | None, ingest: Ingest) -> GitWork | None:
        """Stores what the run has done there. If the run has deleted the repository, `earlier` stays."""
        with open_root(self._workspace) as workspace_fd:
            if (git_dir := private_files.find_git_dir(workspace_fd, self.folder)) is None:
                return earlier
            with kernels.folder_below(workspace_fd, git_dir) as git_fd:
                borrowed_from = os.path.dirname(os.readlink(self._link))
                earlier = earlier or GitWork(self.folder)
                return capture.capture(git_fd, borrowed_from, self._read_given(), earlier, ingest)

    def borrowed_folders(self) -> list[tuple[bytes, bytes]]:
        """Where Git will look for borrowed objects in a sandbox, and the real folder for each place."""
        folders = [(self._link, os.path.realpath(self._link))]
        for place, real in folders:
            for line in read_outside_file(real, b"info/alternates").splitlines():
                if line and not line.startswith(b"#") and len(folders) <= _DEEPEST_ALTERNATES:
                    further = os.path.normpath(os.path.join(place, line))
                    folders.append((further, os.path.realpath(os.path.join(real, line))))
        return [*folders, (self._large_files_link, os.path.realpath(self._large_files_link))]

    def detach(self) -> None:
        """For a workspace that outlives its run: borrows from the project directly, as the link will go."""
        path = paths.join(self.folder, _ALTERNATES)
        with suppress(OSError, SnapstoreError):
            if read_outside_file(self._workspace, path) == self._link + b"\n":
                home.put_file(
                    os.fsdecode(self._workspace), os.fsdecode(path), os.readlink(self._link) + b"\n"
                )

    def _note_given(self, source: Repository, unfinished: dict[bytes, bytes] | None = None) -> None:
        work = source.work
        if unfinished is None:
            unfinished = source.unfinished_merge() if source.has_own_index else {}
        refs = {name: id for name, id in git_folder.refs_of(source).items() if name not in work.refs}
        given = Given(work.start, capture.known_ids(source), refs, unfinished, work.is_submodule)
        disk.replace_file(os.fsdecode(self._given), msgpack.encode(given))

    def _read_given(self) -> Given:
        if os.path.exists(self._tips_of_0_2) and not os.path.exists(self._given):
            known = read_outside_file(self._tips_of_0_2).replace(b"^", b"").split()
            return Given(known[0] if known else b"", known)
        with open(self._given, "rb") as file:
            return msgpack.decode(file.read(), type=Given)
