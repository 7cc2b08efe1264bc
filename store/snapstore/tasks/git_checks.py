"""What Git adds to tasks: results that are not a task's work, and a branch that could not be delivered."""

from collections.abc import Collection, Iterator

from snapstore import operations
from snapstore.compare.edits import Edit
from snapstore.compare.renames import move_finder
from snapstore.compare.tree_diff import EVERYTHING
from snapstore.errors import InputError
from snapstore.git import branches
from snapstore.git.command import git
from snapstore.git.source import Repository
from snapstore.history.git_work import short_name
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.operations.writes import branch, git_hazards
from snapstore.operations.writes.run_in_git import users_repository
from snapstore.operations.writes.write_plans import BranchOptions
from snapstore.remedies import use_option
from snapstore.results.writes import ConflictError
from snapstore.session import Session

_MOST_NAMED = 5
_EFFECTS = {
    "discards_uncommitted": "it took back work that it started with, yours or an earlier task's, in",
    "stored_form": "it left what Git stores, such as a pointer or ciphertext, in place of",
}


def reasons_not_to_merge(
    session: Session, own: RunHistory, edits: list[Edit], accept: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Each comes with its detail. `own` is a task's run, and `edits` are all that it has changed."""
    result, folder = own.latest, own.ref.project.folder
    way_out = f"`snap apply {own.name} --branch NAME` delivers its commits"
    # Unlike an apply, this counts even if no file has changed: later tasks would build on missing work.
    if "left_history" not in accept:
        if any(work.has_left for work in result.git):
            yield "left_history", f"it left the Git history that it started from; {way_out}"
        if any(work.stashes for work in result.git):
            yield "left_history", f"it left changes in a Git stash; {way_out}, and `--ref stash` the stash"
    if moved := git_hazards.without_moved_submodules(edits, result, folder, EVERYTHING)[1]:
        named = paths.listed(sorted(item.path for item in moved), _MOST_NAMED)
        yield "submodule", f"it moved the submodule {named}, which files alone cannot do; {way_out}"
    if outside := git_hazards.committed_outside(session, result, folder):
        named = paths.listed([item.path for item in outside], _MOST_NAMED)
        yield "incomplete", f"its commits change {named}, outside the project; {way_out}"
    moved_to = move_finder(edits, BlobReader(session.objects))
    found = git_hazards.find(session, own, result, folder, edits, moved_to)
    hazards = [item for item in found if item.reason not in accept]
    for first in hazards[:1]:
        named = paths.listed([item.path for item in hazards if item.reason == first.reason], _MOST_NAMED)
        yield first.reason, f"{_EFFECTS[first.reason]} {named}" if first.reason in _EFFECTS else first.detail


def work_aside(own: RunHistory) -> str:
    """A remark on the commits that the files of a task's run do not hold. Empty if there are none."""
    names = [short_name(name) for work in own.latest.git for name, ref in work.refs.items() if ref.is_aside]
    way_out = f"`snap apply {own.name} --branch NAME --ref REF` delivers them"
    return f"its commits in {paths.listed(names, _MOST_NAMED)} were not merged; {way_out}" if names else ""


def is_merged(run: RunHistory) -> bool:
    """Whether the project's HEAD has the commit that the run was last delivered as."""
    source, commit = users_repository(run.ref.project.folder, b""), run.deliveries[0].branches[-1].new
    if source is None or not operations.git_revisions.commit_named(source.top, commit.decode()):
        return False
    return _has(source, source.work.head, commit)


def _has(source: Repository, history: bytes, commit: bytes) -> bool:
    return bool(history) and not git(source.top, "rev-list", "-1", commit, b"^" + history, "--")


def check_branch(asked: BranchOptions, starts: dict[ProjectRef, tuple[RunHistory | None, bytes]]) -> None:
    """`starts` has the gathering run that each project goes on with, and its revision if it has one."""
    name, seen = branches.checked_name(asked.name), dict[bytes, ProjectRef]()
    for project, (run, revision) in starts.items():
        source = branch.check(project.folder, asked.name)
        if (other := seen.setdefault(source.common_dir, project)) != project:
            message = f"{other.name} and {project.name} share a repository, so one branch cannot take both"
            raise InputError("usage", message, "run the tasks of one project at a time")
        tip, start = branches.tip(source, name), revision or source.work.head
        if (
            not tip
            or asked.force
            or (run and any(move.name == name for write in run.deliveries for move in write.branches))
        ):
            continue
        if not _has(source, start, tip):
            what = f"the branch {paths.printable(name)} of {project.name} has commits that the tasks lack"
            raise ConflictError(
                "branch_exists",
                f"{what}; no task was started",
                "choose another name",
                use_option("starts the tasks there", source=asked.name),
                use_option("replaces it", force=True),
            )
