"""Opens the folder that a scan or a write starts from."""

import os

from snapstore.errors import InputError, from_os_error
from snapstore.remedies import use


class closing_fd:
    """As `contextlib.closing`, for a descriptor. It is a class since a generator would slow each file."""

    def __init__(self, fd: int) -> None:
        self._fd = fd

    def __enter__(self) -> int:
        return self._fd

    def __exit__(self, *_: object) -> None:
        os.close(self._fd)


def open_root(path: bytes) -> closing_fd:
    shown = os.fsdecode(path)
    try:
        return closing_fd(os.open(path, os.O_RDONLY | os.O_DIRECTORY))
    except FileNotFoundError:
        ways = "check the path", use("Store.project", "changes the folder that it is relative to", folder=...)
        raise InputError("missing_folder", f"the folder {shown} does not exist", *ways) from None
    except NotADirectoryError:
        raise InputError("not_a_folder", f"{shown} is not a folder", "give the path of a folder") from None
    except OSError as error:
        raise from_os_error(error, "cannot open the folder", path) from error
