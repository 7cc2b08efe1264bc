"""Apply: writes a run's staged changes, or the change between two trees, into the project's folder."""

from collections.abc import Iterator

from snapstore import operations
from snapstore.compare import selection, waypoints
from snapstore.compare.edits import Edit, all_edits, is_folder, screened, with_new_folders
from snapstore.compare.plan import Plan
from snapstore.compare.renames import move_finder
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_target import TreeTarget
from snapstore.compare.waypoints import content_of
from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.folder.ignore.git_head import GitHead
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import naming, refs
from snapstore.history.family import Result
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.history.tree_notes import TreeNotes
from snapstore.history.writes import Write
from snapstore.notices import Notice, notice
from snapstore.objects import paths
from snapstore.operations.runs import ignored_work
from snapstore.operations.snapshots import moved_projects, private_bits, sources
from snapstore.operations.writes import hazards, hunk_selection
from snapstore.operations.writes.folder_transaction import FolderTransaction, refuse_unless_seen, writing
from snapstore.operations.writes.hazards import Hazard
from snapstore.operations.writes.restore_points import sparing_ignored
from snapstore.operations.writes.safe_links import SafeLinks
from snapstore.operations.writes.write_plans import WriteOptions, outcome_of
from snapstore.remedies import use
from snapstore.results.diff import Diff, path_filter
from snapstore.results.entries import skipped_by_write
from snapstore.results.writes import Applied, ConflictError
from snapstore.session import Session, StrPath
from snapstore.work import Work


class _Change:
    """The edits from one tree to another, sorted into those that the options let through and the rest."""

    def __init__(self, write: FolderTransaction, old: bytes, new: bytes) -> None:
        self._write = write
        session, objects = write.session, write.session.objects
        before, after = (sources.stored_view(session, objects.root(tree)) for tree in (old, new))
        self.views = before, after
        self.only = path_filter(write.options.paths, before, after)
        self.all = all_edits(objects.read_tree, old, new, self.only)
        self._links = SafeLinks(objects, write.folder, new, allow_protected=write.options.allow_protected)
        self.edits, self.skipped = self.screen(self.all)
        # Its other half is skipped even if the user has selected only the deletion.
        every = all_edits(objects.read_tree, old, new) if self.only.paths else self.all
        self.moved_to = move_finder(every, write.blobs)
        left_out = {item.path for item in (self.screen(every)[1] if self.only.paths else self.skipped)}
        self._left_out = [edit for edit in every if edit.path in left_out]

    def screen(self, edits: list[Edit]) -> tuple[list[Edit], list[SkippedPath]]:
        options = self._write.options
        return screened(
            edits,
            links=lambda edit: options.allow_links and self._links.allows(edit),
            protected=options.allow_protected,
        )

    def hazards(self, plan: Plan) -> Iterator[Hazard]:
        return hazards.needing_skipped(plan, self._left_out, self.moved_to, self._write.blobs)


def apply_between(
    session: Session, project: ProjectRef, old: StrPath, new: StrPath, options: WriteOptions, work: Work
) -> Applied:
    first, second = (sources.whole(session, ref, work) for ref in (old, new))
    if (first.exact is None) != (second.exact is None):
        message = f"only {old if first.exact else new} is exact, so its ignored files would count as changes"
        raise InputError("usage", message, "give two exact snapshots, or two ordinary ones")
    before, after = first.entry.id, second.entry.id
    with writing(session, project, project.folder, options, work) as write:
        change, private = _Change(write, before, after), private_bits.private_paths(session, second)
        notes = session.load_notes(refs.rules_of(session.objects, project, second))
        change.edits, _ = sparing_ignored(change.edits, notes or TreeNotes())
        plan = write.plan(
            change.edits, "the change", private=private, moved_to=change.moved_to, more_hazards=change.hazards
        )
        skipped = skipped_by_write(change.skipped, ())
        outcome = outcome_of(plan, None, after, skipped, _dependency_notices(plan), write.hazards)
        write.refuse_conflicts(outcome, "since that change")
        if plan.steps and not options.dry_run:
            record = Write("apply", write.folder, plan.steps, before=before, after=after)
            write.refuse_late_conflict(outcome, write.carry_out(record))
        return outcome


