"""What a run's home gets in place of the user's: settings without credentials, and caches made of links.

None of it is the run's own, so it is taken out again when the sandbox is released.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from snapstore.folder import kernels
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import remove_absolute, remove_path
from snapstore.objects import paths
from snapstore.sandbox import home

if TYPE_CHECKING:
    from snapstore.sandbox.toolchains.inventory import Folder

# Any write gives a file another time, so this one shows that the run has left it alone.
_UNTOUCHED_NS = 10**9
# Tools write to these in place, which they could not do through a link.
_REWRITTEN = (
    r".*\.(lock|lck|bin|properties|lastUpdated|json|pth)|index-v5/.*|.*-SNAPSHOT/.*"
    r"|(.*/)?(_remote\.repositories|maven-metadata.*|list|FETCH_HEAD|\.git.*|CACHEDIR\.TAG)"
)


class PrivateHome:
    def __init__(self, folder: str, state: str) -> None:
        """`state` is a folder that lasts as long as the sandbox, and that no command can write."""
        self._folder = folder
        self._state = state
        self._list = os.path.join(state, "entries")

    def put_files(self, files: Mapping[str, str]) -> None:
        """A file that the run has written, or got from `--home-copy`, stays."""
        for name in {*files, *self._listed()}:
            path = os.path.join(self._folder, name)
            if name not in files:
                if self._is_untouched(path):
                    self._remove(name)
            elif self._is_untouched(path) or not os.path.lexists(path):
                self._note(name)
                home.put_file(self._folder, name, files[name].encode(), _UNTOUCHED_NS)

    def link_cache(self, cache: "Folder") -> None:
        """Makes the cache's folders, with a link to each package, so that the tool can add more."""
        place, target = cache.usual_place, os.path.join(self._folder, cache.usual_place)
        # What an earlier command installed with `pip install --user` is the run's own, and no cache.
        is_own = (
            os.fsencode(place) not in home.PACKAGE_CACHES and not cache.made_for and any(_entries(target))
        )
        if is_own or f"{place}/" in self._listed():
            return
        # Under another name, so that what a killed snap leaves does not pass for the run's own.
        unfinished = f"{target}.unfinished"
        with open_root(os.fsencode(self._folder)) as home_fd:
            for name in (place, f"{place}.unfinished"):
                home.clear_way(home_fd, os.fsencode(name))
        try:
            if cache.made_for:
                os.symlink(cache.path, unfinished)
            else:
                _link_entries(cache.path, unfinished, re.compile(cache.kind.package))
            os.rename(unfinished, target)
            self._note(f"{place}/")
        except BaseException:
            self._remove(f"{place}.unfinished")
            raise

    def take_back(self) -> None:
        for name in self._listed():
            if name.endswith("/") or self._is_untouched(os.path.join(self._folder, name)):
                self._remove(name.removesuffix("/"))
        if os.path.lexists(self._state):
            remove_absolute(self._state)

    def _is_untouched(self, path: str) -> bool:
        with suppress(OSError):
            return os.lstat(path).st_mtime_ns == _UNTOUCHED_NS
        return False

    def _listed(self) -> list[str]:
        with suppress(FileNotFoundError), open(self._list, "rb") as file:
            return list(map(os.fsdecode, file.read().split(b"\0")[:-1]))
        return []

    def _note(self, name: str) -> None:
        if name not in self._listed():
            os.makedirs(self._state, exist_ok=True)
            with open(self._list, "ab") as file:
                file.write(os.fsencode(name) + b"\0")

    def _remove(self, name: str) -> None:
        """With the folders that held nothing else. The run may have put a link on the way."""
        with suppress(OSError), open_root(os.fsencode(self._folder)) as home_fd:
            remove_path(home_fd, os.fsencode(name))
            for parent, last in map(paths.split, paths.parents(os.fsencode(name))):
                with kernels.folder_below(home_fd, parent) as parent_fd:
                    os.rmdir(last, dir_fd=parent_fd)


def _link_entries(source: str, target: str, package: re.Pattern[str]) -> None:
    pending = [""]
    for folder in pending:
        os.mkdir(os.path.join(target, folder))
        for entry in _entries(os.path.join(source, folder)):
            below = folder + entry.name
            if entry.is_dir(follow_symlinks=False) and not package.fullmatch(below):
                pending.append(below + "/")
            elif entry.is_file(follow_symlinks=False) and re.fullmatch(_REWRITTEN, below):
                with suppress(FileNotFoundError, PermissionError):
                    shutil.copyfile(entry.path, os.path.join(target, below))
            else:
                os.symlink(entry.path, os.path.join(target, below))


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    """The user's tools may be at work in it."""
    with suppress(FileNotFoundError, NotADirectoryError, PermissionError), os.scandir(folder) as entries:
        yield from entries
