"""Measures ignored paths, with a bounded effort."""

import os
import stat
from contextlib import suppress
from itertools import islice

_MOST_FOLDERS_MEASURED = 30
_MOST_FILES_MEASURED = 1000
_MOST_ENTRIES_PER_FOLDER = 500


def largest(root: bytes, paths: list[tuple[bytes, bool]], count: int) -> list[tuple[bytes, int, bool]]:
    """The `count` largest of `paths`, each with its size and whether that is exact.

    Each item is a path and whether it is a folder. The effort is capped, so that a huge ignored folder costs
    no more than a small one.
    """
    shallowest_first = sorted(paths, key=lambda item: item[0].count(b"/"))
    folders = [path for path, is_folder in shallowest_first if is_folder][:_MOST_FOLDERS_MEASURED]
    files = [path for path, is_folder in shallowest_first if not is_folder][:_MOST_FILES_MEASURED]
    measured = [(path, *_size(os.path.join(root, path))) for path in folders + files]
    return sorted(measured, key=lambda item: (item[2], -item[1]))[:count]


def is_small(path: bytes, most_entries: int, most_bytes: int) -> bool:
    size, is_exact = _size(path, most_entries)
    return is_exact and size <= most_bytes


def _size(path: bytes, budget: int = _MOST_ENTRIES_PER_FOLDER) -> tuple[int, bool]:
    size, pending = 0, [path]
    while pending:
        with suppress(OSError):
            current = pending.pop()
            found = os.lstat(current)
            if not stat.S_ISDIR(found.st_mode):
                size += found.st_size
                continue
            with os.scandir(current) as entries:
                listed = [entry.path for entry in islice(entries, max(budget, 0))]
            budget -= len(listed)
            pending += listed
    return size, budget > 0
