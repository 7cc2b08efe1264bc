"""The lock that keeps two writes to one folder apart, and keeps a scan from seeing half of one."""

import fcntl
from contextlib import AbstractContextManager

from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, is_locked, open_lock
from snapstore.objects.object_store import ObjectStore
from snapstore.objects.paths import printable
from snapstore.work import Work


def _lock_path(layout: Layout, folder: bytes) -> str:
    return layout.lock(f"folder-{short_digest(folder).hex()}")


def folder_lock(
    objects: ObjectStore, folder: bytes, work: Work, *, exclusive: bool
) -> AbstractContextManager[int]:
    """Exclusive for a write; shared by scans that must not see half of one. Take the store's lock first."""
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    announce = objects.lock.announcing(f"another snap command that uses {printable(folder)}")
    return holding(open_lock(_lock_path(objects.layout, folder)), mode, work, announce)


def is_being_written(layout: Layout, folder: bytes) -> bool:
    return is_locked(_lock_path(layout, folder))
