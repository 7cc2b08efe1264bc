"""Which projects an agent works in, given the folder in which it was started and the one where it is now."""

import os
from contextlib import suppress
from pathlib import Path

from snapstore import Agent, InputError, Project
from snapstore_cli.context import Context, is_same_folder, require_folder


def project_around(context: Context, start: str, agent: Agent) -> Project:
    """The nearest folder with history or with the agent's hooks, or else the top of the repository."""
    store, id = context.store, context.args.project
    require_folder(start)
    here = Path(start).resolve()
    known, folders = store.find_project(here, id=id), _upwards(here)
    for folder in folders:
        has_history = is_same_folder(folder, known.folder) and known.has_history()
        if has_history or (folder / agent.project_file).exists():
            return unless_ignored_worktree(context, store.project(folder, id=id), start)
    return store.project(next((folder for folder in folders if (folder / ".git").exists()), here), id=id)


def unless_ignored_worktree(context: Context, project: Project, start: str) -> Project:
    """A Git worktree around `start` is a project of its own if the enclosing one would not record it."""
    worktree = worktree_around(start)
    if worktree is None or project.folder not in worktree.parents:
        return project
    path = worktree.relative_to(project.folder).as_posix()
    # Asking the rules takes a scan. After one checkpoint, the worktree is in this history or has its own.
    with suppress(InputError):
        if path in project.tree("@"):
            return project
    own = context.store.project(worktree, id=context.args.project)
    return own if own.has_history() or any(item.path == path for item in project.ignored([path])) else project


def worktree_around(start: str) -> Path | None:
    """The top of the nearest folder that `git worktree add` has made."""
    return next(filter(_is_worktree, _upwards(Path(os.path.realpath(start)))), None)


def _upwards(here: Path) -> list[Path]:
    home = Path.home().resolve()
    return [folder for folder in (here, *here.parents) if not home.is_relative_to(folder)]


def _is_worktree(folder: Path) -> bool:
    """A submodule's `.git` is a file too, but it names a folder without `commondir`."""
    try:
        pointer = (folder / ".git").read_bytes() if (folder / ".git").is_file() else b""
        git_dir = os.fsdecode(pointer.removeprefix(b"gitdir:").strip())
        return bool(git_dir) and (folder / git_dir / "commondir").exists()
    except OSError:
        return False
