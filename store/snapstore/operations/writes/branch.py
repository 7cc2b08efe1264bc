"""`apply --branch`: delivers a run's commits, and a last one for the rest of its work, as a Git branch."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from typing import Literal, NamedTuple

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare.edits import all_edits
from snapstore.compare.renames import move_finder
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_diff import EVERYTHING
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleBook
from snapstore.folder.write.lock import folder_lock
from snapstore.git import branches, large_files, three_way
from snapstore.git.scratch import SUBMODULE_MODE, Entries, GitEntry, revisions
from snapstore.git.source import Repository
from snapstore.history import transitions
from snapstore.history.family import Result
from snapstore.history.git_work import BranchMove, GitWork, short_name
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.history.tree_notes import TreeNotes
from snapstore.history.writes import Write
from snapstore.notices import Notice, notice
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.operations.runs import ignored_work
from snapstore.operations.snapshots import moved_projects
from snapstore.operations.writes import apply
from snapstore.operations.writes.branch_commits import BranchCommit, stashed_files
from snapstore.operations.writes.folder_transaction import refuse_unless_seen
from snapstore.operations.writes.hazards import WHOLE_WRITE, Hazard
from snapstore.operations.writes.run_in_git import RunInGit, by_repository, users_repository
from snapstore.operations.writes.write_plans import BranchOptions, WriteOptions, conflicts_of
from snapstore.remedies import use
from snapstore.results.entries import public_skipped
from snapstore.results.writes import Applied, ConflictError, Submodule, Written
from snapstore.session import Session
from snapstore.work import Work

_MOST_NAMED = 5
_NO_REPOSITORY = "the project has no repository for it, so the branch lacks any edit to its files"
_UNFINISHED = "the run stopped in the middle of a Git merge, rebase, cherry-pick or revert"


class _Planned(NamedTuple):
    view: RunInGit
    move: BranchMove


def check(project: bytes, name: str) -> Repository:
    """Refuses a branch that no run could be delivered to."""
    encoded = branches.checked_name(name)
    if (source := users_repository(project, b"")) is None:
        message = f"a branch needs a Git repository, and {paths.printable(project)} is not in one"
        raise InputError("usage", message, use("apply", "writes the files into the project"))
    _refuse_obstacle(source, encoded)
    return source


def _refuse_obstacle(source: Repository, name: bytes) -> None:
    if obstacle := branches.obstacle(source, name):
        raise ConflictError("branch_in_use", f"{obstacle}; nothing was changed", "choose another name")


def deliver(
    session: Session, ref: RunRef, tree: bytes | None, expect: str | None, options: WriteOptions, work: Work
) -> Applied:
    asked = options.branch
    assert asked is not None
    _require_git(ref.project)
    folder = moved_projects.folder_of_run(session, ref.project, session.load_history(ref))
    with folder_lock(session.objects, folder, work, exclusive=not options.dry_run), ExitStack() as stack:
        run = session.load_history(ref)
        result = apply.chosen_result(run, tree, expect)
        if options.seen is not None:
            refuse_unless_seen(
                options, f"run {run.name}", apply.identity(run, result, session.base_of(run, result))
            )
        for item in result.unstored_repositories:
            look = use("copy_out", "tries again, once a command has repaired it", run=run.name)
            raise InputError(
                "damaged_repository", f"{paths.printable(item.path)} of run {run.name}: {item.detail}", look
            )
        work.begin("comparing")
        delivery = _Delivery(session, run, result, folder, asked, options, stack)
        outcome = delivery.plan(check(folder, asked.name))
        if not options.dry_run:
            delivery.carry_out(is_complete=outcome.complete)
        return outcome


class _Delivery:
    def __init__(
        self,
        session: Session,
        run: RunHistory,
        result: Result,
        folder: bytes,
        asked: BranchOptions,
        options: WriteOptions,
        stack: ExitStack,
    ) -> None:
        self._session, self._run, self._result, self._folder = session, run, result, folder
        self._asked, self._accept, self._stack = asked, options.accept, stack
        self._name = branches.checked_name(asked.name)
        self._works = {work.folder: work for work in result.git}
        self._notes = session.load_notes(result.rules) or TreeNotes()
        self._nested = {*self._notes.nested_work_trees(), *self._works} - {b""}
        anchor = run.family.anchor(result)
        edits = all_edits(session.objects.read_tree, anchor.base or b"", result.tree)
        applies = [write.received for write in run.family.applies_before(anchor)]
        self._moves = [move_finder(each, BlobReader(session.objects)) for each in (*reversed(applies), edits)]
        edits, doubtful = ignored_work.without_doubtful_deletions(
            edits, [*run.family.lineage(result)], EVERYTHING
        )
        applied = (edit.path for received in applies for edit in received)
        self._changed = by_repository({*(edit.path for edit in edits), *applied}, self._nested)
        worktrees = self._leave_out_worktrees()
        self._ref = self._chosen_ref(asked.ref)
        self._skipped = [] if self._ref else [*result.skipped, *doubtful, *worktrees]
        self._planned: list[_Planned] = []
        self._hazards: list[Hazard] = []
        self._notices: list[Notice] = []

    def _leave_out_worktrees(self) -> list[SkippedPath]:
        """Each holds another checkout, which `git add` would not take in as files either."""
        folders = {folder for work in self._works.values() for folder in work.worktrees} - self._nested
        found: set[bytes] = set()
        for changed in self._changed.values():
            groups = by_repository(changed, folders)
            changed &= groups.pop(b"", set())
            found |= groups.keys()
        return [SkippedPath(folder, SkipReason.WORKTREE) for folder in sorted(found)]

    def _chosen_ref(self, word: str | None) -> bytes | None:
        """None stands for HEAD, with what the run left uncommitted."""
        work = self._works.get(b"", GitWork())
        if word is None:
            return None
        typed = b"stash@{0}" if word == "stash" else os.fsencode(word)
        for name in (typed, b"refs/heads/" + typed, b"refs/" + typed, b"refs/tags/" + typed):
            if name in (b"HEAD", work.branch) or name in work.refs:
                return None if name in (b"HEAD", work.branch) else name
        known = paths.listed([*map(short_name, work.refs)], 10)
        message = f"run {self._run.name} has not made or moved a ref {paths.printable(typed)}"
        raise InputError("unknown_ref", message, f"it has {known}" if known else "it has none")

    def plan(self, source: Repository) -> Applied:
        began = (self._notes.commit or "").encode() or source.work.head
        view = self._view(source, began)
        wanted = view.work.refs[self._ref].commit if self._ref else None
        commit = self._plan(view, wanted)
        old = branches.tip(source, self._name)
        if commit == view.work.start and not self._planned[:-1] and not self._hazards:
            raise self._nothing_to_deliver(view.work)
        changes = view.scratch.changes(view.work.start, commit).items()
        skipped = [
            item
            for item in public_skipped(self._skipped)
            if item.incomplete or item.reason in ("submodule", "worktree")
        ]
        outcome = Applied(
            self._run.name,
            self._result.tree.hex(),
            tuple(Written(os.fsdecode(source.in_project(p) or p), _status(*sides)) for p, sides in changes),
            (),
            conflicts_of((), hazards=self._hazards),
            tuple(skipped),
            tuple(self._notices),
            complete=not (skipped or self._hazards),
            branch=os.fsdecode(self._name),
            commit=commit.decode(),
            submodules=tuple(Submodule(os.fsdecode(m.folder), m.new.decode()) for _, m in self._planned[:-1]),
        )
        if self._hazards:
            first, reasons = self._hazards[0], list(dict.fromkeys(item.reason for item in self._hazards))
            place = "" if first.path == WHOLE_WRITE else f"{paths.printable(first.path)}: "
            message = f"{place}{first.detail}; no branch was {'moved' if old else 'made'}"
            remedy = use(
                "apply",
                "delivers those files as they are",
                run=self._run.name,
                branch=self._asked.name,
                accept=reasons,
            )
            raise ConflictError(
                "conflict", message, remedy, outcome=replace(outcome, applied=(), commit=None, submodules=())
            )
        for planned in self._planned:
            self._check_move(*planned)
        return outcome

    def _view(self, source: Repository, began: bytes) -> RunInGit:
        """A run without Git counts as being at the commit `began`."""
        work = self._works.get(source.folder) or GitWork(source.folder, began, began)
        view = RunInGit(self._session, self._run, self._result, source, work, self._stack)
        if work.start and not view.scratch.look_up([work.start]):
            message = (
                f"the commit {work.start[:12].decode()}, which run {self._run.name} started from, is gone"
            )
            raise InputError(
                "unknown_ref", message, "fetch it again", use("apply", "writes the files", run=self._run.name)
            )
        view.scratch.add_stored_pack(view.blobs, work.pack)
        return view

    def _plan(self, view: RunInGit, wanted: bytes | None) -> bytes:
        """Plans the branch for that commit, or for the run's files. Returns where it will be."""
        source, folder = view.source, view.source.folder
        files: Entries = {}
        own = delivered = wanted or view.work.head
        if not folder and self._ref and self._ref.startswith(b"stash@"):
            own, files = stashed_files(view, own)
        head, cleaned = view.forms.cleaned_history(own, source.tips)
        planned = BranchCommit(view, head, self._accept)
        if wanted is None:
            files = planned.add_files(
                {*map(source.from_top, self._changed.get(folder, ()))}, RuleBook(self._notes)
            )

        def moved_to(path: bytes) -> bytes | None:
            origin = arrival = source.in_project(path) or b""
            for step in self._moves:
                arrival = step(arrival) or arrival
            return source.from_top(arrival) if arrival != origin else None

        planned.leave_out_users_edits(files, moved_to)
        planned.name_edits_in_history()
        for inner in sorted(by_repository(self._nested, self._nested).get(folder, ())):
            self._plan_nested(planned, inner, takes_files=wanted is None)
        self._tell(planned, cleaned)
        if wanted is None and view.work.is_mid_merge and "unfinished_merge" not in self._accept:
            self._hazards.append(Hazard("unfinished_merge", folder or WHOLE_WRITE, _UNFINISHED))
        old = branches.tip(source, self._name)
        last = self._last_delivery(view, old)
        commit = alone = planned.commit(last, self._asked.message or self._usual_message(view.work, last))
        if last and not self._asked.force:
            commit = self._beside_later_commits(view, last.own, old, alone)
        # A submodule that only moves to a commit which is there already needs no branch.
        if (
            not folder
            or commit == old
            or view.scratch.git("rev-list", "-1", "--stdin", input=revisions([commit], source.tips))
        ):
            move = BranchMove(folder, self._name, old, commit, delivered, head, alone)
            self._planned.append(_Planned(view, move))
        return commit

    def _last_delivery(self, view: RunInGit, tip: bytes) -> BranchMove | None:
        """The newest that the branch still has."""
        for move in (move for write in self._run.family.deliveries for move in write.branches):
            is_there = (move.folder, move.name) == (view.source.folder, self._name) and view.scratch.look_up(
                [move.new]
            )
            if is_there and view.scratch.is_ancestor(move.new, tip):
                return move
        return None

    def _beside_later_commits(self, view: RunInGit, delivered: bytes, tip: bytes, commit: bytes) -> bytes:
        """Merges `commit` with what others, such as a reviewer, have added to the branch since."""
        scratch = view.scratch
        if scratch.is_ancestor(tip, commit) or not scratch.is_ancestor(delivered, commit):
            return commit
        if commit == delivered:
            return tip
        entries = three_way.merged_changes(scratch, delivered, commit, tip)
        above = {folder for path, entry in entries.items() if entry for folder in paths.parents(path)}
        in_the_way = [
            path for path, entry in scratch.entries(tip, above).items() if entry and path not in entries
        ]
        if clashes := in_the_way + [path for path, entry in entries.items() if entry == three_way.CONFLICT]:
            name = self._asked.name
            named = paths.listed(clashes, _MOST_NAMED)
            message = f"later commits on the branch {paths.printable(name)} conflict with the run in {named}"
            new_run = use("copy_in", "starts a new run on that branch", source=f"{name}^0")
            raise ConflictError(
                "branch_exists", f"{message}; nothing was changed", "choose another name", new_run
            )
        return scratch.commit(scratch.tree(tip, entries), (tip, commit), f"Merge run {self._run.name}")

    def _usual_message(self, work: GitWork, last: BranchMove | None) -> str:
        """It lists the tasks, if any, that have been merged since the delivery `last`."""
        family = self._run.family
        since = min((write.result for write in family.deliveries if last in write.branches), default=0)
        newer = (each for each in family.lineage(self._result) if each.number > since)
        tasks = [f"- {each.task[0]}" for each in newer if each.task][::-1]
        subject = f"{'Uncommitted changes' if work.messages else 'Changes'} of run {self._run.name}"
        if tasks and self._run.record.kind == "integration":
            subject = f"Task {tasks[0][2:]}" if len(tasks) == 1 else f"Work of {len(tasks):,} tasks"
            return "\n".join([subject, "", *tasks]) if tasks[1:] else subject
        return subject

    def _plan_nested(self, outer: BranchCommit, folder: bytes, *, takes_files: bool) -> None:
        path, scratch = outer.view.source.from_top(folder), outer.view.scratch
        began, recorded = (
            _pointer(scratch.entries(c, [path])[path]) for c in (outer.view.work.start, outer.head)
        )
        work = self._works.get(folder)
        is_touched = any(paths.is_within(inside, {folder}) for inside in self._changed)
        is_touched |= any(
            paths.is_within(w.folder, {folder}) and w.head != w.start for w in self._works.values()
        )
        if takes_files and is_touched and not outer.view.result.names_in(folder):
            outer.point_to(path, None, began)
        elif (takes_files and is_touched) or (work and work.pack and recorded not in (b"", began)):
            if (source := users_repository(self._folder, folder)) is None:
                outer.in_other_repositories.add(path)
                return
            if os.path.samefile(source.common_dir, outer.view.source.common_dir):
                # One repository cannot have two branches of that name.
                self._skipped.append(SkippedPath(folder, SkipReason.WORKTREE))
                return
            view = self._view(source, began or source.work.head)
            if takes_files and is_touched:
                if (commit := self._plan(view, None)) != view.work.start:
                    outer.point_to(path, commit, view.work.start)
            elif view.scratch.look_up([recorded]):
                outer.point_to(path, self._plan(view, recorded), began)

    def _tell(self, planned: BranchCommit, cleaned: list[bytes]) -> None:
        def in_project(these: Iterable[bytes]) -> list[bytes]:
            return sorted(planned.view.source.in_project(path) or path for path in these)

        self._hazards += planned.hazards
        self._skipped += (
            SkippedPath(p, SkipReason.SUBMODULE, _NO_REPOSITORY)
            for p in in_project(planned.in_other_repositories)
        )
        if named := in_project(planned.committed_edits):
            message = (
                f"the run has committed {planned.view.uncommitted} to {paths.listed(named, _MOST_NAMED)}"
            )
            self._notices.append(notice("committed_yours", f"{message}, so the branch has them", *named))
        if named := in_project(cleaned):
            message = f"your filter has been applied to {paths.listed(named, _MOST_NAMED)}"
            self._notices.append(
                notice(
                    "commits_filtered", f"{message}, so the commits have other ids than in the run", *named
                )
            )

    def _nothing_to_deliver(self, work: GitWork) -> InputError:
        what = paths.printable(short_name(self._ref)) if self._ref else f"run {self._run.name}"
        others = [
            os.fsdecode(short_name(name))
            for name, ref in work.refs.items()
            if ref.is_aside and name != self._ref
        ]
        ways = [
            use("apply", "delivers that", run=self._run.name, branch=self._asked.name, ref=name)
            for name in others[:3]
        ]
        look = use("diff", "shows what it changed", run=self._run.name)
        return InputError(
            "nothing_staged", f"{what} has no work of its own to commit; no branch was made", *ways or [look]
        )

    def _check_move(self, view: RunInGit, move: BranchMove) -> None:
        _refuse_obstacle(view.source, move.name)
        if not (self._asked.force or view.scratch.is_ancestor(move.old, move.new)):
            place = f" in {paths.printable(move.folder)}" if move.folder else ""
            branch = paths.printable(move.name) + place
            message = f"the branch {branch} has commits that the run lacks; nothing was changed"
            replace_it = use("apply", "replaces it", run=self._run.name, branch=self._asked.name, force=True)
            raise ConflictError("branch_exists", message, "choose another name", replace_it)

    def carry_out(self, *, is_complete: bool) -> None:
        for view, move in self._planned:
            contents = {id: partial(view.blobs.stream, blob) for id, blob in view.work.large_files.items()}
            for id, content in (contents | view.forms.large_files).items():
                large_files.put(view.source.large_files, id, content())
            branches.add_objects(view.source, view.scratch, move.new)
        pause.point("branch.objects_added")
        moved: list[BranchMove] = []
        try:
            # A submodule's commit has its branch before any commit that points to it does.
            for view, move in self._planned:
                branches.move(view.source, move.name, move.old, move.new, f"snap: run {self._run.name}")
                moved.append(move)
        finally:
            if moved:
                self._record(
                    moved, completes=is_complete and len(moved) == len(self._planned) and not self._ref
                )

    def _record(self, moved: list[BranchMove], *, completes: bool) -> None:
        run, result = self._run, self._result
        write = Write(
            "branch",
            self._folder,
            [],
            after=result.tree,
            run=run.name,
            family=run.record.family,
            result=result.number,
        )
        with self._session.objects.database.writing() as transaction:
            transitions.record_branches(
                transaction, run.ref.project, replace(write, branches=moved, completes=completes)
            )


