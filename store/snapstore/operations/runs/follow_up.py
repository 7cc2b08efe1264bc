"""`--continue`: merges the project's present state into a run's result, so that the run can go on."""

import os
import time
from collections.abc import Callable

from msgspec.structs import replace

from snapstore import operations, pause, platforms
from snapstore.compare.edits import all_edits, has_kind
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import InputError, os_errors
from snapstore.folder import dependencies
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rules import RuleBook, RuleOptions
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import runs, transitions
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRecord, RunRef, SandboxRecord, WorkspaceState
from snapstore.history.transitions import OvertakenError
from snapstore.history.tree_notes import TreeNotes
from snapstore.notices import notice
from snapstore.objects import paths
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.operations.runs import (
    copy_out,
    loans,
    new_sandbox,
    policies,
    rebase,
    release,
    run_base,
    run_control,
    sensitive_paths,
    withholding,
)
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.operations.runs.loans import Decision
from snapstore.operations.runs.run_base import Start
from snapstore.operations.runs.run_options import RunOptions
from snapstore.operations.runs.sensitive_paths import SensitivePaths
from snapstore.operations.runs.withholding import Earlier
from snapstore.operations.snapshots import moved_projects, sources
from snapstore.operations.writes.write_plans import conflicts_of, counted
from snapstore.remedies import use, use_option
from snapstore.results.runs import CopyIn
from snapstore.results.writes import ConflictError
from snapstore.sandbox import resolution
from snapstore.session import Session
from snapstore.work import Monitor, Work
from snapstore.workspace import kinds
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Contents, Loan, delete_quietly


def continue_run(session: Session, ref: RunRef, options: RunOptions, monitor: Monitor) -> CopyIn:
    with os_errors(), run_control.locking(session, ref):
        run = session.load_run(ref)
        _check(session, ref, run)
        plan, notices = new_sandbox.plan(session, ref.project, options, run)
        plan = plan._replace(former_location=run.first_location)
        keeps_sandbox, only_there = _collect_work(session, ref, monitor)
        if keeps_sandbox:
            _check_same_sandbox(session, ref, plan)
        elif kinds.of_run(session, run).has_files:
            message = f"the kept sandbox of run {ref.name} no longer matches its result, so it gets a new one"
            notices += (notice("new_sandbox", message),)
        may_stall = plan.may_stall or kinds.of_run(session, run).may_stall
        try:
            with session.working(*monitor, transfer=may_stall) as work:
                report = _continue(session, ref, options, plan, keeps_sandbox, only_there, work)
        except OvertakenError:
            message = f"run {ref.name} was copied out or applied meanwhile; nothing was changed"
            raise ConflictError("unexpected_result", message, "run the command again") from None
    return replace(report, notices=notices + report.notices)


def _check(session: Session, ref: RunRef, run: RunRecord) -> None:
    runs.require_not_discarded(run)
    if not run.can_be_continued:
        message = f"run {run.name} was made by `snap tasks`, and cannot be continued"
        raise InputError("usage", message, use_option("starts a new run from its result", fork=run.name))
    folder = moved_projects.folder_of_run(session, ref.project, session.load_history(ref))
    if folder != ref.project.folder:
        message = f"run {run.name} belongs to the folder {paths.printable(folder)}"
        raise InputError("usage", message, "continue it from there")


def _collect_work(session: Session, ref: RunRef, monitor: Monitor) -> tuple[bool, InputError | None]:
    """Stages what the sandbox holds. Returns whether the run can go on there, and why it would have to."""
    run = session.load_run(ref)
    if run.sandbox is None:
        return False, None
    copied = copy_out.from_workspace(session, ref, CopyOutOptions(is_last=True), monitor)
    history = session.load_history(ref)
    keeps_sandbox = history.latest is history.in_workspace and kinds.of_run(session, run).has_files
    if copied.complete and not copied.needs_sandbox:
        return keeps_sandbox, None
    remedy = use("copy_out", "lists it, and says what to do", run=ref.name)
    error = InputError("damaged_workspace", copy_out.left_behind(ref, copied), remedy)
    # An update leaves the run's edits around a package alone, so a follow-up can undo them.
    if not keeps_sandbox or any(i.incomplete and i.reason != "outside_project" for i in copied.skipped):
        raise error
    return True, error


def _check_same_sandbox(session: Session, ref: RunRef, plan: WorkspacePlan) -> None:
    sandbox = runs.require_sandbox(session.load_run(ref))
    earlier = policies.decode_options(sandbox.options)
    then = resolution.resolve_workspace(policies.places_of(session, ref.project), earlier).policy.workspace
    now, options = plan.policy, plan.options
    for flag, is_changed in (
        ("--deps", then.deps.value != now.deps.value),
        ("--git", then.git.value != now.git.value),
        ("--with", earlier.with_paths != options.with_paths),
        ("--setup", then.setup.value != now.setup.value),
        ("--copy", options.copy not in (earlier.copy, sandbox.copy)),
        ("--image", earlier.image != options.image),
        ("--provider", earlier.provider not in (None, options.provider)),
        ("--to", plan.to is not None),
        ("--no-workspace", not plan.is_wanted),
    ):
        if is_changed:
            message = f"run {ref.name} has kept its sandbox, so its {flag} cannot change"
            remedy = use("stop", "releases it, and the work stays staged", run=ref.name)
            raise InputError("usage", message, remedy)


