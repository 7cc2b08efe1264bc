"""What belongs to another user or group in an overlay's lower folder.

The kernel copies up only what belongs to ids that the mounter's user namespace has. That is the user's own
id and first group, and for root every group. A write to anything else would fail, or to anything below it.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress

from snapstore.folder import overlay
from snapstore.sandbox.providers.interface import Overlay

# A whole walk would make lending as slow as the folder is large.
_MOST_ENTRIES_SEARCHED = 1000
_MOST_BYTES_COPIED = 64 << 20


def search(top: str) -> Iterator[os.DirEntry[str]]:
    """Those that the user can write outside, level by level. The top level is searched whatever its size."""
    pending, budget = [top], _MOST_ENTRIES_SEARCHED
    user, group = os.geteuid(), os.getegid()
    for folder in pending:
        entries = _entries(folder)
        for entry in entries:
            with suppress(OSError):
                found = entry.stat(follow_symlinks=False)
                is_ours = found.st_uid == user and (user == 0 or found.st_gid == group)
                is_link = stat.S_ISLNK(found.st_mode)
                if not (is_ours or is_link) and (found.st_uid == user or os.access(entry.path, os.W_OK)):
                    yield entry
                elif stat.S_ISDIR(found.st_mode):
                    pending.append(entry.path)
        if (budget := budget - len(entries)) <= 0:
            return


def copy_up(item: Overlay) -> None:
    """Gives the upper folder its own version of each, where it has none. The overlay must not be mounted.

    Beyond a limit it copies only folders, in which a command can then add, replace and delete files.
    """
    pending, budget = list(search(item.lower)), _MOST_BYTES_COPIED
    for entry in pending:
        below = os.path.relpath(entry.path, item.lower)
        with suppress(OSError):
            if entry.is_dir(follow_symlinks=False):
                pending += _entries(entry.path) if make_folders(item, below) else ()
            elif entry.is_file(follow_symlinks=False) and (size := entry.stat().st_size) <= budget:
                budget -= size
                target = os.path.join(item.upper, below)
                if make_folders(item, os.path.dirname(below)) and not os.path.lexists(target):
                    # It arrives whole, or else a full disk would leave a part in the file's place.
                    os.rename(shutil.copy2(entry.path, os.path.join(item.work, "copy")), target)


def make_folders(item: Overlay, path: str) -> bool:
    """Makes that folder in the upper one. False if the overlay does not show the lower one's there."""
    lower, upper = item.lower, item.upper
    for name in filter(None, path.split("/")):
        lower, upper = os.path.join(lower, name), os.path.join(upper, name)
        if not os.path.isdir(lower):
            return False
        if not os.path.lexists(upper):
            os.mkdir(upper)
            os.chmod(upper, stat.S_IMODE(os.stat(lower).st_mode) | stat.S_IRWXU)
        elif not stat.S_ISDIR(os.lstat(upper).st_mode) or overlay.is_opaque(upper):
            return False
    return True


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []
