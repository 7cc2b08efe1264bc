"""The journal: what a write to the user's folder is about to do, stored before anything is created."""

import fcntl
import os
from contextlib import AbstractContextManager
from typing import Literal

from msgspec import Struct

from snapstore.compare.edits import Edit
from snapstore.objects import keys
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, is_locked, open_lock
from snapstore.objects.transaction import Transaction
from snapstore.work import Work


class Purpose(Struct, frozen=True, omit_defaults=True):
    """What history must say once the write is whole."""

    action: Literal["apply", "undo", "restore"]
    project_folder: bytes
    project_id: str | None = None
    run: str | None = None
    result: bytes | None = None
    base_after: bytes | None = None
    steps_left: list[Edit] = []
    """For an undo that skips conflicts: the apply's steps that a later undo can still reverse."""


class Journal(Struct, frozen=True):
    folder: bytes
    token: str
    """Part of the name of every temporary file of this write."""
    steps: list[Edit]
    purpose: Purpose

    @property
    def temporary_prefix(self) -> bytes:
        return f".snap-{self.token}-".encode()


def new_journal(folder: bytes, steps: list[Edit], purpose: Purpose) -> Journal:
    return Journal(folder, os.urandom(4).hex(), steps, purpose)


def save_journal(transaction: Transaction, journal: Journal) -> None:
    transaction.save(keys.JOURNAL + short_digest(journal.folder), journal)


def delete_journal(transaction: Transaction, journal: Journal) -> None:
    transaction.delete(keys.JOURNAL + short_digest(journal.folder))


def load_journal(transaction: Transaction, folder: bytes) -> Journal | None:
    return transaction.load(keys.JOURNAL + short_digest(folder), Journal)


def all_journals(transaction: Transaction) -> list[Journal]:
    return [journal for _, journal in transaction.records(keys.JOURNAL, Journal)]


def _lock_path(layout: Layout, folder: bytes) -> str:
    return layout.lock(f"folder-{short_digest(folder).hex()}")


def folder_lock(layout: Layout, folder: bytes, work: Work, *, exclusive: bool) -> AbstractContextManager[int]:
    """Exclusive to a write, and shared by scans that must not see one half done. Take the store's first."""
    return holding(open_lock(_lock_path(layout, folder)), fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH, work)


def is_being_written(layout: Layout, folder: bytes) -> bool:
    return is_locked(_lock_path(layout, folder))
