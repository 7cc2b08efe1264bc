"""Lets a command remove a lent folder, although that is an overlay's mount point.

The kernel refuses only in the namespace that has the mount. So a filter passes each `rmdir` to snap, which
is outside it. One overlay over the whole workspace would need no mount point there, but its lower layer
would have to be the project, and would show every file that the user adds while the command runs.
"""

import errno
import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress

from snapstore.folder import temporary_names
from snapstore.folder.roots import closing_fd
from snapstore.sandbox.providers import seccomp
from snapstore.sandbox.providers.interface import Overlay
from snapstore.sandbox.supervisor import kernel

_CURRENT_FOLDER, _LONGEST_PATH = -100, 4096


class OverlayRemoval(ExitStack):
    def __init__(self, overlays: Iterable[Overlay]) -> None:
        super().__init__()
        self._calls = seccomp.call_names()
        self._names: set[bytes] = set()
        # By descriptor, since the command may move a folder above one.
        self._removed_to: dict[int, str] = {}
        for overlay in overlays:
            upper = os.open(overlay.upper, os.O_PATH | os.O_NOFOLLOW)
            self._removed_to[self.enter_context(closing_fd(upper))] = overlay.removed_to
            self._names.add(os.path.basename(os.fsencode(overlay.upper)))

    def answer(self, call: kernel.Call) -> int | None:
        """Leaves every other folder, and every other error, to the kernel."""
        has_folder, is_full = self._calls[call.number] == "unlinkat", False
        with suppress(OSError):
            above, name = os.path.split(call.text(int(has_folder), _LONGEST_PATH).rstrip(b"/"))
            if name in self._names:
                start = call.integer(0) if has_folder else _CURRENT_FOLDER
                with _as_caller_sees(call, start, above) as parent:
                    is_mount = os.lstat(name, dir_fd=parent).st_dev != os.fstat(parent).st_dev
                    is_full = is_mount and _has_entries(parent, name)
                    if is_mount and not is_full and self._take_away(parent, name):
                        return 0
        if is_full:
            # Node's `rm` and rimraf try this first, and empty the folder only after this very error.
            raise OSError(errno.ENOTEMPTY, "the folder is not empty")
        return None

    def _take_away(self, parent: int, name: bytes) -> bool:
        """The upper folder keeps its whiteouts, so that a process which is still in it finds it empty."""
        # Through the caller's own mount, which may be read-only, or an overlay that must learn of it.
        spare = temporary_names.probe_prefix() + b"-removed"
        os.rename(name, spare, src_dir_fd=parent, dst_dir_fd=parent)
        for upper, removed_to in self._removed_to.items():
            with suppress(OSError), closing_fd(os.open("..", os.O_PATH, dir_fd=upper)) as above:
                if os.path.samestat(os.lstat(spare, dir_fd=above), os.fstat(upper)):
                    os.rename(spare, removed_to, src_dir_fd=above)
                    return True
        os.rename(spare, name, src_dir_fd=parent, dst_dir_fd=parent)
        return False


def _as_caller_sees(call: kernel.Call, start: int, path: bytes) -> closing_fd:
    """Opens the folder `path`, which counts from the caller's descriptor `start`."""
    process = b"/proc/%d/" % call.pid
    if not os.path.isabs(path):
        link = b"cwd" if start == _CURRENT_FOLDER else b"fd/%d" % start
        path = os.path.join(os.readlink(process + link), path)
    with closing_fd(os.open(process + b"root", os.O_PATH)) as root:
        call.check_waiting()
        return closing_fd(kernel.open_in_root(root, path))


def _has_entries(parent: int, name: bytes) -> bool:
    with closing_fd(os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)) as folder:
        return bool(os.listdir(folder))
