"""Carries the files of a guest's home to a folder on this machine, with their modes and times."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import partial

from snapstore.folder import kernels
from snapstore.folder.roots import closing_fd, open_root
from snapstore.objects import disk, paths
from snapstore.objects.trees import Kind
from snapstore.sandbox import home
from snapstore.sandbox.guest.connection import Guest
from snapstore.transfer.tar.member import Member

_PIECE = 1 << 20


def fetch(guest: Guest, wanted: Sequence[bytes], folder: bytes) -> None:
    with open_root(folder) as root:
        guest.fetch(wanted, partial(_unpack, root), guest.record.home)


def _unpack(root: int, members: Iterator[Member]) -> None:
    """The archive is the command's to forge, so nothing is written through a link."""
    for member in members:
        if member.kind is None:
            continue
        home.clear_way(root, member.path)
        above, name = paths.split(member.path)
        with kernels.folder_below(root, above) as parent:
            if member.kind is Kind.DIRECTORY:
                os.mkdir(name, member.mode & 0o777 | stat.S_IRWXU, dir_fd=parent)
            elif member.same_as is not None:
                other_folder, other = paths.split(member.same_as)
                with kernels.folder_below(root, other_folder) as source:
                    os.link(other, name, src_dir_fd=source, dst_dir_fd=parent, follow_symlinks=False)
            else:
                _write(parent, name, member)


def _write(parent: int, name: bytes, member: Member) -> None:
    if member.kind is Kind.SYMLINK:
        os.symlink(member.read(member.size), name, dir_fd=parent)
    else:
        mode = member.mode & 0o777 | stat.S_IRUSR
        with closing_fd(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent)) as file:
            while piece := member.read(_PIECE):
                disk.write_all(file, piece)
    os.utime(name, ns=(member.mtime_ns, member.mtime_ns), dir_fd=parent, follow_symlinks=False)
