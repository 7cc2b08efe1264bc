"""Makes the mount points that lie in a workspace or a home, and takes them away before the copy-out."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from snapstore.errors import InputError
from snapstore.folder import overlay
from snapstore.sandbox.providers.interface import Overlay
from snapstore.sandbox.providers.mounts import Mount, innermost
from snapstore.sandbox.providers.overlays import on_host


@contextmanager
def prepared(mounts: dict[str, Mount], overlays: Sequence[Overlay]) -> Iterator[None]:
    """bubblewrap would make them itself, but leave them behind, and follow a link that is in the way."""
    made: list[str] = []
    shown_at = partial(on_host, overlays, most_links=0)
    try:
        for place, mount in mounts.items():
            outer_place = innermost(mounts, os.path.dirname(place))
            if outer_place is not None and mounts[outer_place].kind == "bind":
                is_folder = mount.kind == "empty" or os.path.isdir(shown_at(mount.source))
                below = os.path.relpath(place, outer_place)
                _make(mounts[outer_place].source, below, is_folder, shown_at, made)
        yield
    finally:
        for path in reversed(made):
            _remove_if_unused(path)


def _make(root: str, below: str, is_folder: bool, shown_at: Callable[[str], str], made: list[str]) -> None:
    path = root
    parts = below.split("/")
    for number, part in enumerate(parts, 1):
        path = os.path.join(path, part)
        wants_folder = is_folder or number < len(parts)
        shown = shown_at(path)
        if not (os.path.lexists(shown) or os.path.lexists(path)):
            # In an overlay, the folders above it may so far be only in the layer.
            for depth in range(1, number):
                with suppress(FileExistsError):
                    os.mkdir(above := os.path.join(root, *parts[:depth]))
                    overlay.mark(above, opaque=False)
            if wants_folder:
                os.mkdir(path)
            else:
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666))
            made.append(path)
        elif os.path.islink(shown) or not os.path.exists(shown) or os.path.isdir(shown) != wants_folder:
            message = f"cannot mount a path at {below}, since {path} is in the way"
            raise InputError("unenforceable", message, "remove it, or grant the path by its absolute name")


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
