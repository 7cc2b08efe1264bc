"""The sandbox's home: private copies of parts of the user's, and where its tools keep their caches."""

import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from snapstore.folder import kernels
from snapstore.folder.roots import open_root
from snapstore.folder.write.removal import make_writable, remove_absolute, remove_path
from snapstore.objects import paths
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.toolchains import table

PACKAGE_CACHES = table.package_caches()
"""What a reused workspace keeps of its home."""

_CACHE_FOLDERS = {
    "XDG_CACHE_HOME": "xdg",
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "npm_config_store_dir": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "CARGO_HOME": "cargo",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-mod",
    "GRADLE_USER_HOME": "gradle",
    "CCACHE_DIR": "ccache",
}


def cache_variables(folder: str) -> dict[str, str]:
    return {name: os.path.join(folder, part) for name, part in _CACHE_FOLDERS.items()}


@contextmanager
def temporary() -> Iterator[str]:
    """A home for a command that belongs to no run."""
    import tempfile

    folder = os.path.realpath(tempfile.mkdtemp(prefix="snapstore-home-"))
    try:
        yield folder
    finally:
        remove_absolute(folder)


def put_file(home: str, name: str, content: bytes, mtime_ns: int | None = None) -> None:
    folder, last = paths.split(os.fsencode(name))
    with open_root(os.fsencode(home)) as home_fd:
        clear_way(home_fd, os.fsencode(name))
        with kernels.folder_below(home_fd, folder) as folder_fd:
            fd = os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder_fd)
    with open(fd, "wb") as file:
        file.write(content)
        file.flush()
        if mtime_ns is not None:
            os.utime(fd, ns=(mtime_ns, mtime_ns))


def copy_into(home: str, paths: Iterable[str], store: str) -> None:
    """Copies `paths` from the user's home to the same places below `home`."""

    def never_copied(folder: str, listing: list[str]) -> list[str]:
        real = os.path.realpath(folder)
        return [name for name in listing if not _is_copied(os.path.join(real, name), store)]

    with open_root(os.fsencode(home)) as home_fd:
        for path in paths:
            clear_way(home_fd, os.fsencode(path))
            source, target = os.path.join(loading.home(), path), os.path.join(home, path)
            if os.path.isdir(source):
                shutil.copytree(source, target, symlinks=True, ignore=never_copied)
                _fill_in_linked_files(os.path.realpath(source), target, store)
            else:
                shutil.copy2(source, target)
            os.chmod(target, os.stat(target).st_mode | stat.S_IWUSR)


def _fill_in_linked_files(source: str, target: str, store: str) -> None:
    """Replaces links to outside files with copies. Dotfile managers make them, and they would dangle."""
    for folder, _, files in os.walk(target):
        for path in filter(os.path.islink, (os.path.join(folder, name) for name in files)):
            real = os.path.realpath(os.path.join(source, os.path.relpath(path, target)))
            if os.path.isfile(real) and not is_within(real, source, store):
                os.unlink(path)
                shutil.copy2(real, path)


def _is_copied(path: str, store: str) -> bool:
    return path != store and (os.path.islink(path) or os.path.isfile(path) or os.path.isdir(path))


def clear_way(home_fd: int, path: bytes) -> None:
    """Removes `path` and makes its parents real folders, so that no planted link redirects the copy."""
    for folder in reversed(list(paths.parents(path))):
        parent, name = paths.split(folder)
        with kernels.folder_below(home_fd, parent) as parent_fd:
            make_writable(parent_fd)
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=parent_fd).st_mode):
                    continue
                os.unlink(name, dir_fd=parent_fd)
            os.mkdir(name, 0o700, dir_fd=parent_fd)
    remove_path(home_fd, path)