def _require_git(project: ProjectRef) -> None:
    if not project.reaches_git:
        message = "this access is to the project's folder, and not to the branches of its Git repository"
        raise InputError("forbidden", message, "ask the repository's owner to do it")


def undo(session: Session, project: ProjectRef, folder: bytes, written: Write, *, dry_run: bool) -> Applied:
    """Moves each branch back, or deletes it. The caller holds the folder's lock."""
    _require_git(project)
    found = []
    for move in reversed(written.branches):
        source = users_repository(folder, move.folder)
        if source and (present := branches.tip(source, move.name)) != move.old:
            _refuse_obstacle(source, move.name)
            if present != move.new:
                message = f"the branch {paths.printable(move.name)} has changed since; nothing was undone"
                raise ConflictError("branch_exists", message, "`git branch` moves or deletes it")
            found.append((source, move))
    if not dry_run:
        for source, move in found:
            branches.move(source, move.name, move.new, move.old, "snap: undo")
        with session.objects.database.writing() as transaction:
            transitions.record_branches(
                transaction,
                project,
                replace(written, kind="undo", undoes=written.number, entry=0, completes=False),
            )
    last = written.branches[-1]
    return Applied(
        written.run, None, (), (), (), (), branch=os.fsdecode(last.name), commit=last.old.decode() or None
    )


def _pointer(entry: GitEntry | None) -> bytes:
    return entry.id if entry and entry.mode == SUBMODULE_MODE else b""


def _status(old: GitEntry | None, new: GitEntry | None) -> Literal["added", "modified", "deleted"]:
    return "added" if old is None else "deleted" if new is None else "modified"
