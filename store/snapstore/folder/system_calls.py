"""System calls that the `os` module lacks, with fallbacks for systems that lack them too."""

import os
from collections.abc import Callable
from functools import cache


@cache
def _from_libc(name: str) -> Callable[..., int] | None:
    import ctypes

    return getattr(ctypes.CDLL(None, use_errno=True), name, None)


def _last_error() -> OSError:
    import ctypes

    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def flush_file_system(fd: int) -> None:
    """Much faster than flushing thousands of files one by one."""
    syncfs = _from_libc("syncfs")
    if syncfs is None:
        os.sync()
    elif syncfs(fd) != 0:
        raise _last_error()
