"""Finds the new folder of a project with an id that was moved, and refuses if two folders could be it."""

import os

from msgspec.structs import replace

from snapstore.errors import InputError
from snapstore.history import journals, log, projects
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.objects import paths
from snapstore.objects.exact import plain_root
from snapstore.remedies import Remedy, use
from snapstore.session import Session


def folder_of_run(session: Session, project: ProjectRef, run: RunHistory) -> bytes:
    """Where an apply or an undo of that run writes."""
    between = use("apply_between", "applies the run here", f"{run.name}@base", f"{run.name}@result")
    return present_folder(session, project, run.record.folder, run.start.tree, f"run {run.name}", between)


def present_folder(
    session: Session, project: ProjectRef, there: bytes, tree: bytes, what: str, *remedies: Remedy
) -> bytes:
    """The project's folder, which was at `there` and held `tree` when `what` was made."""
    here = project.folder
    if project.id is None or os.path.commonpath([here, there]) == there:
        return there
    is_here, is_there = _looks_like(session, project, tree), os.path.isdir(there)
    if is_here != is_there:
        return here if is_here else there
    old, new = os.fsdecode(there), os.fsdecode(here)
    if is_there:
        message = f"{what} was made in {old}, but this is {new}; nothing was changed"
        original = use("Store.project", "works in the original folder", folder=old)
        raise InputError("two_folders", message, original, *remedies)
    message = f"{old}, where {what} was made, is gone, and {new} does not look like that project"
    remedy = use("Store.project", "names the project's new folder", folder=...)
    raise InputError("missing_folder", message, remedy)


def follow_interrupted_write(session: Session, project: ProjectRef) -> None:
    """Moves an interrupted write's journal, which is keyed by the folder's path, to the new folder."""
    if project.id is None:
        return
    with session.objects.database.reading() as transaction:
        own = journals.of_project(transaction, project)
        latest = next(log.newest_first(transaction, project), None)
    for journal in own:
        folder = journal.write.folder
        has_moved = folder == journal.project_folder and not os.path.isdir(folder)
        if has_moved and latest is not None and _looks_like(session, project, latest.tree):
            write = replace(journal.write, folder=project.folder)
            with session.objects.database.writing() as transaction:
                is_taken = journals.in_folder(transaction, project.folder)
                if journals.in_folder(transaction, folder) and not is_taken:
                    journals.delete(transaction, journal)
                    journals.save(transaction, replace(journal, project_folder=project.folder, write=write))


def _looks_like(session: Session, project: ProjectRef, tree: bytes) -> bool:
    """Whether the project was last recorded in this folder, or it has most of the tree's top names."""
    with session.objects.database.reading() as transaction:
        if projects.load_project(transaction, project).folder == project.folder:
            return True
    names = [entry.name for entry in session.objects.read_tree(plain_root(session.objects, tree).id)]
    here, *above = (
        sum(os.path.lexists(os.path.join(folder, name)) for name in names)
        for folder in (project.folder, *paths.parents(project.folder))
    )
    # A subfolder may repeat some of the project's names, such as README.md.
    return 2 * here > len(names) and here > max(above, default=0)
