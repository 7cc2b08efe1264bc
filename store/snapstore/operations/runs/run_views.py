"""Other views of a run's work than its staged changes: what is new since a result, and each Git commit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from snapstore.compare import line_merge, tree_merge
from snapstore.compare.edits import State, all_edits, edited_tree
from snapstore.compare.plan import Settling
from snapstore.compare.renames import move_finder
from snapstore.errors import InputError
from snapstore.git import scratch
from snapstore.git.scratch import FILE_MODES, LINK_MODE, GitEntry, Scratch
from snapstore.git.source import Repository
from snapstore.history.git_work import GitWork
from snapstore.history.run_history import RunHistory
from snapstore.objects import trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind
from snapstore.operations.writes.run_in_git import users_repository
from snapstore.remedies import use
from snapstore.results.runs import RunCommit, RunResult
from snapstore.results.snapshots import public_time
from snapstore.session import Session
from snapstore.work import Work

_KINDS = {FILE_MODES[0]: Kind.FILE, FILE_MODES[1]: Kind.EXECUTABLE, LINK_MODE: Kind.SYMLINK}


def results(run: RunHistory) -> list[RunResult]:
    numbered = {result.index: result for result in run.results if result.index}
    return [RunResult(index, each.tree.hex(), public_time(each.time_ns)) for index, each in numbered.items()]


def caught_up(session: Session, run: RunHistory, index: int, work: Work) -> bytes:
    """The result `RUN@index`, or for 0 the run's first base, with the user's edits that follow-ups took in.

    An edit that conflicts with it is left out, so a diff from it can show too much but never too little.
    """
    objects, lineage = session.objects, list(run.family.lineage(run.require_result()))
    if index:
        with objects.database.reading() as transaction:
            earlier = run.at_index(transaction, index)
        tree, number = earlier.tree, earlier.number
    else:
        tree, number = lineage[-1].base or lineage[-1].tree, 0
    for rebase in (each for each in reversed(lineage) if each.origin == "rebase" and each.number > number):
        before = run.family.results[rebase.parent].tree
        if tree == before:
            tree = rebase.tree
            continue
        edits, blobs = all_edits(objects.read_tree, before, rebase.tree), BlobReader(objects)
        with Ingest(objects, work, tree) as ingest:
            merge = line_merge.merger(blobs, ingest.add_blob, "", markers=False)
            settling = Settling(None, move_finder(edits, blobs))
            tree, _ = tree_merge.merged(ingest, objects.root(tree), edits, merge, settling)
            ingest.commit()
    return tree


def commits(session: Session, run: RunHistory) -> list[RunCommit]:
    found = []
    for work in _with_commits(run):
        with _opened(session, run, work) as (_, repository):
            for id, _, message in _listed(repository, work):
                subject = message.partition("\n\n")[0].replace("\n", " ")
                found.append(RunCommit(id.decode(), subject, message, os.fsdecode(work.folder)))
    return found


def sides_of_commit(session: Session, run: RunHistory, commit: str, work: Work) -> tuple[bytes, bytes]:
    """Two trees with only the files of the project that the commit changes, as Git holds them."""
    for git_work in _with_commits(run):
        with _opened(session, run, git_work) as (source, repository):
            for id, parent, _ in _listed(repository, git_work):
                if id.decode() == commit:
                    return _stored_sides(session, source, repository, parent, id, work)
    message = f"run {run.name} has no commit {commit[:64]}"
    raise InputError("unknown_ref", message, "give the whole id of one of the run's commits")


def _with_commits(run: RunHistory) -> list[GitWork]:
    works = [work for work in run.latest.git if work.messages and work.head not in (b"", work.start)]
    if works and not run.ref.project.reaches_git:
        message = "this access is to the project's folder, and not to its Git repository"
        raise InputError("forbidden", message, "ask the repository's owner")
    return works


@contextmanager
def _opened(session: Session, run: RunHistory, work: GitWork) -> Iterator[tuple[Repository, Scratch]]:
    if (source := users_repository(run.ref.project.folder, work.folder)) is None:
        message = f"the Git repository that run {run.name} started from is gone"
        raise InputError("unknown_ref", message, use("diff", "shows the run's files", run=run.name))
    with scratch.borrowing(source.common_dir) as repository:
        repository.add_stored_pack(BlobReader(session.objects), work.pack)
        yield source, repository


def _listed(repository: Scratch, work: GitWork) -> Iterator[tuple[bytes, bytes, str]]:
    """The id, the parent and the message of each commit on the run's HEAD but merges, oldest first."""
    options = ("--no-merges", "--topo-order", "--reverse", f"--max-count={len(work.messages)}")
    span = scratch.revisions([work.head], filter(None, [work.start]))
    printed = repository.git("log", "--stdin", "-z", "--format=%H %P %B", *options, "--", input=span)
    for id, parent, message in (each.split(b" ", 2) for each in printed.split(b"\0")[:-1]):
        yield id, parent, message.decode(errors="replace").rstrip()


def _stored_sides(
    session: Session, source: Repository, repository: Scratch, parent: bytes, commit: bytes, work: Work
) -> tuple[bytes, bytes]:
    changed = repository.changes(parent, commit).items()
    inside = {own: sides for path, sides in changed if (own := source.in_project(path))}
    texts = repository.texts(side.id for sides in inside.values() for side in sides if side)
    with Ingest(session.objects, work) as ingest:

        def stored(entry: GitEntry) -> State:
            content = texts[entry.id]
            content = b"".join(repository.stream(entry.id)) if content is None else content
            return State(_KINDS[entry.mode], ingest.add_blob(content), len(content))

        def tree_of(side: int) -> bytes:
            entries = ((path, sides[side]) for path, sides in inside.items())
            files: dict[bytes, State | None] = {
                path: stored(entry) for path, entry in entries if entry and entry.mode in _KINDS
            }
            return edited_tree(ingest.read_tree, trees.EMPTY_ROOT, files, ingest.add_tree).id

        both = tree_of(0), tree_of(1)
        ingest.commit()
    return both
