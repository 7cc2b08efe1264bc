"""Copy-in: starts a run, from the project, from a stored tree, or as a fork of another run."""

from msgspec.structs import replace

from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore import stored_trees
from snapstore.history import runs, transitions
from snapstore.history.family import Result
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.notices import Notice, notice
from snapstore.operations.runs import (
    copy_out,
    loans,
    new_sandbox,
    policies,
    run_base,
    sensitive_paths,
    withholding,
)
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.operations.runs.run_base import Start
from snapstore.operations.runs.run_options import RunOptions
from snapstore.operations.runs.withholding import Earlier
from snapstore.remedies import use
from snapstore.results.runs import CopyIn
from snapstore.session import Session
from snapstore.work import Monitor, Work
from snapstore.workspace import kinds
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Filled


def copy_in(
    session: Session,
    project: ProjectRef,
    options: RunOptions,
    monitor: Monitor,
    gathering: RunHistory | None = None,
) -> tuple[RunRef, CopyIn]:
    """For a task, `gathering` is the run whose latest result it starts from."""
    with os_errors():
        options, plan, parent, notices = _prepare(session, project, options, dry_run=False)
    with session.working(*monitor, transfer=plan.may_stall) as work:
        earlier = _earlier(session, parent or gathering, options)
        start = run_base.record(session, project, options, plan.rules(options.rules), work, earlier)
        first = Result("copy_in", start.view.root.id, base=start.view.root.id, rules=start.notes_id)
        if parent is not None and isinstance(forked := options.source, Result):
            kept = run_base.keeping_staged_files(session, parent, forked, start.notes)
            first = forked.followed_by("copy_in", start.view.root.id, rules=start.notes_id, options=kept)
            if first.tree != forked.tree:
                first = replace(first, base=_base_of_fork(session, parent, forked, start, work))
            start = start._replace(git=forked.git, delivered=parent.family.delivered_commits)
        with (
            new_sandbox.provided(session, project, plan, start, work) as (sandbox, found, report),
            session.objects.database.writing() as transaction,
        ):
            ref = transitions.start(
                transaction,
                project,
                options.name,
                first,
                kind=options.kind,
                sandbox=sandbox,
                provider=plan.options.provider or "local",
                labels=options.labels,
                options=policies.encode_for_follow_up(plan.options),
                parent=parent.ref if parent else None,
                started_empty=not options.upload,
            )
            sensitive_paths.remember(transaction, project, found)
    return ref, replace(report, notices=notices + report.notices)


def preview(session: Session, project: ProjectRef, options: RunOptions, work: Work) -> CopyIn:
    options, plan, parent, notices = _prepare(session, project, options, dry_run=True)
    earlier = _earlier(session, parent, options)
    start = run_base.find(session, project, options, plan.rules(options.rules), work, earlier)
    decision = loans.decide(session, project, start, plan, work)
    found = sensitive_paths.search(session, project, start.view, work, start.searched)
    filled = Filled(lent=dict.fromkeys([*decision.loan.all_paths, *decision.loan.outside_paths], "planned"))
    report = new_sandbox.report(project, start, found, decision, filled)
    return replace(report, notices=notices + report.notices)


def _earlier(session: Session, run: RunHistory | None, options: RunOptions) -> Earlier | None:
    if run is None or not isinstance(options.source, Result):
        return None
    base = session.objects.root(session.base_of(run, options.source))
    return Earlier(base, has_seen_base=run.record.kind != "integration")


def _base_of_fork(session: Session, parent: RunHistory, forked: Result, start: Start, work: Work) -> bytes:
    """What the fork's tree has lost to a new rule must leave its base too, or it would count as deleted."""
    base = session.base_of(parent, forked)
    withholding.refuse_if_changed(session, parent.name, base, forked.tree, start)
    with session.ingest(work) as ingest:
        root = stored_trees.without(
            ingest.read_tree, session.objects.root(base), start.notes.options.withheld, ingest.add_tree
        )
        ingest.commit()
    return root.id


def _prepare(
    session: Session, project: ProjectRef, options: RunOptions, *, dry_run: bool
) -> tuple[RunOptions, WorkspacePlan, RunHistory | None, tuple[Notice, ...]]:
    """For a fork, the options that it returns have the parent's result as their source."""
    if options.name is not None:
        with session.objects.database.reading() as transaction:
            runs.check_name_is_free(transaction, project, options.name)
    parent, notices = None, _warn_of_unapplied_work(session, project, options.source)
    if options.fork is not None:
        parent, forked = _parent(session, project, options.fork, may_copy_out=not dry_run)
        options = replace(options, fork=None, source=forked)
    plan, lost = new_sandbox.plan(
        session, project, options, parent.record if parent else None, dry_run=dry_run
    )
    return options, plan, parent, notices + lost


def _parent(
    session: Session, project: ProjectRef, word: str, *, may_copy_out: bool
) -> tuple[RunHistory, Result]:
    name, number = runs.split_result_ref(word.removesuffix("@result"))
    if "@" in name:
        message = f"--fork takes a run or one of its results, not {word}"
        raise InputError("usage", message, "give NAME or NAME@N")
    with session.objects.database.reading() as transaction:
        run = RunHistory(transaction, project, runs.load_named(transaction, project, name))
    is_idle = run.latest is run.in_workspace and not runs.is_running(session.objects.layout, project, name)
    if may_copy_out and number is None and is_idle and kinds.of_run(session, run.record).has_files:
        # Its workspace may have been edited since the last copy-out.
        copy_out.from_workspace(session, run.ref, CopyOutOptions(), Monitor())
    with session.objects.database.reading() as transaction:
        run = RunHistory.load(transaction, run.ref)
        runs.require_not_discarded(run.record)
        result = run.require_result() if number is None else run.at_index(transaction, number)
    if result.moved_away and result is run.latest and run.record.sandbox is not None:
        message = f"run {name} may have moved a file into an ignored path, which its result lacks"
        remedy = use("copy_out", "says how to get that file back; do that first", run=name)
        raise InputError("usage", message, remedy)
    return run, result


def _warn_of_unapplied_work(session: Session, project: ProjectRef, tree: object) -> tuple[Notice, ...]:
    if not isinstance(tree, str):
        return ()
    name, _, which = tree.removesuffix(":").partition("@")
    with session.objects.database.reading() as transaction:
        record = runs.find_run(transaction, project, name)
        run = RunHistory(transaction, project, record) if record else None
    if run is None or not any(run.staged(session.objects.read_tree)) or which in ("base", "start"):
        return ()
    word = f"{name}@{which}" if which.isdigit() else name
    message = f"with --from, applying this run leaves out the work of run {name}"
    return (notice("parent_left_out", f"{message}; `--fork {word}` delivers both"),)
