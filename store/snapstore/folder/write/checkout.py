"""Writes a whole tree into a missing or empty folder, or leaves that folder as it was."""

import fcntl
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import takewhile

from snapstore.errors import InputError, os_errors
from snapstore.folder import kernels
from snapstore.folder.roots import open_root
from snapstore.folder.scan.stat_cache import StatCache
from snapstore.folder.write.bulk_writer import BulkWriter, CloneSource
from snapstore.folder.write.folder_target import keeps_modes
from snapstore.folder.write.removal import remove_path
from snapstore.objects import paths
from snapstore.objects.locks import try_lock
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.trees import TreeEntry, children
from snapstore.platforms import flush_file_system
from snapstore.remedies import use
from snapstore.work import Work

_HINT = ("choose a new or empty folder", use("restore", "updates an existing one"))


def check_target(target: bytes) -> None:
    with os_errors("cannot use the folder", target):
        try:
            occupied = bool(os.listdir(target))
        except FileNotFoundError:
            return
        except NotADirectoryError:
            raise InputError("not_a_folder", f"{paths.printable(target)} is not a folder", *_HINT) from None
    if occupied:
        raise _not_empty(target)


def _not_empty(target: bytes) -> InputError:
    return InputError("not_empty", f"the folder {paths.printable(target)} is not empty", *_HINT)


def check_out(
    objects: ObjectStore,
    root: TreeEntry,
    target: bytes,
    work: Work,
    *,
    sync: bool,
    private: Iterable[tuple[bytes, int]] = (),
    source: CloneSource | None = None,
) -> BulkWriter:
    """`target` is a canonical path, and `private` has bits by path. The caller holds the store's lock."""
    work.begin("writing", root.files_below)
    cache = StatCache(objects.database, target)
    top_names = [entry.name for entry in children(objects.read_tree, root) if paths.is_valid_name(entry.name)]
    with new_folder(target, top_names) as root_fd:
        with (
            _keeping_private(target, root_fd, list(private)),
            BulkWriter(objects, target, root_fd, work, cache.seed, source) as writer,
        ):
            writer.add(b"", root)
        writer.wait_for_clock()
        if sync:
            flush(target, root_fd)
        cache.save_seeds()
    return writer


def flush(target: bytes, root_fd: int) -> None:
    with os_errors("cannot flush", target):
        flush_file_system(root_fd)


@contextmanager
def new_folder(target: bytes, top_names: list[bytes]) -> Iterator[int]:
    """Opens `target`, which must be missing or empty. If the block fails, those names are removed again."""
    check_target(target)
    missing = [*takewhile(lambda folder: not os.path.lexists(folder), (target, *paths.parents(target)))]
    with os_errors("cannot create the folder", target):
        os.makedirs(target, exist_ok=True)
    with open_root(target) as root_fd:
        # Two checkouts into one folder would each clear away the other's files.
        if not try_lock(root_fd, fcntl.LOCK_EX):
            raise _not_empty(target)
        check_target(target)
        try:
            yield root_fd
        except BaseException:
            with suppress(Exception):
                for name in top_names:
                    remove_path(root_fd, name)
                for folder in missing:
                    os.rmdir(folder)
            raise


@contextmanager
def _keeping_private(target: bytes, root_fd: int, private: list[tuple[bytes, int]]) -> Iterator[None]:
    """Other users cannot enter the folder until its private paths have their bits."""
    if not private or not keeps_modes(target):
        yield
        return
    mode = stat.S_IMODE(os.fstat(root_fd).st_mode)
    # Another user's folder cannot be restricted, but the new files still get their bits.
    with suppress(PermissionError):
        os.fchmod(root_fd, mode & ~0o077)
    try:
        yield
        set_permissions(root_fd, private)
    finally:
        with suppress(PermissionError):
            os.fchmod(root_fd, mode)


def set_permissions(root_fd: int, private: Iterable[tuple[bytes, int]]) -> None:
    for path, bits in private:
        folder_path, name = paths.split(path)
        with kernels.folder_below(root_fd, folder_path) as folder:
            mode = os.lstat(name, dir_fd=folder).st_mode
            if mode & 0o777 != bits and not stat.S_ISLNK(mode):
                os.chmod(name, bits, dir_fd=folder)