def _continue(
    session: Session,
    ref: RunRef,
    asked: RunOptions,
    plan: WorkspacePlan,
    keeps_sandbox: bool,
    only_there: InputError | None,
    work: Work,
) -> CopyIn:
    project, objects, run = ref.project, session.objects, session.load_history(ref)
    latest = run.latest
    notes = session.load_notes(latest.rules) or TreeNotes()
    is_apart = run.record.started_empty or bool(notes.revision)
    reason = operations.git_work.reason_to_stay(run, notes.git_head) if latest.git and not is_apart else None
    rules = plan.rules(replace(notes.options, withheld=()).with_later(asked.rules))
    earlier = Earlier(objects.root(session.base_of(run)))
    if is_apart or reason:
        own_base = RunOptions(source=replace(latest, tree=session.base_of(run)))
        present = run_base.record(session, project, own_base, rules, work, earlier)
    else:
        present = _present_state(session, run, rules, earlier, work)
    withholding.refuse_if_changed(session, run.name, earlier.base.id, latest.tree, present)
    merged, marked = _merged(session, run, present, asked.markers, work)
    git = operations.git_work.caught_up(session, run, work) if latest.git and present.scan else latest.git
    start = present._replace(
        view=sources.stored_view(session, merged),
        private=PrivatePaths(latest.private, present.notes.private),
        ignored=latest.ignored,
        git=git,
        delivered=run.family.delivered_commits,
    )
    kept = run_base.keeping_staged_files(session, run, latest, present.notes)
    result = latest.followed_by(
        "rebase",
        merged.id,
        base=present.view.root.id,
        rules=present.notes_id,
        options=kept,
        marked=marked,
        git=git,
    )
    options, labels = policies.encode_for_follow_up(plan.options), {**run.record.labels, **asked.labels}
    pause.point("continue.merged")

    def commit(record: SandboxRecord, found: SensitivePaths) -> None:
        with objects.database.writing() as transaction:
            transitions.rebase(transaction, run, result, sandbox=record, options=options, labels=labels)
            sensitive_paths.remember(transaction, project, found)

    notices, decision = [], Decision()
    if keeps_sandbox:
        sandbox = runs.require_sandbox(run.record)
        if sandbox.lending:
            decision = loans.decide(session, project, start, plan._replace(typed_paths=[]), work)
            policies.require_trust_for_secrets(session, project, decision.listed_secrets)
        if _shows_hidden(session, run.record, latest.tree, start, decision.loan):
            if only_there:
                raise only_there
            message = (
                f"the kept sandbox of run {run.name} has files that are hidden now, so it gets a new one"
            )
            keeps_sandbox, notices = False, [notice("new_sandbox", message)]
    if keeps_sandbox:
        report = _update_sandbox(session, run, plan, start, decision, commit, work)
    else:
        release.save_home(session, run.record, kinds.of_run(session, run.record))
        with new_sandbox.provided(session, project, plan, start, work) as (sandbox, found, report):
            commit(sandbox, found)
        delete_quietly(kinds.of_run(session, run.record))
    stays = [notice("edits_left_out", f"run {run.name} goes on without your later edits, since {reason}")]
    return replace(report, notices=(*notices, *report.notices, *(stays if reason else ())))


def _shows_hidden(session: Session, run: RunRecord, tree: bytes, start: Start, loan: Loan) -> bool:
    """Whether a kept sandbox has something hidden that an update of its files would not take away."""
    sandbox, hidden = runs.require_sandbox(run), start.hidden
    if (lending := sandbox.lending) is None:
        return False
    strict, workspace = hidden.sparing_tools(), kinds.of_run(session, run)
    if any(strict.hides(path, True) for path in {*sandbox.extras} - {*loan.paths}):
        return True
    if sandbox.package and not (loan.monorepo and {*sandbox.lent_outside} <= {*loan.outside_paths}):
        return True
    # A guest keeps no list of the files in its lent folders.
    if any(
        not workspace.folder or workspace.change_time(path) for path in {*loan.all_masked} - {*lending.masked}
    ):
        return True
    if not lending.repositories:
        return False
    # The run may have staged such a file, which leaves an object that no commit names.
    edits = all_edits(session.objects.read_tree, tree, start.view.root.id)
    return not loan.repositories or any(edit.new is None and hidden.hides(edit.path) for edit in edits)