def apply_run(
    session: Session, ref: RunRef, tree: bytes | None, expect: str | None, options: WriteOptions, work: Work
) -> Applied:
    """`tree` chooses another of the run's results than its latest."""
    if options.branch is not None:
        return operations.branch.deliver(session, ref, tree, expect, options, work)
    folder = moved_projects.folder_of_run(session, ref.project, session.load_history(ref))
    with writing(session, ref.project, folder, options, work) as write:
        # Another apply may have moved the base while this one waited for the folder.
        run = session.load_history(ref)
        result = chosen_result(run, tree, expect)
        base = session.base_of(run, result)
        refuse_unless_seen(options, f"run {run.name}", identity(run, result, base))
        is_repeated = base == result.tree and run.applies and run.applies[0].result == result.number
        is_repeated = is_repeated and not run.base(session.objects.read_tree, result).uncertain
        if is_repeated and options.hunks is None and not options.dry_run:
            hint = use("undo", "reverses that", run=run.name)
            raise InputError("nothing_staged", f"run {run.name} has already been applied", hint)
        return _apply_result(write, run, result, base)


def _apply_result(write: FolderTransaction, run: RunHistory, result: Result, base: bytes) -> Applied:
    session, options, read = write.session, write.options, write.session.objects.read_tree
    change, in_base = _Change(write, base, result.tree), TreeTarget(read, session.objects.root(base))
    lineage = list(run.family.lineage(result))
    offered, doubtful = ignored_work.without_doubtful_deletions(change.edits, lineage, change.only)
    skipped = change.skipped + doubtful
    if result.git:
        offered, submodules = operations.git_hazards.without_moved_submodules(
            offered, result, write.folder, change.only
        )
        skipped += submodules
        if not change.only.paths:
            skipped += operations.git_hazards.committed_outside(session, result, write.folder)
    chosen = offered
    if options.hunks is not None:
        diff = Diff(*change.views, change.only)
        states = hunk_selection.chosen_states(session, diff, result.tree, options.hunks, write.work)
        chosen = selection.chosen_edits(offered, states)
        named = {*states, *(folder for path in states for folder in paths.parents(path))}
        skipped = [
            item
            for item in skipped
            if item.path in (named if item.reason is SkipReason.SUBMODULE else states)
        ]
    partial = {edit.path for edit in set(chosen) - set(offered)}

    taken_back, via = run.base(read, result).inherited(change.only)
    via = {path: states for path, states in via.items() if path not in partial}
    taken_back = taken_back if chosen == offered else []
    on_the_way = (edit for edit in taken_back if edit.path in via)
    edits, also_skipped = change.screen(waypoints.from_nearest(on_the_way, via, write.target))
    edits = sorted(waypoints.from_nearest(chosen, via, write.target) + edits, key=lambda edit: edit.path)
    write.check_seen(
        f"run {run.name}",
        identity(run, result, base),
        lambda: {edit.path: in_base.state(edit.path) for edit in edits},
    )

    marked = {path for each in lineage + run.results for path in each.marked}
    private = {path: bits for each in reversed(lineage) for path, bits in each.private.items()}
    uncertain = set(filter(change.only.selects, run.base(read, result).uncertain))
    # Even where the run has no change, the relative may have delivered something that the run has removed.
    unchanged = uncertain.difference(edit.path for edit in change.all) if chosen == offered else set()
    confirmed = (Edit(path, in_base.state(path), in_base.state(path)) for path in unchanged)
    taken_back = list({*taken_back, *confirmed})

    def more_hazards(plan: Plan) -> Iterator[Hazard]:
        yield from change.hazards(plan)
        yield from hazards.conflict_markers(plan, chosen, marked, write.blobs)
        for path in sorted(uncertain.intersection(step.path for step in plan.steps) | unchanged):
            yield Hazard("related_run", path, "a fork or a parent has applied its own version of this work")
        if plan.steps:
            yield from _lost_inheritance(write, run, result)
        if plan.steps and (result.git or result.unstored_repositories):
            written = {step.path for step in plan.steps}
            own = [edit for edit in chosen if edit.path in written]
            yield from operations.git_hazards.find(session, run, result, write.folder, own, change.moved_to)

    notes = session.load_notes(result.rules) or TreeNotes()
    plan = write.plan(
        edits,
        f"run {run.name}",
        private=PrivatePaths(private, notes.private),
        moved_to=change.moved_to,
        waypoints=via,
        heads=_git_heads(session, run, lineage),
        more_hazards=more_hazards,
    )
    if options.winner == "theirs":
        hunk_selection.refuse_partial_overwrite(plan, chosen, offered)
    reported = skipped_by_write(skipped + also_skipped, result.skipped, change.only)
    notices = write.notices() + _dependency_notices(plan)
    outcome = outcome_of(plan, run.name, result.tree, reported, notices, write.hazards)
    outcome = write.explained(outcome, edits, change.moved_to, via)
    write.refuse_conflicts(outcome, f"since run {run.name} started")

    left = {edit.path for edit in edits} - plan.received
    left |= {item.path for item in also_skipped} | {item.path for item in write.hazards}
    received = [edit for edit in chosen + taken_back if edit.path not in left]
    if options.dry_run or not received:
        return outcome
    record = Write(
        "apply",
        write.folder,
        plan.steps,
        after=result.tree,
        run=run.name,
        family=run.record.family,
        result=result.number,
        received=with_new_folders(received, in_base.state),
        partial=sorted(partial),
        is_complete=outcome.complete,
        completes=chosen == change.all and not (left or change.only.paths),
    )
    write.refuse_late_conflict(outcome, write.carry_out(record, run.ref))
    return outcome


