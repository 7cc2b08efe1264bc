"""Opens the folder that a scan or a write starts from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from snapstore.errors import InputError, from_os_error
from snapstore.remedies import use


@contextmanager
def open_root(path: bytes) -> Iterator[int]:
    shown = os.fsdecode(path)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        ways = (
            "check the path",
            use("Store.project", "changes the folder that it is relative to", folder=...),
        )
        raise InputError("missing_folder", f"the folder {shown} does not exist", *ways) from None
    except NotADirectoryError:
        raise InputError("not_a_folder", f"{shown} is not a folder", "give the path of a folder") from None
    except OSError as error:
        raise from_os_error(error, "cannot open the folder", path) from error
    try:
        yield fd
    finally:
        os.close(fd)
