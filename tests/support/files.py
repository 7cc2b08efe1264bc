"""Folders as dictionaries, read and written without the product."""

import os
import random
import stat
import tarfile
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from snapstore import Store


class Link(NamedTuple):
    target: str


class Executable(NamedTuple):
    content: bytes


EMPTY_FOLDER = "empty folder"
SPECIAL = "special file"


def noise(seed, size=100_000):
    return random.Random(seed).randbytes(size)


def write(root, files):
    """Values are text, bytes, a Link, an Executable or EMPTY_FOLDER."""
    root = Path(root)
    root.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if value is EMPTY_FOLDER:
            path.mkdir(exist_ok=True)
        elif isinstance(value, Link):
            path.symlink_to(value.target)
        elif isinstance(value, Executable):
            path.write_bytes(value.content)
            path.chmod(0o755)
        else:
            path.write_bytes(value.encode() if isinstance(value, str) else value)
    return root


def read(root, prefix=""):
    files = {}
    for entry in os.scandir(root):
        name, mode = prefix + entry.name, entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            files.update(read(entry.path, name + "/") or {name: EMPTY_FOLDER})
        elif stat.S_ISLNK(mode):
            files[name] = Link(os.readlink(entry.path))
        elif stat.S_ISREG(mode):
            content = Path(entry.path).read_bytes()
            files[name] = Executable(content) if mode & 0o100 else content
        else:
            files[name] = SPECIAL
    return files


def stats(root):
    """What shows that a path has not been touched."""
    found = {path: path.lstat() for path in Path(root).rglob("*")}
    return {path: (item.st_ino, item.st_mtime_ns, item.st_ctime_ns) for path, item in found.items()}


def disk_usage(root):
    return sum(path.lstat().st_blocks * 512 for path in Path(root).rglob("*"))


def let_clock_move():
    """Waits until what was written so far is old enough for the stat cache to trust."""
    time.sleep(0.04)


def paths(project, ref="@"):
    return [entry.path for entry in project.ls(ref, recursive=True)]


def changes(diff):
    return [(change.status, change.path) for change in diff]


@contextmanager
def scratch():
    """A folder and a store for one example of a property test."""
    with tempfile.TemporaryDirectory() as folder, Store.open(Path(folder, "store")) as store:
        yield Path(folder), store


def unpack_fixture(archive):
    """Into the current folder, with the permission bits that it was packed with."""
    with tarfile.open(archive) as opened:
        for member in opened:
            member.uid, member.gid, member.uname, member.gname = os.getuid(), os.getgid(), "", ""
        opened.extraction_filter = lambda member, _: member
        opened.extractall()
