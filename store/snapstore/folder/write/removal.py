"""Deletes paths in folders that hold nothing of the user's: workspaces, and checkouts that failed."""

import os
import stat
from contextlib import suppress

from snapstore.folder import kernels
from snapstore.folder.roots import open_root
from snapstore.objects import paths


def remove_path(root_fd: int, path: bytes) -> None:
    """Removes `path`, with all below it, if it exists. Follows no link."""
    folder_path, name = paths.split(path)
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        kernels.folder_below(root_fd, folder_path) as folder,
    ):
        make_writable(folder)
        if stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
            _remove_folder(folder, name)
        else:
            os.unlink(name, dir_fd=folder)


def remove_absolute(path: str | bytes) -> None:
    """As `remove_path`, for an absolute path whose parent exists."""
    parent, name = os.path.split(os.fsencode(path))
    with open_root(parent) as parent_fd:
        remove_path(parent_fd, name)


def make_writable(folder: int) -> None:
    mode = os.fstat(folder).st_mode
    if mode & stat.S_IRWXU != stat.S_IRWXU:
        os.fchmod(folder, mode | stat.S_IRWXU)


def _remove_folder(parent: int, name: bytes) -> None:
    """Unlike shutil.rmtree, it copes with any depth and with the read-only folders that tools leave."""
    stack = [(_open_for_removal(parent, name), name)]
    try:
        pending = [_unlink_files(stack[-1][0])]
        while stack:
            if pending[-1]:
                child = pending[-1].pop()
                stack.append((_open_for_removal(stack[-1][0], child), child))
                pending.append(_unlink_files(stack[-1][0]))
            else:
                pending.pop()
                fd, emptied = stack.pop()
                os.close(fd)
                os.rmdir(emptied, dir_fd=stack[-1][0] if stack else parent)
    finally:
        for fd, _ in stack:
            os.close(fd)


def _open_for_removal(parent: int, name: bytes) -> int:
    if os.lstat(name, dir_fd=parent).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(name, stat.S_IRWXU, dir_fd=parent)
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)


def _unlink_files(folder: int) -> list[bytes]:
    """Returns the subfolders."""
    with os.scandir(folder) as entries:
        found = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in entries]
    for name, is_folder in found:
        if not is_folder:
            os.unlink(name, dir_fd=folder)
    return [os.fsencode(name) for name, is_folder in found if is_folder]
