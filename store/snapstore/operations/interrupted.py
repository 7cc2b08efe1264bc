"""Writes to a folder that were cut short, and whose journal is still there."""

import os

from snapstore.errors import InputError
from snapstore.folder.write.journal import Journal, all_journals, is_being_written, load_journal
from snapstore.history.projects import ProjectRef, owner_of
from snapstore.operations.session import Session


def journals_of(session: Session, project: ProjectRef) -> list[Journal]:
    with session.objects.database.reading() as transaction:
        journals = all_journals(transaction)
    return [item for item in journals if item.folder == project.folder or owner_of(item).key == project.key]


def find_interrupted(session: Session, project: ProjectRef) -> Journal | None:
    layout = session.objects.layout
    idle = [item for item in journals_of(session, project) if not is_being_written(layout, item.folder)]
    # A write may have ended between those two looks.
    return next((item for item in journals_of(session, project) if item in idle), None) if idle else None


def interruption_error(journal: Journal) -> InputError:
    purpose = journal.purpose
    what = f"{purpose.action} of run {purpose.run}" if purpose.run else purpose.action
    hint = "`snap apply` finishes it, and `snap undo` reverses it"
    if purpose.action == "undo":
        hint = "`snap undo` finishes it, and `snap apply` reverses it"
    return InputError("interrupted", f"the {what} in {os.fsdecode(journal.folder)} was cut short", hint)


def refuse_if_interrupted(session: Session, folder: bytes) -> None:
    """The caller holds the folder's lock, so a journal is not that of a write in progress."""
    with session.objects.database.reading() as transaction:
        journal = load_journal(transaction, folder)
    if journal is not None:
        raise interruption_error(journal)
