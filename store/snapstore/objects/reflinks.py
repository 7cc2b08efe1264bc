"""Reflinks: files that share their blocks until one of them is written. Only Linux's are used."""

import fcntl
import os
import struct
import sys
from contextlib import suppress

from snapstore.objects import disk

_FICLONE = 0x40049409
_FIEMAP = 0xC020660B
_FIRST_EXTENT = struct.Struct("=QQIIII40xI12x")
"""The range to map, flags, the extents found and wanted; then the flags of the one extent."""
_EXTENT_IS_SHARED = 0x2000


def clone(source: int, target: int) -> None:
    """Gives the open file `target` the content of `source`."""
    fcntl.ioctl(target, _FICLONE, source)


def problem(source: str, folder: bytes) -> str | None:
    """Why the file `source` cannot be reflinked into `folder`, or None if it can."""
    if sys.platform != "linux":
        return "snapstore makes reflinks only on Linux"
    try:
        with open(source, "rb") as original, open(os.open(folder, os.O_TMPFILE | os.O_WRONLY), "wb") as copy:
            clone(original.fileno(), copy.fileno())
    except OSError as error:
        return error.strerror
    return None


def is_shared(path: bytes) -> bool:
    """Whether a regular file begins with blocks that another file has too."""
    with suppress(OSError), disk.opened(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK) as fd:
        answer = fcntl.ioctl(fd, _FIEMAP, _FIRST_EXTENT.pack(0, 2**63 - 1, 0, 0, 1, 0, 0))
        return bool(_FIRST_EXTENT.unpack(answer)[-1] & _EXTENT_IS_SHARED)
    return False
