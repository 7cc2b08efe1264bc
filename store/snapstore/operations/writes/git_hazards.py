"""The reasons not to apply the files of a run that had Git: its commands can remove the user's own work."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack

from snapstore.compare.edits import Edit, is_folder, without
from snapstore.compare.line_merge import changes_of_ours_alone
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_diff import PathFilter
from snapstore.git import three_way
from snapstore.git.command import GitError
from snapstore.git.scratch import GitEntry, borrowing
from snapstore.history.family import Result
from snapstore.history.run_history import RunHistory
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.operations.writes.hazards import WHOLE_WRITE, Hazard
from snapstore.operations.writes.run_in_git import RunInGit, by_repository, users_repository
from snapstore.session import Session


def find(
    session: Session,
    run: RunHistory,
    result: Result,
    folder: bytes,
    edits: list[Edit],
    moved_to: Callable[[bytes], bytes | None],
) -> Iterator[Hazard]:
    """For `edits` of the run's that would be written into `folder`."""
    files = {
        edit.path: edit
        for edit in edits
        if not is_folder(edit.new or edit.old) or not is_folder(edit.old or edit.new)
    }
    works = {work.folder: work for work in result.git}
    if files and result.unstored_repositories:
        yield Hazard("left_history", WHOLE_WRITE, "the run's Git repository could not be read")
    for inside, changed in by_repository(files, works).items():
        if (work := works.get(inside)) is None:
            continue
        if work.has_left or work.stashes:
            what = "left the history that it started from" if work.has_left else "stashed changes"
            yield Hazard(
                "left_history", WHOLE_WRITE, f"the run has {what}, so its files may lack work of yours"
            )
        if (source := users_repository(folder, inside)) is None:
            continue
        with ExitStack() as stack:
            view = RunInGit(session, run, result, source, work, stack)
            own = {source.from_top(path): files[path] for path in changed}
            if work.start and not view.scratch.look_up([work.start]):
                yield Hazard("left_history", WHOLE_WRITE, "the commit that the run started from is gone")
                continue
            yield from _left_stored(view, own)
            if not (work.has_left or work.stashes):
                yield from _discarded(view, own, moved_to)


def _left_stored(view: RunInGit, edits: dict[bytes, Edit]) -> Iterator[Hazard]:
    def stored_among(is_new: bool, wanted: dict[bytes, Edit]) -> set[bytes]:
        sides = ((path, edit.new if is_new else edit.old) for path, edit in wanted.items())
        files = {path: state for path, state in sides if state and state.kind in REGULAR_KINDS}
        return set(view.forms.left_stored(files, view.work.start, view.attributes(view.result, files)))

    suspects = {path: edits[path] for path in stored_among(True, edits)}
    for path in sorted(suspects.keys() - stored_among(False, suspects)):
        detail = "the run has it as Git stores it, such as a pointer or ciphertext, and not its content"
        yield Hazard("stored_form", edits[path].path, detail)


def _discarded(
    view: RunInGit, edits: dict[bytes, Edit], moved_to: Callable[[bytes], bytes | None]
) -> Iterator[Hazard]:
    committed, users = view.scratch.entries(view.work.start, edits), view.users_versions(edits)
    edited = [path for path in sorted(edits) if users[path] not in (committed[path], three_way.CONFLICT)]
    states = view.states(view.result, edited)
    for path in edited:
        if states[path] is None and (arrival := moved_to(edits[path].path)):
            states[path] = view.result.state(arrival)
    theirs = view.stored(view.result, states, view.work.start)
    three_way.texts_of(view.scratch, (side[path] for side in (committed, users, theirs) for path in edited))
    for path in edited:
        if theirs[path] is None:
            if users[path] is not None:
                what = "your changes to it were" if committed[path] else "it was"
                detail = f"the run deleted it, and {what} never committed"
                yield Hazard("discards_uncommitted", edits[path].path, detail)
        elif (
            theirs[path] == committed[path]
            or _lacks_a_hunk(view, committed[path], users[path], theirs[path])
            or _is_back_at_own_commit(view, path, committed[path], users[path], theirs[path])
        ):
            detail = f"the run put back the committed version, over {view.uncommitted}"
            yield Hazard("discards_uncommitted", edits[path].path, detail)


