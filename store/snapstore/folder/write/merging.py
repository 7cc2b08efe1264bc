"""Moves the entries of one of the store's folders into another, by renaming. It follows no link.

Each entry is in one folder or the other at every moment, so a move that was cut short is simply repeated.
"""

import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress

from snapstore.folder import kernels
from snapstore.folder.write.removal import make_writable, remove_path


def move_entries(
    source: int,
    target: int | None,
    staying: Collection[bytes] = (),
    gives_way: Callable[[bytes, list[bytes]], bool] = lambda name, present: False,
) -> None:
    """Moves all but the paths in `staying`, or deletes it if there is no `target`.

    Two folders of one name are merged. Any other entry replaces the target's, unless it `gives_way` to the
    names that are present there. Then it is left behind.
    """
    make_writable(source)
    present = []
    if target is not None:
        make_writable(target)
        present = kernels.names_in(target)
    for name in set(kernels.names_in(source)).difference(staying):
        below = [path[len(name) + 1 :] for path in staying if path.startswith(name + b"/")]
        mode = _folder_mode(source, name)
        is_merged = target is not None and mode and _folder_mode(target, name)
        if below and not mode:
            continue
        if mode and mode & stat.S_IRWXU != stat.S_IRWXU:
            # Even a rename writes to a folder, to change its `..`.
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=source)
        if target is None and below:
            with kernels.folder_below(source, name) as inner:
                move_entries(inner, None, below)
        elif target is None:
            remove_path(source, name)
        elif is_merged or below:
            if not is_merged:
                remove_path(target, name)
                os.mkdir(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=target)
            with kernels.folder_below(source, name) as inner, kernels.folder_below(target, name) as into:
                move_entries(inner, into, below, gives_way)
            with suppress(OSError):
                os.rmdir(name, dir_fd=source)
            if not is_merged:
                with suppress(OSError):
                    os.rmdir(name, dir_fd=target)
        elif not gives_way(name, present):
            remove_path(target, name)
            os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)


def real_folders(root: int, wanted: Collection[bytes]) -> list[bytes]:
    """Those of the paths that are folders, and that no link leads to."""
    tops, found = set(kernels.names_in(root)), []
    for path in wanted:
        if path.partition(b"/")[0] in tops:
            with suppress(OSError), kernels.folder_below(root, path):
                found.append(path)
    return found


def _folder_mode(parent: int, name: bytes) -> int:
    """0 unless it is a folder."""
    with suppress(FileNotFoundError):
        if stat.S_ISDIR(mode := os.lstat(name, dir_fd=parent).st_mode):
            return mode
    return 0
