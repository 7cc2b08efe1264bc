"""Chooses the repositories that `--git` gives a workspace."""

import os
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from snapstore.errors import InputError, MachineError
from snapstore.folder.ignore import git_index, repositories
from snapstore.folder.ignore.rules import Rules
from snapstore.git.source import Repository, read_repository
from snapstore.history.git_work import GitWork
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind
from snapstore.remedies import use_option
from snapstore.results.diff import TreeView

_OWN_BRANCH = b"refs/heads/snap/work"


def choose(
    project: bytes,
    base: TreeView,
    rules: Rules,
    left_out: list[bytes],
    notices: list[Notice],
    *,
    is_pooled: bool,
) -> list[Repository]:
    """Outermost first. `left_out` are the files that Git tracks and the run's rules keep out."""
    chosen = []
    if (top := git_index.own_work_tree(project)) is not None:
        chosen.append(read_repository(project, b"", top))
    for folder in rules.nested_work_trees():
        entry, top = trees.find(base.read_tree, base.root, folder), os.path.join(project, folder)
        if entry is not None and entry.kind is Kind.DIRECTORY and repositories.is_work_tree(top):
            try:
                chosen.append(read_repository(project, folder, top))
            except MachineError as error:
                message = f"{paths.printable(folder)} gets no Git repository: {error.message}"
                notices.append(notice("no_repository", message, folder))
    subfolder = chosen[0].subfolder if chosen else b""
    if subfolder and not (is_pooled and subfolder.decode(errors="ignore").encode() == subfolder):
        message = "the project is a subfolder of its repository, and this workspace cannot lie at that path"
        remedy = use_option("needs a run that starts at the top of the repository", to=...)
        raise InputError("usage", message, remedy)
    absent: dict[bytes, list[bytes]] = {b"": []} | {repository.folder: [] for repository in chosen}
    for path in left_out:
        folder = next((above for above in paths.parents(path) if above in absent), b"")
        absent[folder].append(_below(path, folder))
    return [item._replace(absent=_from_top(item, absent[item.folder])) for item in chosen]


def positioned(
    source: Repository, works: Iterable[GitWork], revision: Mapping[bytes, bytes], *, is_live: bool
) -> Repository:
    """Sets where a private repository starts. `is_live` says that the run has the project's present files."""
    work = next((each for each in works if each.folder == source.folder), source.work)
    if work is source.work and (commit := revision.get(source.folder)):
        work = replace(work, start=commit, head=commit, branch=b"" if source.folder else _OWN_BRANCH)
    return source._replace(work=work, has_own_index=is_live and work.head == source.work.head)


def _from_top(repository: Repository, absent: list[bytes]) -> tuple[bytes, ...]:
    if not repository.subfolder:
        return tuple(absent)
    prefix = repository.subfolder + b"/"
    outside = (path for path in git_index.tracked_paths(repository.git_dir) if not path.startswith(prefix))
    # A name that ends in a slash is a folder of a sparse index, which is marked already.
    return (*(path for path in outside if not path.endswith(b"/")), *(prefix + path for path in absent))


def _below(path: bytes, folder: bytes) -> bytes:
    return path[len(folder) :].lstrip(b"/")
