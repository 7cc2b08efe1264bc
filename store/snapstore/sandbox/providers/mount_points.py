"""Makes the mount points that lie in a workspace or a home, and takes them away before the copy-out."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snapstore.errors import InputError
from snapstore.sandbox.providers.mounts import Mount, innermost


@contextmanager
def prepared(mounts: dict[str, Mount]) -> Iterator[None]:
    """bubblewrap would make them itself, but leave them behind, and follow a link that is in the way."""
    made: list[str] = []
    try:
        for place, mount in mounts.items():
            outer_place = innermost(mounts, os.path.dirname(place))
            if outer_place is not None and mounts[outer_place].kind == "bind":
                is_folder = mount.kind == "empty" or os.path.isdir(mount.source)
                _make(mounts[outer_place].source, os.path.relpath(place, outer_place), is_folder, made)
        yield
    finally:
        for path in reversed(made):
            _remove_if_unused(path)


def _make(root: str, below: str, is_folder: bool, made: list[str]) -> None:
    path = root
    parts = below.split("/")
    for number, part in enumerate(parts, 1):
        path = os.path.join(path, part)
        wants_folder = is_folder or number < len(parts)
        if not os.path.lexists(path):
            if wants_folder:
                os.mkdir(path)
            else:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
            made.append(path)
        elif os.path.islink(path) or os.path.isdir(path) != wants_folder:
            message = f"cannot mount a path at {below}, since {path} is in the way"
            raise InputError("unenforceable", message, "remove that, or name the path as an absolute one")


def _remove_if_unused(path: str) -> None:
    # The command may have put a link where a folder above it was.
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if os.path.realpath(path) != path:
            return
        found = os.lstat(path)
        if stat.S_ISREG(found.st_mode) and found.st_size == 0:
            os.unlink(path)
        elif stat.S_ISDIR(found.st_mode):
            try:
                os.rmdir(path)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
