"""Which project a folder or an id means, and the project's record."""

import os
from typing import NamedTuple

from msgspec import Struct

from snapstore import platforms
from snapstore.errors import DamageError, damaged
from snapstore.objects import keys
from snapstore.objects.ids import DIGEST_SIZE, short_digest
from snapstore.objects.transaction import Transaction
from snapstore.remedies import use


class ProjectRecord(Struct, omit_defaults=True):
    folder: bytes
    """For a project with an id, the folder that it last recorded."""
    id: str | None = None
    last_entry: int = 0
    last_run: str | None = None
    run_count: int = 0
    last_number: int = 0
    """Of its results and writes."""
    undo_floor: int = 0
    """The newest write that was forgotten without being undone. An undo does not pass over it."""
    wants_dev: bool | None = None
    """The user's answer to whether runs should get dependencies and Git."""


class ProjectRef(NamedTuple):
    folder: bytes
    """Empty for a namespace, whose name is `id`."""
    id: str | None = None

    @property
    def is_namespace(self) -> bool:
        return not self.folder

    @property
    def is_confined(self) -> bool:
        """Whether a `str` is only ever a ref to its own trees, so that nothing tells what others have."""
        return self.is_namespace

    @property
    def reaches_git(self) -> bool:
        """Whether runs may start from Git revisions, and branches may be made or taken back."""
        return True

    @property
    def key(self) -> bytes:
        if self.id is None:
            return short_digest(b"path:" + self.folder)
        return short_digest((b"namespace:" if self.is_namespace else b"id:") + self.id.encode())

    @property
    def name(self) -> str:
        return os.fsdecode(self.folder) if self.id is None else self.id


class ConfinedProjectRef(ProjectRef):
    """The same project, for a caller that must not reach beyond it."""

    @property
    def is_confined(self) -> bool:
        return True


class FolderOnlyProjectRef(ConfinedProjectRef):
    """For a caller that must not reach the Git repository either, which may hold the work of others."""

    @property
    def reaches_git(self) -> bool:
        return False


def load_project(transaction: Transaction, project: ProjectRef) -> ProjectRecord:
    stored = transaction.load(keys.PROJECT + project.key, ProjectRecord)
    if stored is not None:
        return stored
    # If damage has lost the record, a new entry must not take the number of an old one.
    last_entry, *numbers = (
        int.from_bytes(max((key[-8:] for key in transaction.keys(kind + project.key)), default=b""), "big")
        for kind in (keys.LOG, keys.RESULT, keys.WRITE)
    )
    return ProjectRecord(project.folder, project.id, last_entry, last_number=max(numbers))


def save_project(transaction: Transaction, project: ProjectRef, record: ProjectRecord) -> None:
    transaction.save(keys.PROJECT + project.key, record)


def take_number(transaction: Transaction, project: ProjectRef) -> int:
    """For a new result or write."""
    record = load_project(transaction, project)
    record.last_number += 1
    save_project(transaction, project, record)
    return record.last_number


def check_listed(transaction: Transaction) -> list[ProjectRef]:
    """All histories. Raises if some history belongs to none of them, since it would pass for garbage."""
    listed = all_histories(transaction)
    known = {project.key for project in listed}
    kinds = (keys.LOG, keys.TAG, keys.RUN, keys.WRITE)
    owners = {key[1 : 1 + DIGEST_SIZE] for kind in kinds for key in transaction.keys(kind)}
    if not known.issuperset(owners):
        error = damaged("the database holds history of a project that it does not list")
        hint = use(
            "verify", "may list it again; if not, a snapshot in that project's folder does", repair=True
        )
        raise DamageError(error.kind, error.message, hint)
    return listed


def all_projects(transaction: Transaction) -> list[ProjectRef]:
    return [each for each in all_histories(transaction) if not each.is_namespace]


def all_histories(transaction: Transaction) -> list[ProjectRef]:
    """Projects and namespaces."""
    records = transaction.records(keys.PROJECT, ProjectRecord)
    return sorted((ProjectRef(record.folder, record.id) for _, record in records), key=lambda p: p.name)


def is_too_wide(folder: bytes) -> bool:
    """Whether the canonical path `folder` is `/`, the user's home, or a folder above the home."""
    home = platforms.as_spelled_on_disk(os.path.realpath(os.path.expanduser(b"~")))
    return os.path.commonpath([folder, home]) == folder


def nearest_project(transaction: Transaction, start: bytes, id: str | None) -> ProjectRef:
    """The known project that encloses the canonical path `start`, or else a project at `start`.

    The home folder and `/` enclose nothing: one snapshot there must not capture every later command.
    """
    # A path as the id names that folder's project, which is the way to one whose folder is gone.
    named = ProjectRef(os.fsencode(id or ""))
    if named.folder.startswith(b"/") and transaction.has(keys.PROJECT + named.key):
        return named
    may_be_respelled = platforms.may_have_other_spellings(start)
    folder = start
    while True:
        candidate = project_at(transaction, folder, id) if may_be_respelled else ProjectRef(folder, id)
        record = transaction.load(keys.PROJECT + candidate.key, ProjectRecord)
        is_here = record is not None and record.folder == candidate.folder
        if is_here and (folder == start or not is_too_wide(folder)):
            return candidate
        if folder == b"/":
            return ProjectRef(start, id)
        folder = os.path.dirname(folder)


def project_at(transaction: Transaction, folder: bytes, id: str | None) -> ProjectRef:
    """The project of the canonical path `folder`, under the spelling with which it was recorded.

    On a disk that ignores case, the folder `App` may have been recorded as `app`: version 0.1 kept what
    was typed, and the folder may have been renamed since. A project's key depends on that spelling.
    """
    if id is not None or not transaction.has(keys.PROJECT + ProjectRef(folder).key):
        wanted = platforms.folded(folder)
        for known in all_projects(transaction):
            is_alike = known.id == id and platforms.folded(known.folder) == wanted
            if is_alike and platforms.as_spelled_on_disk(known.folder) == folder:
                return known
    return ProjectRef(folder, id)