def _git_heads(session: Session, run: RunHistory, lineage: list[Result]) -> set[GitHead | None]:
    """Where the staged work was recorded. A follow-up on another branch does not make it that branch's."""
    heads: set[GitHead | None] = set()
    for each in lineage:
        # Only these are scans of the project, and where one carries no work, none is older.
        if each.origin == "rebase" or each is lineage[-1]:
            if run.applies and run.applies[0].number > each.number:
                return heads | {run.applies[0].git_head}
            heads.add((session.load_notes(each.rules) or TreeNotes()).git_head)
            if each.tree == each.base:
                break
    return heads


def _lost_inheritance(write: FolderTransaction, run: RunHistory, result: Result) -> Iterator[Hazard]:
    """A fork may need its parent's work, which `git stash` or a restore can take out of the project again."""
    objects = write.session.objects
    in_result = TreeTarget(objects.read_tree, objects.root(result.tree))
    for path, edit in run.base(objects.read_tree, result).delivered_by_relatives().items():
        before, present, wanted = map(content_of, (edit.old, write.target.state(path), in_result.state(path)))
        if present == before != wanted and not is_folder(edit.new or edit.old):
            yield Hazard("related_run", path, "the project has lost this work of a fork or a parent again")


def identity(run: RunHistory, result: Result, base: bytes) -> object:
    """All of a run that an apply or a delivery depends on, for the `seen` token."""
    in_git = [(work.head, sorted((name, ref.id) for name, ref in work.refs.items())) for work in result.git]
    return run.record.number, base, result.tree, in_git


def chosen_result(run: RunHistory, tree: bytes | None, expect: str | None) -> Result:
    latest = run.require_result()
    result = next((each for each in reversed(run.results) if tree in (None, each.tree)), None)
    if result is None:
        raise _unexpected(run.name, f"{(tree or b'').hex()[:12]} is not a result of run {run.name}")
    # The project has moved on from an outdated result, which would now write less than was reviewed.
    newest = max([run.family.last_rebase(latest), *(write.result for write in run.applies)])
    if result is not latest and result.number < newest:
        raise _unexpected(run.name, f"run {run.name} has newer work than the result {result.tree.hex()[:12]}")
    if expect is not None:
        check_expected(run.name, result.tree, expect)
    return result


def check_expected(name: str, result: bytes, expect: str) -> None:
    if not naming.looks_like_id(expect):
        message = f"--expect takes a tree id, not '{expect}'"
        raise InputError("usage", message, "give at least 8 digits of the result's id")
    if not result.hex().startswith(expect.lower()):
        raise _unexpected(name, f"the result of run {name} is {result.hex()[:12]}, not {expect[:12]}")


def _unexpected(name: str, cause: str) -> ConflictError:
    hint = use("diff", "shows what is staged now", run=name)
    return ConflictError("unexpected_result", f"{cause}; nothing was applied", hint)


def _dependency_notices(plan: Plan) -> tuple[Notice, ...]:
    changed = [step.path for step in plan.steps if step.new and dependencies.is_manifest(step.path)]
    if not changed:
        return ()
    named = paths.listed(sorted(changed, key=len), 1)
    message = f"this changes {named}, so dependencies may need installing in the project"
    return (notice("dependencies_changed", message, *changed),)
