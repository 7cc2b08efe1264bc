"""Opens the folder that a scan or a write starts from."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from snapstore.errors import Hint, InputError, from_os_error


@contextmanager
def open_root(path: bytes) -> Iterator[int]:
    shown = os.fsdecode(path)
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        hint = Hint("check the path", "check the path; `-C DIR` changes the folder that it is relative to")
        raise InputError("missing_folder", f"the folder {shown} does not exist", hint) from None
    except NotADirectoryError:
        raise InputError("not_a_folder", f"{shown} is not a folder", "give the path of a folder") from None
    except OSError as error:
        raise from_os_error(error, "cannot open the folder", path) from error
    try:
        yield fd
    finally:
        os.close(fd)
