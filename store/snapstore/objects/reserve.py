"""A little disk space held back, because deleting from the database takes space too."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snapstore.objects import disk
from snapstore.objects.layout import Layout

RESERVE_BYTES = 1 << 20

_TIGHT_BYTES = 64 << 20


def is_tight(layout: Layout) -> bool:
    return disk.free_bytes(layout.root) < _TIGHT_BYTES


def create(layout: Layout) -> None:
    """Creates the reserve, unless the disk is too small to spare it."""
    if disk.free_bytes(layout.root) >= 4 * RESERVE_BYTES:
        _refill(layout)


def _refill(layout: Layout) -> None:
    """Takes as much of the reserve as the disk has room for."""
    with suppress(OSError), open(layout.reserve, "ab", buffering=0) as file:
        # Random bytes, since a compressing file system would make nothing of zeros.
        disk.write_all(file.fileno(), os.urandom(max(0, RESERVE_BYTES - file.tell())))


@contextmanager
def available(layout: Layout) -> Iterator[None]:
    if is_tight(layout):
        disk.remove(layout.reserve)
    try:
        yield
    finally:
        _refill(layout)
