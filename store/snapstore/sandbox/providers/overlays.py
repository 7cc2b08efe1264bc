"""Overlays for lent folders. They are mounted before bubblewrap starts, so any version of it will do."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_path
from snapstore.sandbox.providers.interface import Overlay

_MOUNTER = os.path.join(os.path.dirname(__file__), "overlay_mounter.py")


class Mounter(NamedTuple):
    """The words to put before a program so that it sees the overlays, and the descriptors to pass on."""

    words: list[str]
    descriptors: list[int]


@contextmanager
def mounting(overlays: Sequence[Overlay]) -> Iterator[Mounter]:
    if not overlays:
        yield Mounter([], [])
        return
    with tempfile.TemporaryFile() as listed:
        for overlay in overlays:
            # A volatile overlay refuses a work folder that has been used.
            _remove(overlay.work)
            os.makedirs(overlay.work)
            listed.writelines(os.fsencode(folder) + b"\0" for folder in overlay)
        listed.seek(0)
        yield Mounter([sys.executable, "-I", "-S", _MOUNTER, str(listed.fileno())], [listed.fileno()])


def can_mount(overlays: Sequence[Overlay]) -> bool:
    """The kernel, the file systems and the rules for user namespaces may each refuse."""
    with mounting(overlays) as (mounter, descriptors):
        trial = subprocess.run(mounter, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=descriptors)
    return trial.returncode == 0


def _remove(folder: str) -> None:
    if os.path.lexists(folder):
        parent, name = os.path.split(os.fsencode(folder))
        with open_root(parent) as parent_fd:
            remove_path(parent_fd, name)