def _lacks_a_hunk(view: RunInGit, *sides: GitEntry | None) -> bool:
    """For a file that the run has edited after `git restore`."""
    if (texts := three_way.texts_of(view.scratch, sides)) is None:
        return False
    # Two diffs can place one edit differently among equal lines, so the counts must agree too.
    committed, users, theirs = (Counter(text.splitlines()) for text in texts)
    removed, added = committed - users, users - committed
    # Whatever the run did next to them, all lines that the user replaced are back, and the new ones are gone.
    if any(map(bytes.strip, removed)) and removed <= theirs - users and added <= users - theirs:
        return True
    return any(
        any(theirs[line] < users[line] for line in new.splitlines())
        or any(theirs[line] > users[line] for line in old.splitlines())
        for old, new in changes_of_ours_alone(*texts)
    )


def _is_back_at_own_commit(
    view: RunInGit, path: bytes, committed: GitEntry | None, users: GitEntry | None, theirs: GitEntry | None
) -> bool:
    """In a follow-up, `git restore` puts back the run's commit, which can have older edits of the user's."""
    old, had, left = (three_way.lines_of(view.scratch, side) for side in (committed, users, theirs))
    lost = (had - old) & (had - left)
    if not lost and three_way.texts_of(view.scratch, [users]):
        return False
    for in_head, given in view.at_follow_ups(path):
        if (texts := three_way.texts_of(view.scratch, (in_head, given, theirs))) is None:
            if theirs == in_head != given == users:
                return True
        elif any(lost.keys() & new.splitlines() for _, new in changes_of_ours_alone(*texts)):
            return True
    return False


def committed_outside(session: Session, result: Result, folder: bytes) -> list[SkippedPath]:
    """In a subfolder of a repository, a merge or a cherry-pick can change files that no result has."""
    work = next((work for work in result.git if not work.folder and work.head != work.start), None)
    if work is None or work.has_left or not ((source := users_repository(folder, b"")) and source.subfolder):
        return []
    with borrowing(source.common_dir, source) as scratch:
        try:
            scratch.add_stored_pack(BlobReader(session.objects), work.pack)
            changes = scratch.changes(work.start, work.head).items()
        except GitError:
            # The user has pruned what the commits rest on. No branch can deliver them, but the files can go.
            return []
        outside = {path: new for path, (_, new) in changes if source.in_project(path) is None}
        present = scratch.entries(source.work.head, outside)
    detail = "changed by a commit, which only a branch can deliver"
    return [
        SkippedPath(paths.from_folder(source.subfolder, path), SkipReason.OUTSIDE_PROJECT, detail)
        for path, new in outside.items()
        if present[path] != new
    ]


def without_moved_submodules(
    edits: list[Edit], result: Result, folder: bytes, only: PathFilter
) -> tuple[list[Edit], list[SkippedPath]]:
    """Their files alone would leave them dirty at the old commit. The user can still name such a path."""
    moved = {work.folder for work in result.git if work.is_submodule and work.head != work.start}
    for work in (work for work in result.git if work.moved_submodules):
        if source := users_repository(folder, work.folder):
            moved.update(filter(None, map(source.in_project, work.moved_submodules)))
    held = {path for path in moved if not any(paths.is_within(named, {path}) for named in only.paths)}
    held = set(filter(only.selects, held))
    kept = (
        without(edits, {edit.path for edit in edits if paths.is_within(edit.path, held)}) if held else edits
    )
    detail = "the run has it at another commit, which only a branch can deliver"
    return kept, [SkippedPath(path, SkipReason.SUBMODULE, detail) for path in held]
