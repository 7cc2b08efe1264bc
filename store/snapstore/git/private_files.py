"""Reads the refs and objects of a private repository that a command has had, as plain files.

Git must never be started there, since the configuration can name programs. No link is followed.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, NamedTuple

from snapstore.folder import kernels
from snapstore.folder.ignore.rule_files import read_rule_file
from snapstore.history.git_work import STASH
from snapstore.objects import paths

MOST_OBJECT_BYTES = 8 << 30

_ID = rb"(?:[0-9a-f]{40}|[0-9a-f]{64})"
_OBJECT_FILE = rb"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.(pack|idx))"
_BAD_IN_NAME = rb"[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(/|\Z)|[./]\Z"
_UNFINISHED = (b"MERGE_HEAD", b"CHERRY_PICK_HEAD", b"REVERT_HEAD", b"rebase-merge/onto", b"rebase-apply/next")
_MOST_SYMBOLIC_STEPS = 5


class BadRepository(Exception):
    """Its argument says what is wrong."""


class RefFiles(NamedTuple):
    branch: bytes
    head: bytes
    refs: dict[bytes, bytes]
    """By name: an id, or `ref: NAME`."""
    stashes: dict[bytes, bytes]
    unfinished: dict[bytes, bytes]
    """The files that mark a merge or the like as under way."""


def is_ref_name(name: bytes) -> bool:
    return name.startswith(b"refs/") and not re.search(_BAD_IN_NAME, name)


def find_git_dir(workspace_fd: int, folder: bytes) -> bytes | None:
    """Relative to the workspace. `git mv` and others move a submodule's into that of its parent."""
    with suppress(FileNotFoundError, NotADirectoryError), kernels.folder_below(workspace_fd, folder) as fd:
        if stat.S_ISDIR(os.lstat(b".git", dir_fd=fd).st_mode):
            return paths.join(folder, b".git")
        target = _read(fd, b".git").removeprefix(b"gitdir: ").strip()
        path = os.path.normpath(os.path.join(folder, target))
        if b"\0" in path or path.startswith((b"/", b"..")) or b".git/modules/" not in path:
            raise BadRepository("it has been replaced by something that leads elsewhere")
        return path
    return None


def is_linked_worktree(workspace_fd: int, folder: bytes) -> bool:
    return bool(
        re.fullmatch(rb"gitdir: .*/worktrees/[^/]+", _read(workspace_fd, paths.join(folder, b".git")))
    )


def read_refs(git_fd: int) -> RefFiles:
    if _read(git_fd, b"reftable/tables.list"):
        raise BadRepository("its refs have been converted to a reftable")
    # Git packs a ref before it removes the file, so in this order none is missed.
    loose = {
        path: _read(git_fd, path).strip()
        for path in _files_below(git_fd, b"refs")
        if not path.endswith(b".lock") and b"/." not in path
    }
    packed = (line for line in _read(git_fd, b"packed-refs").splitlines() if line[:1] not in b"#^")
    refs = {name: id for id, _, name in (line.partition(b" ") for line in packed)} | loose
    head = _read(git_fd, b"HEAD").strip()
    for name, value in (*refs.items(), (b"HEAD", head)):
        if not (name == b"HEAD" or is_ref_name(name)):
            raise BadRepository(f"'{paths.printable(name[:100])}' is not a valid name for a ref")
        if not (re.fullmatch(_ID, value) or (value.startswith(b"ref: ") and is_ref_name(value[5:]))):
            raise BadRepository(f"{paths.printable(name[:100])} names no commit")
    branch = b""
    for _ in range(_MOST_SYMBOLIC_STEPS):
        if head.startswith(b"ref: "):
            head = refs.get(branch := head[5:], b"")
    if b" " in head:
        raise BadRepository("HEAD leads in a circle")
    logged = re.findall(rb"(?m)^\w+ (%s) " % _ID, _read(git_fd, b"logs/refs/stash"))
    newest_first = dict.fromkeys([refs[b"refs/stash"], *reversed(logged)]) if b"refs/stash" in refs else {}
    stashes = {STASH % number: id for number, id in enumerate(newest_first)}
    unfinished = {name: content for name in _UNFINISHED if (content := _read(git_fd, name))}
    return RefFiles(branch, head, refs, stashes, unfinished)


def detached_worktrees(git_fd: int) -> dict[bytes, bytes]:
    """A ref for the HEAD of each worktree that the command has added, and that is on no branch."""
    heads = {}
    with suppress(FileNotFoundError, NotADirectoryError), kernels.folder_below(git_fd, b"worktrees") as fd:
        for name in map(os.fsencode, os.listdir(fd)):
            heads[b"refs/detached/" + name] = _read(fd, name + b"/HEAD").strip()
    return {name: id for name, id in heads.items() if is_ref_name(name) and re.fullmatch(_ID, id)}


def has_committed(git_fd: int) -> bool:
    return b"\tcommit" in _read(git_fd, b"logs/HEAD")


def copy_objects(git_fd: int, target: bytes) -> None:
    """Into the Git folder `target`. All that could lead Git elsewhere, such as alternates, stays behind."""
    total = 0
    for path in _files_below(git_fd, b"objects"):
        if re.fullmatch(_OBJECT_FILE, path):
            with opened(git_fd, path) as file:
                total += os.fstat(file.fileno()).st_size
                if total > MOST_OBJECT_BYTES:
                    raise BadRepository(f"its objects pass the limit of {MOST_OBJECT_BYTES >> 30} GiB")
                os.makedirs(os.path.join(target, paths.split(path)[0]), exist_ok=True)
                with open(os.path.join(target, path), "xb") as copy:
                    shutil.copyfileobj(file, copy)


@contextmanager
def opened(git_fd: int, path: bytes) -> Iterator[IO[bytes]]:
    folder, name = paths.split(path)
    with kernels.folder_below(git_fd, folder) as fd:
        if not stat.S_ISREG(os.lstat(name, dir_fd=fd).st_mode):
            raise BadRepository(f"{paths.printable(path)} is not a regular file")
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=fd), "rb") as file:
            yield file


def _read(git_fd: int, path: bytes) -> bytes:
    """Empty unless there is a regular file."""
    folder, name = paths.split(path)
    with suppress(FileNotFoundError, NotADirectoryError), kernels.folder_below(git_fd, folder) as fd:
        return read_rule_file(fd, name, path) or b""
    return b""


def _files_below(git_fd: int, top: bytes) -> Iterator[bytes]:
    pending = [top]
    for folder in pending:
        with kernels.folder_below(git_fd, folder) as fd, os.scandir(fd) as entries:
            found = [(os.fsencode(each.name), each.is_dir(follow_symlinks=False)) for each in entries]
        pending += (paths.join(folder, name) for name, is_folder in found if is_folder)
        yield from (paths.join(folder, name) for name, is_folder in found if not is_folder)
