"""Makes the mount points that lie in a workspace or a home, and takes them away before the copy-out."""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeAlias

from snapstore.errors import InputError
from snapstore.folder import overlay
from snapstore.sandbox.providers.interface import Overlay
from snapstore.sandbox.providers.mounts import Mount, innermost
from snapstore.sandbox.providers.overlays import on_host

Made: TypeAlias = dict[str, bool]
"""Whether each path is a link."""


@contextmanager
def prepared(mounts: dict[str, Mount], overlays: Sequence[Overlay]) -> Iterator[None]:
    """bubblewrap would make them itself, but leave them behind, and follow a link that is in the way."""
    made: Made = {}
    shown_at = partial(on_host, overlays, most_links=0)
    try:
        for place, mount in mounts.items():
            outer_place = innermost(mounts, os.path.dirname(place))
            if outer_place is not None and mounts[outer_place].kind == "bind":
                is_folder = mount.kind == "empty" or os.path.isdir(shown_at(mount.source))
                root, below = mounts[outer_place].source, os.path.relpath(place, outer_place)
                if mount.kind == "link":
                    _make_link(root, below, mount.source, shown_at, made)
                else:
                    _make(root, below, is_folder, shown_at, made)
        yield
    finally:
        for path, is_link in reversed(made.items()):
            _remove_if_unused(path, is_link)


def _make_link(root: str, below: str, text: str, shown_at: Callable[[str], str], made: Made) -> None:
    if folder := os.path.dirname(below):
        _make(root, folder, True, shown_at, made)
    if os.path.islink(path := os.path.join(root, below)):
        # A snap that was killed has left it, and the user's link may lead to another version by now.
        os.unlink(path)
    with suppress(FileExistsError):
        os.symlink(text, path)
        made[path] = True


def _make(root: str, below: str, is_folder: bool, shown_at: Callable[[str], str], made: Made) -> None:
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
            made[path] = False
        elif os.path.islink(shown) or not os.path.exists(shown) or os.path.isdir(shown) != wants_folder:
            message = f"cannot mount a path at {below}, since {path} is in the way"
            raise InputError("unenforceable", message, "remove it, or grant the path by its absolute name")


def _remove_if_unused(path: str, is_link: bool) -> None:
    # The command may have put a link where a folder above it was.
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
        if os.path.realpath(folder := os.path.dirname(path)) != folder:
            return
        found = os.lstat(path)
        if (stat.S_ISREG(found.st_mode) and found.st_size == 0) or (is_link and stat.S_ISLNK(found.st_mode)):
            os.unlink(path)
        elif stat.S_ISDIR(found.st_mode):
            try:
                os.rmdir(path)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
