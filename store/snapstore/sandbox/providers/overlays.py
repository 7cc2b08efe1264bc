"""Overlays for workspaces and lent folders. They are mounted before bubblewrap, so any version will do."""

import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from snapstore.folder.overlay import is_opaque, is_whiteout
from snapstore.folder.write.removal import remove_absolute
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers import other_owners
from snapstore.sandbox.providers.interface import Overlay

_MOUNTER = os.path.join(os.path.dirname(__file__), "overlay_mounter.py")
_MOST_LINKS = 40


@contextmanager
def mounting(overlays: Sequence[Overlay]) -> Iterator[tuple[list[str], list[int]]]:
    """Yields the words to put before a program so that it sees them, and the descriptors to pass on."""
    if not overlays:
        yield [], []
        return
    with tempfile.TemporaryFile() as listed:
        for overlay in overlays:
            # A volatile overlay refuses a work folder that has been used.
            _remove(overlay.work)
            os.makedirs(overlay.work)
            if not overlay.is_all_ours:
                other_owners.copy_up(overlay)
            folders = overlay.lower, overlay.upper, overlay.work
            listed.writelines(os.fsencode(folder) + b"\0" for folder in folders)
        listed.seek(0)
        try:
            yield [sys.executable, "-I", "-S", _MOUNTER, str(listed.fileno())], [listed.fileno()]
        finally:
            # The kernel leaves a folder there without any permissions, at which `rm -r` would stop.
            for overlay in overlays:
                with suppress(OSError):
                    _remove(overlay.work)


def problem(overlays: Sequence[Overlay]) -> str | None:
    """Why they cannot be mounted. The kernel, a file system or the rules for namespaces may refuse."""
    with mounting(overlays) as (mounter, descriptors):
        trial = subprocess.run(mounter, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=descriptors)
    return os.fsdecode(trial.stderr).strip().rpartition("\n")[2] if trial.returncode else None


def on_host(overlays: Sequence[Overlay], path: str, most_links: int = _MOST_LINKS) -> str:
    """The file that will show at the normalised `path` once the overlays are mounted, outermost first.

    It follows links that stay below an overlay. Any other link is part of the answer.
    """
    covering = [each for each in overlays if is_within(path, each.upper)]
    if not covering or path == covering[-1].upper:
        return path
    lower: str | None
    lower, upper = covering[-1].lower, covering[-1].upper
    shown, names = upper, os.path.relpath(path, upper).split("/")
    while names:
        name = names.pop(0)
        upper, lower = os.path.join(upper, name), lower and os.path.join(lower, name)
        shown, mode = upper, _mode_of(upper)
        if not mode:
            shown = lower or upper
        elif is_whiteout(mode):
            # Nothing exists below a device.
            return os.path.join(upper, name)
        elif not (lower and stat.S_ISDIR(mode) and stat.S_ISDIR(_mode_of(lower)) and _is_merged(upper)):
            lower = None
        if most_links and os.path.islink(shown):
            target = os.path.normpath(os.path.join(os.path.dirname(upper), os.readlink(shown), *names))
            if is_within(target, covering[0].upper):
                return on_host(overlays, target, most_links - 1)
    return shown


def _mode_of(path: str) -> int:
    with suppress(OSError):
        return os.lstat(path).st_mode
    return 0


def _is_merged(upper: str) -> bool:
    with suppress(OSError):
        return not is_opaque(upper)
    return False


def _remove(folder: str) -> None:
    if os.path.lexists(folder):
        remove_absolute(folder)