def _present_state(
    session: Session, run: RunHistory, rules: RuleOptions, earlier: Earlier, work: Work
) -> Start:
    ref, base = run.ref, earlier.base.id
    present = run_base.record(session, ref.project, RunOptions(), rules, work, earlier)
    # A file of the base that only Git's rules ignore has not been deleted, so it stays part of the run.
    ignored, excluded = RuleBook(present.notes), RuleBook(present.notes.without_git())
    hidden = tuple(
        literal_pattern(edit.path)
        for edit in all_edits(session.objects.read_tree, base, present.view.root.id)
        if edit.new is None
        and not has_kind(edit.old, Kind.DIRECTORY)
        and os.path.isfile(os.path.join(ref.project.folder, edit.path))
        and ignored.ignoring_pattern(edit.path, False)
        and not excluded.ignoring_pattern(edit.path, False)
        and not present.hidden.hides(edit.path)
    )
    rules = rules.with_later(RuleOptions(include=hidden))
    return run_base.record(session, ref.project, RunOptions(), rules, work, earlier) if hidden else present


def _merged(
    session: Session, run: RunHistory, present: Start, markers: bool, work: Work
) -> tuple[TreeEntry, list[bytes]]:
    """Also returns the files that got conflict markers."""
    tree, plan = rebase.onto(session, run, present.view.root, work, merge=True, markers=markers)
    if conflicts := conflicts_of(item for item in plan.conflicts if item.reason != "marked"):
        message = f"{counted(conflicts)} changed both here and in run {run.name}; nothing was changed"
        ways = [use_option("goes on without your edits", fork=run.name)]
        can_mark = plan.moved_to or any(item.reason in ("edited_both", "added_both") for item in conflicts)
        if can_mark and not markers:
            effect = "writes conflict markers for the command to resolve"
            ways.insert(0, use_option(effect, on_conflict="markers"))
        raise rebase.refusal(run, plan, message, *ways)
    return session.objects.root(tree), [item.path for item in plan.conflicts]


def _update_sandbox(
    session: Session,
    run: RunHistory,
    plan: WorkspacePlan,
    start: Start,
    decision: Decision,
    commit: Callable[[SandboxRecord, SensitivePaths], None],
    work: Work,
) -> CopyIn:
    """Updates a kept workspace. The paths to write are recorded first, so a kill midway does no harm."""
    objects, project, root = session.objects, run.ref.project, start.view.root
    sandbox, workspace = runs.require_sandbox(run.record), kinds.of_run(session, run.record)
    found = sensitive_paths.search(session, project, start.view, work, start.searched)
    outdated = [*sandbox.outdated, *all_edits(objects.read_tree, run.latest.tree, root.id)]
    wanted = TreeTarget(objects.read_tree, root)
    # A lent folder that the user no longer ignores has become part of the project.
    rules = RuleBook(start.notes)
    adopted = {
        path for path in sandbox.extras if wanted.state(path) and not rules.ignoring_pattern(path, True)
    }
    record = replace(
        new_sandbox.with_sensitive_paths(sandbox, found, project, decision.loan),
        options=policies.encode_options(plan.options),
        reusable=sandbox.reusable and plan.may_reuse,
        outdated=outdated,
        lending=sandbox.lending and replace(sandbox.lending, masked=decision.loan.all_masked),
        extras=[path for path in sandbox.extras if path not in adopted],
        lent={path: how for path, how in sandbox.lent.items() if path not in adopted},
        last_seen=WorkspaceState(root.id, time.time_ns(), platforms.boot_id()),
    )

    def before_writing() -> None:
        commit(record, found)
        pause.point("continue.recorded")

    contents = Contents(root, start.notes, start.notes_id, start.private, project.folder, decision.loan)
    unwritten = [edit.path for edit in sandbox.outdated]
    filled = workspace.update(objects.root(run.latest.tree), unwritten, contents, before_writing, work)
    with objects.database.writing() as transaction:
        seen = WorkspaceState(root.id, time.time_ns(), platforms.boot_id())
        transitions.update_sandbox(transaction, run.ref, outdated=[], last_seen=seen)
    notices, extras = decision.notices, set(record.extras)
    lacking = [os.fsdecode(path) for path in decision.loan.paths if not paths.is_within(path, extras)]
    lacking += (os.fsdecode(path) for path in decision.loan.outside_paths if path not in record.lent)
    if lacking:
        message = (
            f"the kept sandbox lacks {', '.join(lacking[:3])}; only a new sandbox can be lent more paths"
        )
        notices += (notice("not_lent", message, *lacking),)
    if manifest := next(filter(dependencies.is_manifest, (edit.path for edit in outdated)), None):
        message = f"you have changed {paths.printable(manifest)}, so the sandbox may lack dependencies"
        notices += (notice("dependencies_changed", message, manifest),)
    filled = filled._replace(leftovers=[], lent=record.lent)
    report = new_sandbox.report(project, start, found, Decision(notices=notices), filled)
    return replace(report, copy=record.copy, transferred_bytes=workspace.transferred_bytes())
