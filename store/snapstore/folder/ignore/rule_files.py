"""Reads ignore files and Git's settings: small regular files, of a limited size."""

import os
import stat

from snapstore.errors import limit_passed
from snapstore.objects.paths import printable
from snapstore.remedies import use_option

MAX_RULE_FILE_BYTES = 16 << 20


def read_outside_file(*parts: bytes, follow_link: bool = True) -> bytes:
    """Empty if there is no regular file at the joined path or, as in Git, if it cannot be read."""
    path = os.path.join(*parts)
    try:
        return read_rule_file(None, path, path, follow_link=follow_link) or b""
    except OSError:
        return b""


def read_rule_file(
    folder: int | None, name: bytes, shown_path: bytes, *, follow_link: bool = False
) -> bytes | None:
    """None if `name` is not a regular file."""
    found = os.stat(name, dir_fd=folder, follow_symlinks=follow_link)
    if not stat.S_ISREG(found.st_mode):
        return None
    check_size(shown_path, found.st_size)
    flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow_link else os.O_NOFOLLOW)
    with open(os.open(name, flags, dir_fd=folder), "rb", buffering=0) as file:
        return file.readall()


def check_size(shown_path: bytes, size: int) -> None:
    if size > MAX_RULE_FILE_BYTES:
        message = f"{printable(shown_path)} is larger than the limit of {MAX_RULE_FILE_BYTES >> 20} MiB"
        raise limit_passed(message, "shorten that file", use_option("skips all ignore files", no_ignore=True))
