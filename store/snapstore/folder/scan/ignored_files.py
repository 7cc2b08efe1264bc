"""Looks inside the paths that a scan skipped as ignored, wherever they are."""

import os
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from snapstore.folder import kernels
from snapstore.folder.kernels import stats
from snapstore.folder.roots import open_root
from snapstore.folder.scan.file_reader import stream_file
from snapstore.objects import paths


class IgnoredFile(NamedTuple):
    path: bytes
    size: int | None


class IgnoredFiles(Protocol):
    def below(
        self, changed_since: Mapping[bytes, int], may_enter: Callable[[bytes], bool]
    ) -> Iterator[IgnoredFile]:
        """The regular files at or below each key of `changed_since`, in folders that `may_enter` by name.

        Its values are times. Files that are known to be untouched since then are left out.
        """

    def read(self, wanted: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        """The path and the content of each of those files that can be read."""


class IgnoredInFolder:
    def __init__(self, root: bytes) -> None:
        self._root = root

    def below(
        self, changed_since: Mapping[bytes, int], may_enter: Callable[[bytes], bool]
    ) -> Iterator[IgnoredFile]:
        pending = list(changed_since.items())
        with open_root(self._root) as root_fd:
            for path, since_ns in pending:
                parent, name = paths.split(path)
                with suppress(OSError):
                    with kernels.folder_below(root_fd, parent) as folder:
                        found = os.lstat(name, dir_fd=folder)
                    is_touched = stats.may_be_after(found.st_ctime_ns, since_ns)
                    if stat.S_ISREG(found.st_mode) and is_touched:
                        yield IgnoredFile(path, found.st_size)
                    elif stat.S_ISDIR(found.st_mode) and may_enter(name):
                        # A folder that was moved here has a new ctime, but its files keep their old ones.
                        was_moved = is_touched and path not in changed_since
                        with kernels.folder_below(root_fd, path) as folder:
                            names = map(os.fsencode, os.listdir(folder))
                        pending += [(paths.join(path, each), 0 if was_moved else since_ns) for each in names]

    def read(self, wanted: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        with open_root(self._root) as root_fd:
            for path in wanted:
                with suppress(OSError):
                    yield path, b"".join(stream_file(root_fd, path))
