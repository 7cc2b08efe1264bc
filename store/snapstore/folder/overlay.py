"""What the upper folder of an overlay means, given the layer below it.

A name that the upper folder lacks shows the layer's entry. A deleted name is a whiteout, which is a character
device. A folder that is marked opaque hides the layer's folder of that name; any other is merged with it.
"""

import errno
import os
import stat
import sys
from collections.abc import Callable
from typing import NamedTuple

from snapstore.objects.trees import ReadTree, TreeEntry

_OPAQUE = "user.overlay.opaque"
_ORIGIN = "user.overlay.origin"


class LayerTree(NamedTuple):
    """A layer as its stored tree describes it, so that nothing needs to be read from the layer's folder."""

    root: TreeEntry
    read_tree: ReadTree
    read_blob: Callable[[bytes], bytes]


def is_whiteout(mode: int) -> bool:
    # A sandbox has no right to make a real device.
    return stat.S_ISCHR(mode)


def make_whiteout(folder: int, name: bytes) -> None:
    os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)


def is_opaque(folder: int | str) -> bool:
    return _attribute(folder, _OPAQUE) == b"y"


def is_marked(folder: int) -> bool:
    """Every folder that lies over one of the layer's is marked, as opaque or as merged."""
    return _attribute(folder, _ORIGIN) is not None or is_opaque(folder)


def _attribute(folder: int | str, name: str) -> bytes | None:
    assert sys.platform == "linux"
    try:
        return os.getxattr(folder, name)
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
        return None


def mark(folder: int | str, *, opaque: bool) -> None:
    """The kernel would mark a merged folder itself, but later, and `tar` would then see a ctime change."""
    assert sys.platform == "linux"
    os.setxattr(folder, _OPAQUE if opaque else _ORIGIN, b"y" if opaque else b"")
