"""Remembers that a repair may have lost history, until the user accepts the loss.

The content of a lost entry looks like garbage, so `gc` must wait. The mark is a file of its own, since it
has to be on the disk before the repair rewrites the database and `records`.
"""

import os

from snapstore.errors import DamageError
from snapstore.objects import disk
from snapstore.objects.layout import Layout
from snapstore.remedies import use

REASON = "lost_history"


def mark(layout: Layout) -> None:
    disk.replace_file(layout.lost_history, b"")


def is_marked(layout: Layout) -> bool:
    return os.path.lexists(layout.lost_history)


def clear(layout: Layout) -> None:
    disk.remove(layout.lost_history)


def refuse_if_marked(layout: Layout) -> None:
    if is_marked(layout):
        raise DamageError(
            REASON,
            "a repair may have lost history, whose content would now pass for garbage; nothing was deleted",
            "check the logs and runs",
            use("gc", "then goes ahead", accept=[REASON]),
        )
