"""Makes a run's private Git repository, which borrows the project's objects.

It finds them through a link in the run's folder under the store's `lent`. The project's own path would not
do, since a sandbox may have the workspace there. Once a command has run, Git must never be started on this
repository outside the sandbox: its configuration can name programs.
"""

import os
import re
from contextlib import suppress

from snapstore.errors import SnapstoreError
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_path
from snapstore.git.command import git
from snapstore.lending.git_source import Repository
from snapstore.lending.mirror import FileCopier
from snapstore.objects import paths
from snapstore.sandbox import home

_ALTERNATES = b".git/objects/info/alternates"
_SPARSE = b"info/sparse-checkout"
_MERGE_STATE = (b"MERGE_HEAD", b"MERGE_MSG", b"MERGE_MODE", b"CHERRY_PICK_HEAD", b"REVERT_HEAD")
_DEEPEST_ALTERNATES = 5


class PrivateRepository:
    def __init__(self, workspace: bytes, folder: bytes, state: bytes, number: int) -> None:
        self._workspace = workspace
        self.folder = folder
        self.path = os.path.normpath(os.path.join(workspace, folder))
        self._git_dir = os.path.join(self.path, b".git")
        self._link = state + b"/objects-%d" % number
        self.tips = state + b"/tips-%d" % number
        """The file of commits that the repository started with, as `^ID` lines for `git log --stdin`."""

    def create(self, source: Repository, project: bytes) -> None:
        git_dir, common_dir = self._git_dir, repositories.common_dir_of(source.git_dir)
        for earlier in filter(os.path.lexists, (self._link, self.tips)):
            os.unlink(earlier)
        os.symlink(os.path.join(common_dir, b"objects"), self._link)
        _write(self.tips, _tips(source))
        packed_refs = (b"%s %s\n" % (id, name) for name, id in source.refs.items() if b" " not in id)
        files = {
            b"HEAD": source.head + b"\n",
            b"config": _config(source),
            b"packed-refs": b"".join(packed_refs),
            b"objects/info/alternates": self._link + b"\n",
            b"info/exclude": _excludes(source, project),
            **{name: read_outside_file(common_dir, name) for name in (b"info/attributes", b"shallow")},
            **{name: read_outside_file(source.git_dir, name) for name in (_SPARSE, *_MERGE_STATE)},
            **{name: target + b"\n" for name, target in source.refs.items() if b" " in target},
        }
        if source.subfolder:
            files[_SPARSE] = literal_pattern(source.subfolder) + b"/\n"
        os.makedirs(os.path.join(git_dir, b"refs/heads"))
        for name, content in files.items():
            if content:
                _write(os.path.join(git_dir, name), content)
        copier = FileCopier()
        for name in os.listdir(source.git_dir):
            if name == b"index" or name.startswith(b"sharedindex."):
                copier.copy(os.path.join(source.git_dir, name), os.path.join(git_dir, name))
        if source.absent:
            # Otherwise Git would report them as deleted, and `commit -a` would delete them.
            top = os.path.normpath(os.path.join(self.path, _way_to_top(source)))
            no_programs = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=")
            marking = ("--git-dir", git_dir, "update-index", "--skip-worktree", "-z", "--stdin")
            git(top, *no_programs, *marking, input=b"\0".join(source.absent))

    def renew(self, source: Repository, project: bytes) -> bool:
        """Makes it anew if the project has moved on. False if it has work of its own, on an older HEAD."""
        tips, wanted = read_outside_file(self.tips), _tips(source)
        if read_outside_file(self._git_dir, b"HEAD") == source.head + b"\n" and tips == wanted:
            return True
        if self._has_own_work(source):
            return tips.split()[:1] == wanted.split()[:1]
        with open_root(self._workspace) as workspace_fd:
            remove_path(workspace_fd, paths.join(self.folder, b".git"))
        self.create(source, project)
        return True

    def borrowed_folders(self) -> list[bytes]:
        """The link, and the folders from which the project's repository borrows in its turn."""
        folders = [self._link]
        for folder in folders:
            listed = read_outside_file(folder, b"info/alternates")
            further = (line for line in listed.splitlines() if line.startswith(b"/"))
            folders += [os.path.normpath(line) for line in further if len(folders) <= _DEEPEST_ALTERNATES]
        return folders

    def detach(self) -> None:
        """For a workspace that outlives its run: borrows from the project directly, as the link will go."""
        path = paths.join(self.folder, _ALTERNATES)
        with suppress(OSError, SnapstoreError):
            if read_outside_file(self._workspace, path) == self._link + b"\n":
                home.put_file(
                    os.fsdecode(self._workspace), os.fsdecode(path), os.readlink(self._link) + b"\n"
                )

    def _has_own_work(self, source: Repository) -> bool:
        """Whether a command has made an object, a ref or a setting there."""
        with suppress(OSError):
            return (
                has_own_history(self.path)
                or os.path.exists(os.path.join(self._git_dir, b"refs/tags"))
                or os.listdir(os.path.join(self._git_dir, b"objects")) != [b"info"]
                or read_outside_file(self._git_dir, b"config") != _config(source)
            )
        return True


def has_own_history(folder: bytes) -> bool:
    """Whether a command has moved a ref there. Git creates its reflog when that first happens."""
    return os.path.isdir(os.path.join(folder, b".git/logs"))


def _tips(source: Repository) -> bytes:
    """The content of the file `tips`. HEAD's commit comes first."""
    head = source.refs.get(source.head.removeprefix(b"ref: "), source.head)
    return b"".join(b"^%s\n" % id for id in dict.fromkeys([head, *source.refs.values()]) if b" " not in id)


def _way_to_top(source: Repository) -> bytes:
    return b"../" * len(source.subfolder.split(b"/")) if source.subfolder else b""


def _config(source: Repository) -> bytes:
    settings = {
        b"core.repositoryformatversion": b"1" if source.is_sha256 else b"0",
        b"core.bare": b"false",
        b"core.logallrefupdates": b"true",
        # Packing would copy nothing but take long, and a background process would be cut off.
        b"gc.auto": b"0",
        b"maintenance.auto": b"false",
        b"submodule.active": b".",
        **source.settings,
    }
    if source.is_sha256:
        settings[b"extensions.objectformat"] = b"sha256"
    if source.subfolder:
        settings[b"core.worktree"] = _way_to_top(source) + b".."
        settings |= {b"core.sparsecheckout": b"true", b"core.sparsecheckoutcone": b"false"}
    quoted = {
        key: re.sub(rb'["\\]', rb"\\\g<0>", value).replace(b"\n", b"\\n") for key, value in settings.items()
    }
    return b"".join(b'[%s]\n\t%s = "%s"\n' % (*key.split(b"."), value) for key, value in quoted.items())


def _excludes(source: Repository, project: bytes) -> bytes:
    """The user's own rules. Around a subfolder lies the sandbox's home, which Git must not take in."""
    top = os.path.join(project, source.folder).rstrip(b"/").removesuffix(source.subfolder)
    lines = [file.text for file in repositories.repository_rules(top).repository or ()]
    for folder in reversed([source.subfolder, *paths.parents(source.subfolder)]) if source.subfolder else ():
        lines += [
            literal_pattern(paths.split(folder)[0]).rstrip(b"/") + b"/*",
            b"!" + literal_pattern(folder),
        ]
    return b"\n".join(lines) + b"\n"


def _write(path: bytes, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)
