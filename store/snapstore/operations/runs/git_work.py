"""A run's Git work: stored with each copy-out, and brought up to date for a follow-up."""

import os
from collections.abc import Iterator
from contextlib import suppress

from msgspec.structs import replace

from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import InputError, MachineError
from snapstore.folder import kernels
from snapstore.folder.ignore import git_head, repositories
from snapstore.folder.ignore.git_head import DETACHED, GitHead
from snapstore.folder.roots import open_root
from snapstore.git import capture, private_files, scratch, three_way
from snapstore.git.command import GitError
from snapstore.git.private_files import BadRepository
from snapstore.git.source import read_repository
from snapstore.history.git_work import GitWork
from snapstore.history.run_history import RunHistory
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.protocol import Workspace


def stored(
    workspace: Workspace, earlier: list[GitWork], skipped: list[SkippedPath], ingest: Ingest
) -> tuple[list[GitWork], list[SkippedPath]]:
    """Also returns `skipped`, which gains each repository whose work stays behind."""
    works, problems = {work.folder: work for work in earlier}, {}
    for repository in workspace.repositories():
        try:
            if work := repository.work(works.get(repository.folder), ingest):
                works[repository.folder] = work
        except (BadRepository, OSError, InputError, MachineError) as error:
            if isinstance(error, MachineError) and error.kind != "git_failed":
                raise
            cause = error.cause if isinstance(error, GitError) else getattr(error, "strerror", None) or error
            path = paths.join(repository.folder, b".git")
            problems[path] = SkippedPath(path, SkipReason.UNREADABLE, f"its Git work is not stored: {cause}")
    if b"" in works:
        # A follow-up in a new sandbox gets a worktree's files, but not the `.git` that shows what they are.
        added = {*(path for work in earlier for path in work.worktrees), *_worktrees(workspace, skipped)}
        works[b""] = replace(works[b""], worktrees=sorted(added - works.keys()))
    for path in _new_with_commits(workspace, skipped):
        problems[path] = SkippedPath(
            path, SkipReason.NOT_STORED, "the run made this repository, and commits in it"
        )
    return list(works.values()), [
        *(item for item in skipped if item.path not in problems),
        *problems.values(),
    ]


def _worktrees(workspace: Workspace, skipped: list[SkippedPath]) -> Iterator[bytes]:
    for item in skipped:
        if item.reason is SkipReason.GIT and workspace.folder is not None:
            with suppress(OSError, InputError), open_root(workspace.folder) as root_fd:
                if private_files.is_linked_worktree(root_fd, folder := paths.split(item.path)[0]):
                    yield folder


def _new_with_commits(workspace: Workspace, skipped: list[SkippedPath]) -> Iterator[bytes]:
    for item in skipped:
        if item.reason is SkipReason.GIT and workspace.folder is not None:
            with suppress(BadRepository, OSError, InputError), open_root(workspace.folder) as root_fd:
                if git_dir := private_files.find_git_dir(root_fd, paths.split(item.path)[0]):
                    with kernels.folder_below(root_fd, git_dir) as git_fd:
                        if private_files.has_committed(git_fd):
                            yield item.path


def reason_to_stay(run: RunHistory, then: GitHead | None) -> str | None:
    """Why the project's present state would look like uncommitted changes in the run's repository."""
    if any(work.has_left for work in run.latest.git):
        return "it has left the Git history that it started from"
    if any(work.is_mid_merge for work in run.latest.git):
        return "it is in the middle of a Git merge or rebase"
    now = git_head.head_of(run.ref.project.folder)
    if then and now and then.branch != now.branch and then.commit != now.commit:
        return f"it began on {then}, and the project is on {now} now"
    return None


def caught_up(session: Session, run: RunHistory, work: Work) -> list[GitWork]:
    """Merges what the user has committed or pulled since into the HEAD of each repository."""
    with session.ingest(work) as ingest:
        works = [_caught_up(session, run, each, ingest) for each in run.latest.git]
        ingest.commit()
    return works


def _caught_up(session: Session, run: RunHistory, work: GitWork, ingest: Ingest) -> GitWork:
    project = run.ref.project.folder
    folder = os.path.join(project, work.folder).rstrip(b"/")
    top, now = repositories.enclosing_work_tree(folder), git_head.head_of(folder)
    if (
        top is None
        or (work.folder and top != folder)
        or not now
        or not now.commit
        or now.commit.encode() == work.start
    ):
        return work
    source = read_repository(project, work.folder, top)._replace(delivered=run.family.delivered_commits)
    present = source.work.head
    with (
        scratch.borrowing(source.common_dir, source) as merging,
        scratch.borrowing(source.common_dir) as empty,
    ):
        merging.add_stored_pack(BlobReader(session.objects), work.pack)
        head = three_way.caught_up(
            merging, work, present, f"Merge {'HEAD' if now.branch == DETACHED else now.branch}"
        )
        refs = {name: ref.id for name, ref in work.refs.items()}
        if (name := work.branch or b"HEAD") in refs or head != present:
            refs[name] = head
        return capture.packed(
            merging, empty, replace(work, start=present, head=head), refs, capture.known_ids(source), ingest
        )
