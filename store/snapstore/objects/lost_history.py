"""Remembers that a repair may have lost history, until the user accepts the loss.

The content of a lost entry looks like garbage, so `gc` must wait. The mark is a file of its own, since it
has to be on the disk before the repair rewrites the database and `records`.
"""

import os
from contextlib import suppress

from snapstore.errors import DamageError, os_errors
from snapstore.objects import disk
from snapstore.objects.layout import Layout
from snapstore.remedies import use

REASON = "lost_history"


def _path(layout: Layout) -> str:
    return os.path.join(layout.root, "lost-history")


def mark(layout: Layout) -> None:
    with os_errors("cannot write", _path(layout)):
        disk.replace_file(_path(layout), b"")


def is_marked(layout: Layout) -> bool:
    return os.path.lexists(_path(layout))


def clear(layout: Layout) -> None:
    with os_errors("cannot delete", _path(layout)), suppress(FileNotFoundError):
        os.unlink(_path(layout))


def refuse_if_marked(layout: Layout) -> None:
    if is_marked(layout):
        raise DamageError(
            REASON,
            "a repair may have lost history, whose content would now pass for garbage; nothing was deleted",
            "check the logs and runs",
            use("gc", "then goes ahead", accept=[REASON]),
        )
