"""Finds the notes on the private paths of a stored tree."""

from snapstore.folder.permissions import Notes
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import log, refs
from snapstore.history.refs import Resolved
from snapstore.session import Session


def private_paths(session: Session, tree: Resolved) -> PrivatePaths:
    """Which paths of `tree.entry` were private, as far as the ref or the project's log knows."""
    notes = session.load_notes(refs.rules_of(session.objects, session.project, tree))
    logged: Notes = {}
    if session.project is not None:
        with session.objects.database.reading() as transaction:
            entries = log.newest_first(transaction, session.project)
            logged = next((e.permissions for e in entries if e.tree == tree.whole.id and e.permissions), {})
    return PrivatePaths(tree.private, logged, notes.private if notes else {}, below=tree.sub_path)
