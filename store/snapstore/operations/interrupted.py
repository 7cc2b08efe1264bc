"""Writes to a folder that were cut short, and whose journal is still there."""

from snapstore.folder.write.journal import (
    Journal,
    all_journals,
    interruption_error,
    is_being_written,
    load_journal,
)
from snapstore.history.projects import ProjectRef, owner_of
from snapstore.session import Session


def journals_of(session: Session, project: ProjectRef) -> list[Journal]:
    with session.objects.database.reading() as transaction:
        journals = all_journals(transaction)
    return [item for item in journals if item.folder == project.folder or owner_of(item).key == project.key]


def find_interrupted(session: Session, project: ProjectRef) -> Journal | None:
    layout = session.objects.layout
    idle = [item for item in journals_of(session, project) if not is_being_written(layout, item.folder)]
    # A write may have ended between those two looks.
    return next((item for item in journals_of(session, project) if item in idle), None) if idle else None


def refuse_if_interrupted(session: Session, project: ProjectRef, folder: bytes) -> None:
    """The caller holds the folder's lock, so a journal is not that of a write in progress."""
    if project.id is not None:
        from snapstore.operations import moves

        moves.follow_interrupted_write(session, project)
    with session.objects.database.reading() as transaction:
        journal = load_journal(transaction, folder)
    if journal is not None:
        raise interruption_error(journal)
