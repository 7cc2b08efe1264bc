"""Copies ignored paths into a workspace, by reflink where that works, and keeps such copies up to date."""

import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from msgspec import Struct, field

from snapstore.folder import dependencies, kernels
from snapstore.folder.kernels import stats
from snapstore.folder.roots import closing_fd
from snapstore.folder.write.removal import remove_path
from snapstore.lending.redirect import Redirect
from snapstore.objects import paths, reflinks
from snapstore.work import Work

Stamps: TypeAlias = dict[bytes, bytes]
"""For each copied file or link, the packed stat of the original and then that of the copy."""

_LARGEST_REDIRECTED = 16 << 20
_HEAD_BYTES = 4096


class FileCopier:
    """Tries a reflink until one has failed."""

    def __init__(self) -> None:
        self._may_clone = sys.platform == "linux"
        self.has_cloned = False

    def copy(self, source: bytes, target: bytes) -> None:
        if self._may_clone:
            with open(source, "rb", buffering=0) as old, open(target, "xb", buffering=0) as new:
                try:
                    reflinks.clone(old.fileno(), new.fileno())
                except OSError:
                    self._may_clone = False
                else:
                    self.has_cloned = True
                    return
        shutil.copyfile(source, target)


class _Sources(NamedTuple):
    wanted: Collection[bytes]
    spared: Collection[bytes]
    above_spared: Collection[bytes]
    folder_mode: int

    def has(self, path: bytes) -> bool:
        return path in self.wanted and path not in self.spared

    def holds_spared(self, path: bytes, packed: bytes) -> bool:
        return path in self.above_spared and stat.S_ISDIR(stats.STAT.unpack(packed)[0])


class Mirror(Struct):
    """Copies keep their times, since build tools go by them. Links stay links."""

    project: bytes
    workspace: bytes
    workspace_fd: int
    known: Stamps
    """What an earlier mirror left in `stamps`. Files that still match it are not copied."""
    work: Work
    masked: frozenset[bytes] = frozenset()
    """These count as absent from the project."""
    redirect: Redirect | None = None
    copier: FileCopier = field(default_factory=FileCopier)
    stamps: Stamps = {}
    followed: Mapping[bytes, bytes] = {}
    """Paths that get a copy of something else, as links of the project do of their targets."""
    sources: _Sources | None = None

    def update_sources(self, wanted: Collection[bytes], spared: Collection[bytes], folder_mode: int) -> None:
        """Makes the whole workspace hold the `wanted` paths, and beside those only what it has of `spared`.

        It redirects links, but changes no file's text.
        """
        above = {folder for path in spared for folder in paths.parents(path)}
        self.sources = _Sources(wanted, spared, above, stat.S_IFDIR | folder_mode)
        pending = [b""]
        while pending:
            pending += self._update_entries(pending.pop(), None)

    def update(self, path: bytes, redirect: Redirect | None) -> None:
        """Makes `path` in the workspace equal to the project's. What lies above it must be no link."""
        self.redirect = redirect
        folder, name = paths.split(path)
        os.makedirs(os.path.join(self.workspace, folder), exist_ok=True)
        pending = self._update_entries(folder, [name])
        while pending:
            pending += self._update_entries(pending.pop(), None)

    def _update_entries(self, folder: bytes, only: list[bytes] | None) -> list[bytes]:
        """Returns the subfolders."""
        moment = time.time_ns()
        originals, copies = (
            stats_in(place, only) for place in (self._original(folder), os.path.join(self.workspace, folder))
        )
        originals = {
            name: packed
            for name, packed in originals.items()
            if not (paths.is_git_name(name) or paths.join(folder, name) in self.masked)
        }
        if sources := self.sources:
            copies = {n: each for n, each in copies.items() if paths.join(folder, n) not in sources.spared}
            originals = {n: each for n, each in originals.items() if sources.has(paths.join(folder, n))}
            # Such a folder stays, even if the project lacks it.
            originals |= {
                n: each for n, each in copies.items() if sources.holds_spared(paths.join(folder, n), each)
            }
        if only and (link := paths.join(folder, only[0])) in self.followed:
            originals = {only[0]: stats.pack(os.stat(self.followed[link]))}
        for name in copies.keys() - originals.keys():
            remove_path(self.workspace_fd, paths.join(folder, name))
        subfolders = []
        for name, original in originals.items():
            path, copy = paths.join(folder, name), copies.get(name)
            mode = stats.STAT.unpack(original)[0]
            if stat.S_ISDIR(mode):
                self._make_folder(path, sources.folder_mode if sources else mode, copy)
                subfolders.append(path)
            elif copy is not None and self.known.get(path) == original + copy:
                self.stamps[path] = original + copy
            else:
                if copy is not None:
                    remove_path(self.workspace_fd, path)
                # A package manager may be at work in the project.
                with suppress(FileNotFoundError):
                    if stats.kind_of(mode) is not None:
                        self.stamps[path] = stats.if_trusted(original, moment) + self._copy(path, original)
        self.work.advance(files=len(originals))
        return subfolders

    def _original(self, path: bytes) -> bytes:
        for top, target in self.followed.items():
            if path == top or path.startswith(top + b"/"):
                return target + path[len(top) :]
        return os.path.join(self.project, path)

    def _make_folder(self, path: bytes, mode: int, present: bytes | None) -> None:
        target, wanted = os.path.join(self.workspace, path), mode | stat.S_IRWXU
        present_mode = stats.STAT.unpack(present)[0] if present else 0
        if not stat.S_ISDIR(present_mode):
            if present:
                remove_path(self.workspace_fd, path)
            os.mkdir(target)
        if present_mode != wanted:
            os.chmod(target, stat.S_IMODE(wanted))

    def _copy(self, path: bytes, original: bytes) -> bytes:
        """Returns the stat of the copy."""
        source, target = self._original(path), os.path.join(self.workspace, path)
        mode, size, _, mtime, _ = stats.STAT.unpack(original)
        if stat.S_ISLNK(mode):
            text = os.readlink(source)
            os.symlink(self.redirect.applied_in(source, path, text) if self.redirect else text, target)
            return stats.pack(os.lstat(target))
        if not self.sources and (redirected := self._redirected(path, size)) is not None:
            # With a new mtime, so that nothing compiled from the old text passes for current.
            with open(target, "xb") as file:
                file.write(redirected)
        else:
            self.copier.copy(source, target)
            with suppress(OverflowError):
                os.utime(target, ns=(mtime, mtime))
        os.chmod(target, stat.S_IMODE(mode))
        return stats.pack(os.lstat(target))

    def _redirected(self, path: bytes, size: int) -> bytes | None:
        """The new content of a text file that names the project."""
        if self.redirect is None or size > _LARGEST_REDIRECTED or not dependencies.may_hold_own_path(path):
            return None
        with open(self._original(path), "rb") as file:
            if b"\0" in (content := file.read(_HEAD_BYTES)):
                return None
            content += file.read()
        redirected = self.redirect.applied_in(self._original(path), path, content)
        return None if redirected == content or b"\0" in content else redirected


def stats_in(folder: bytes, only: list[bytes] | None) -> dict[bytes, bytes]:
    try:
        fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    with closing_fd(fd):
        names = only or os.listdir(folder)
        packed = stats.split(kernels.stat_batch(fd, tuple(names)))
    found = {}
    for name, each in zip(names, packed, strict=True):
        mode, error_number = stats.STAT.unpack(each)[:2]
        if mode:
            found[name] = each
        elif error_number != errno.ENOENT:
            raise OSError(error_number, os.strerror(error_number), os.path.join(folder, name))
    return found
