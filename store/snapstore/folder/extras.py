"""Ignored paths, which no tree holds: how large they are, and private copies of them."""

import os
import stat
from contextlib import suppress

from snapstore.objects import paths

_MOST_FOLDERS_MEASURED = 30
_MOST_FILES_MEASURED = 1000
_MOST_ENTRIES_PER_FOLDER = 500


def largest(root: bytes, paths: list[tuple[bytes, bool]], count: int) -> list[tuple[bytes, int, bool]]:
    """Of paths that are folders or not, the largest, each with its size and whether that is exact.

    The effort is capped, so that a huge ignored folder costs no more than a small one.
    """
    shallowest_first = sorted(paths, key=lambda item: item[0].count(b"/"))
    folders = [path for path, is_folder in shallowest_first if is_folder][:_MOST_FOLDERS_MEASURED]
    files = [path for path, is_folder in shallowest_first if not is_folder][:_MOST_FILES_MEASURED]
    measured = [(path, *_size(os.path.join(root, path))) for path in folders + files]
    return sorted(measured, key=lambda item: (item[2], -item[1]))[:count]


def _size(path: bytes) -> tuple[int, bool]:
    size, budget, pending = 0, _MOST_ENTRIES_PER_FOLDER, [path]
    while pending:
        with suppress(OSError):
            current = pending.pop()
            found = os.lstat(current)
            if not stat.S_ISDIR(found.st_mode):
                size += found.st_size
                continue
            with os.scandir(current) as entries:
                listed = [entry.path for entry, _ in zip(entries, range(max(budget, 0)), strict=False)]
            budget -= len(listed)
            pending += listed
    return size, budget > 0


def copy_extra(root: bytes, workspace: bytes, path: bytes) -> None:
    """Copies `path` as it is, times included, since build tools go by them. Links stay links."""
    import shutil

    source, target = os.path.join(root, path), os.path.join(workspace, path)
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.isdir(source) and not os.path.islink(source):
        shutil.copytree(os.fsdecode(source), os.fsdecode(target), symlinks=True, ignore=_never_copied)
    else:
        shutil.copy2(source, target, follow_symlinks=False)


def _never_copied(folder: str, listing: list[str]) -> list[str]:
    def is_special(name: str) -> bool:
        mode = os.lstat(os.path.join(folder, name)).st_mode
        return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISLNK(mode))

    return [name for name in listing if paths.is_git_name(os.fsencode(name)) or is_special(name)]
