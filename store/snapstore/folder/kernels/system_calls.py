"""System calls that the `os` module lacks, with fallbacks for systems that lack them too."""

import errno
import os
from collections.abc import Callable
from functools import cache

_RENAME_NOREPLACE = 1
_RENAME_EXCHANGE = 2
_UNSUPPORTED = frozenset({errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP})


@cache
def _from_libc(name: str) -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None, use_errno=True), name, None)


def _last_error() -> OSError:
    import ctypes

    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def call_libc(name: str, *arguments: int | bytes) -> int:
    """For a function that is known to exist, and that fails with -1."""
    function = _from_libc(name)
    assert function is not None
    if (result := function(*arguments)) < 0:
        raise _last_error()
    return result


def flush_file_system(fd: int) -> None:
    """Much faster than flushing thousands of files one by one."""
    syncfs = _from_libc("syncfs")
    if syncfs is None:
        os.sync()
    elif syncfs(fd) != 0:
        raise _last_error()


def _rename_with_flag(flag: int, from_folder: int, from_name: bytes, to_folder: int, to_name: bytes) -> bool:
    """False where the system or the file system cannot do that."""
    renameat2 = _from_libc("renameat2")
    if renameat2 is None:
        return False
    if renameat2(from_folder, from_name, to_folder, to_name, flag) == 0:
        return True
    error = _last_error()
    if error.errno in _UNSUPPORTED:
        return False
    raise error


def exchange(folder: int, name: bytes, other: bytes) -> bool:
    """Swaps two names at once. False, with nothing done, where that is not possible."""
    return _rename_with_flag(_RENAME_EXCHANGE, folder, name, folder, other)


def rename_new(from_folder: int, from_name: bytes, to_folder: int, to_name: bytes) -> None:
    """Renames, or raises FileExistsError if the new name is taken."""
    if _rename_with_flag(_RENAME_NOREPLACE, from_folder, from_name, to_folder, to_name):
        return
    try:
        os.link(from_name, to_name, src_dir_fd=from_folder, dst_dir_fd=to_folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _UNSUPPORTED | {errno.EPERM}:
            raise
        # The race that remains without hard links: a file made between these two calls is overwritten.
        if os.access(to_name, os.F_OK, dir_fd=to_folder):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(from_name, to_name, src_dir_fd=from_folder, dst_dir_fd=to_folder)
    else:
        os.unlink(from_name, dir_fd=from_folder)
