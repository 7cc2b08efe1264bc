"""Finds the files that were moved into a checkpoint from where none had recorded them, such as `.env`."""

import os
from contextlib import suppress

from snapstore import platforms
from snapstore.compare.tree_diff import Difference
from snapstore.objects.trees import REGULAR_KINDS

# A file system that keeps only whole seconds may round down by two.
_COARSEST_NS = 2 * 10**9


def among(changed: list[Difference], folder: bytes, since_ns: int) -> dict[bytes, bytes]:
    """The id of each by its path. `since_ns` is when the folder was last seen without these changes."""
    recorded = {old.id for _, old, _ in changed if old}
    return {
        path: new.id
        for path, _, new in changed
        if new and new.kind in REGULAR_KINDS and new.size and new.id not in recorded
        if _is_older(os.path.join(folder, path), since_ns)
    }


def _is_older(path: bytes, moment_ns: int) -> bool:
    with suppress(OSError):
        written = os.lstat(path).st_mtime_ns
        if written + (0 if written % 10**9 else _COARSEST_NS) < moment_ns:
            # A file that was unpacked, or copied with its times, has an old mtime too.
            return platforms.birth_time_ns(path) < moment_ns
    return False
