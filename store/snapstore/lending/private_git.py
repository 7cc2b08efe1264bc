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
from snapstore.lending.git_source import Repository, git
from snapstore.lending.mirror import FileCopier
from snapstore.objects import paths
from snapstore.sandbox import home

_ALTERNATES = b".git/objects/info/alternates"
_MERGE_STATE = (b"MERGE_HEAD", b"MERGE_MSG", b"MERGE_MODE", b"CHERRY_PICK_HEAD", b"REVERT_HEAD")
_DEEPEST_ALTERNATES = 5


def create(source: Repository, project: bytes, workspace: bytes, state: bytes, number: int) -> None:
    folder = os.path.join(workspace, source.folder)
    common_dir = repositories.common_dir_of(source.git_dir)
    link = objects_link(state, number)
    for earlier in filter(os.path.lexists, (link, tips_path(state, number))):
        os.unlink(earlier)
    os.symlink(os.path.join(common_dir, b"objects"), link)
    _write(tips_path(state, number), _tips(source))
    files = {
        b"HEAD": source.head + b"\n",
        b"config": _config(source),
        b"packed-refs": b"".join(
            b"%s %s\n" % (id, name) for name, id in source.refs.items() if b" " not in id
        ),
        b"objects/info/alternates": link + b"\n",
        b"info/exclude": _excludes(source, project),
        b"info/sparse-checkout": _sparse_patterns(source),
        b"info/attributes": read_outside_file(os.path.join(common_dir, b"info/attributes")),
        b"shallow": read_outside_file(os.path.join(common_dir, b"shallow")),
        **{name: read_outside_file(os.path.join(source.git_dir, name)) for name in _MERGE_STATE},
        **{name: target + b"\n" for name, target in source.refs.items() if b" " in target},
    }
    git_dir = os.path.join(folder, b".git")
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
        top = os.path.normpath(os.path.join(folder, _way_to_top(source)))
        marking = ("--git-dir", git_dir, "update-index", "--skip-worktree", "-z", "--stdin")
        git(
            top,
            "-c",
            "core.hooksPath=/dev/null",
            "-c",
            "core.fsmonitor=",
            *marking,
            input=b"\0".join(source.absent),
        )


def objects_link(state: bytes, number: int) -> bytes:
    return os.path.join(state, b"objects-%d" % number)


def tips_path(state: bytes, number: int) -> bytes:
    """The file of commits that the repository started with, as `^ID` lines for `git log --stdin`."""
    return os.path.join(state, b"tips-%d" % number)


def is_current(source: Repository, folder: bytes, state: bytes, number: int) -> bool:
    """Whether the project still has the branch and the commits that the private repository started with."""
    head = read_outside_file(os.path.join(folder, b".git/HEAD"))
    return head == source.head + b"\n" and read_outside_file(tips_path(state, number)) == _tips(source)


def has_same_head(source: Repository, state: bytes, number: int) -> bool:
    return (read_outside_file(tips_path(state, number)) or b"").split()[:1] == _tips(source).split()[:1]


def has_own_work(source: Repository, folder: bytes) -> bool:
    """Whether a command has made an object, a ref or a setting there."""
    git_dir = os.path.join(folder, b".git")
    with suppress(OSError):
        return (
            has_own_history(folder)
            or os.path.exists(os.path.join(git_dir, b"refs/tags"))
            or os.listdir(os.path.join(git_dir, b"objects")) != [b"info"]
            or read_outside_file(os.path.join(git_dir, b"config")) != _config(source)
        )
    return True


def has_own_history(folder: bytes) -> bool:
    """Whether a command has moved a ref there. Git creates its reflog when that first happens."""
    return os.path.isdir(os.path.join(folder, b".git/logs"))


def borrowed_folders(state: bytes, number: int) -> list[bytes]:
    """The link, and the folders from which the project's repository borrows in its turn."""
    folders = [objects_link(state, number)]
    for folder in folders:
        listed = read_outside_file(os.path.join(folder, b"info/alternates")) or b""
        further = (line for line in listed.splitlines() if line.startswith(b"/"))
        folders += [os.path.normpath(line) for line in further if len(folders) <= _DEEPEST_ALTERNATES]
    return folders


def detach(workspace: bytes, folder: bytes, state: bytes, number: int) -> None:
    """For a workspace that outlives its run: borrows from the project directly, since the link will go."""
    link, path = objects_link(state, number), paths.join(folder, _ALTERNATES)
    with suppress(OSError, SnapstoreError):
        if read_outside_file(os.path.join(workspace, path)) == link + b"\n":
            home.put_file(os.fsdecode(workspace), os.fsdecode(path), os.readlink(link) + b"\n")


def _tips(source: Repository) -> bytes:
    """The content of the file at `tips_path`. HEAD's commit comes first."""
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


def _sparse_patterns(source: Repository) -> bytes | None:
    if source.subfolder:
        return literal_pattern(source.subfolder) + b"/\n"
    return read_outside_file(os.path.join(source.git_dir, b"info/sparse-checkout"))


def _write(path: bytes, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)
