"""The journal: what a write to the user's folder is about to do, stored before anything is created."""

import fcntl
import os
from contextlib import AbstractContextManager
from typing import Literal

from msgspec import Struct

from snapstore.compare.edits import Edit
from snapstore.errors import InputError
from snapstore.folder import temporary_names
from snapstore.objects import keys
from snapstore.objects.ids import short_digest
from snapstore.objects.layout import Layout
from snapstore.objects.locks import holding, is_locked, open_lock
from snapstore.objects.object_store import ObjectStore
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
    workspace_base_after: bytes | None = None
    """For an undo while a result from elsewhere is staged."""
    restore_entry: int | None = None
    """For a restore or its undo: the restore point's number in the log. `result` is the restored folder."""


class Journal(Struct, frozen=True):
    folder: bytes
    token: str
    """Part of the name of every temporary file of this write."""
    steps: list[Edit]
    purpose: Purpose

    @property
    def temporary_prefix(self) -> bytes:
        return temporary_names.PREFIX + f"{self.token}-".encode()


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


def folder_lock(
    objects: ObjectStore, folder: bytes, work: Work, *, exclusive: bool
) -> AbstractContextManager[int]:
    """Exclusive for a write; shared by scans that must not see half of one. Take the store's lock first."""
    mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
    announce = objects.lock.announcing(f"another snap command that uses {os.fsdecode(folder)}")
    return holding(open_lock(_lock_path(objects.layout, folder)), mode, work, announce)


def is_being_written(layout: Layout, folder: bytes) -> bool:
    return is_locked(_lock_path(layout, folder))


def interruption_error(journal: Journal) -> InputError:
    purpose = journal.purpose
    what = f"{purpose.action} of run {purpose.run}" if purpose.run else purpose.action
    hint = "`snap apply` finishes it, and `snap undo` reverses it"
    if purpose.action == "undo":
        hint = "`snap undo` finishes it, and `snap apply` reverses it"
    return InputError("interrupted", f"the {what} in {os.fsdecode(journal.folder)} was cut short", hint)
