"""The sandbox's home: writing into it safely, and where its tools keep their caches."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snapstore.errors import SnapstoreError
from snapstore.folder import kernels
from snapstore.folder.roots import closing_fd, open_root
from snapstore.folder.write.removal import make_writable, remove_absolute, remove_path
from snapstore.objects import disk, paths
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
def temporary(parent: str | None = None) -> Iterator[str]:
    """A home for a command that belongs to no run."""
    if parent:
        os.makedirs(parent, 0o700, exist_ok=True)
    folder = os.path.realpath(tempfile.mkdtemp(prefix="snapstore-home-", dir=parent))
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


def read_file(home: bytes, path: bytes, most_bytes: int = 1 << 20) -> tuple[int, bytes] | None:
    """A file's mtime and content. A command may have put anything there, so no link is followed."""
    above, name = paths.split(path)
    with (
        suppress(OSError, SnapstoreError),
        open_root(home) as top,
        kernels.folder_below(top, above) as folder,
        closing_fd(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)) as file,
    ):
        if stat.S_ISREG((found := os.fstat(file)).st_mode) and found.st_size <= most_bytes:
            return found.st_mtime_ns, os.read(file, found.st_size)
    return None


def unfinished_path(path: bytes) -> bytes:
    """What a `replace_file` that was killed leaves behind."""
    above, name = paths.split(path)
    return paths.join(above, b".snapstore-" + name)


def replace_file(home_fd: int, path: bytes, content: bytes) -> None:
    """In one step and through no link, since a command may be running in that home."""
    above, name = paths.split(path)
    unfinished = unfinished_path(name)
    clear_way(home_fd, unfinished_path(path))
    with kernels.folder_below(home_fd, above) as folder:
        with closing_fd(
            os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        ) as file:
            disk.write_all(file, content)
        os.rename(unfinished, name, src_dir_fd=folder, dst_dir_fd=folder)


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
