"""Writes to a folder that were cut short, and whose journal is still there."""

from snapstore.folder.write.lock import is_being_written
from snapstore.history import journals
from snapstore.history.journals import Journal
from snapstore.history.projects import ProjectRef
from snapstore.session import Session


def journals_of(session: Session, project: ProjectRef) -> list[Journal]:
    with session.objects.database.reading() as transaction:
        every = journals.every(transaction)
    return [item for item in every if item.write.folder == project.folder or item.project.key == project.key]


def find_interrupted(session: Session, project: ProjectRef) -> Journal | None:
    layout = session.objects.layout
    idle = [item for item in journals_of(session, project) if not is_being_written(layout, item.write.folder)]
    # A write may have ended between those two looks.
    return next((item for item in journals_of(session, project) if item in idle), None) if idle else None


def refuse_if_interrupted(session: Session, project: ProjectRef, folder: bytes) -> None:
    """The caller holds the folder's lock, so a journal is not that of a write in progress."""
    if project.id is not None:
        from snapstore.operations.snapshots import moved_projects

        moved_projects.follow_interrupted_write(session, project)
    with session.objects.database.reading() as transaction:
        journal = journals.in_folder(transaction, folder)
    if journal is not None:
        raise journal.error()
