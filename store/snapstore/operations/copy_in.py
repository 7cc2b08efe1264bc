"""Copy-in: starts a run, from the project, from a stored tree, or as a fork of another run."""

from collections.abc import Mapping
from threading import Event
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.errors import Hint, InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history import naming, runs, transitions
from snapstore.history.family import Result
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunKind, RunRef
from snapstore.operations import copy_out, loans, new_sandbox, policies, run_base, sensitive_paths
from snapstore.operations.new_sandbox import Order, Plan
from snapstore.operations.run_base import Source
from snapstore.results.runs import CopyIn
from snapstore.session import Session
from snapstore.work import ProgressCallback, Work
from snapstore.workspace import kinds
from snapstore.workspace.protocol import Filled


class Request(NamedTuple):
    source: Source
    order: Order
    name: str | None = None
    fork: str | None = None
    """`RUN` or `RUN@N`."""
    labels: Mapping[str, str] | None = None
    kind: RunKind = "command"


class _Prepared(NamedTuple):
    source: Source
    plan: Plan
    parent: RunHistory | None
    warnings: tuple[str, ...]


def copy_in(
    session: Session,
    project: ProjectRef,
    request: Request,
    progress: ProgressCallback | None,
    cancel: Event | None,
) -> tuple[RunRef, CopyIn]:
    with os_errors():
        source, plan, parent, warnings = _prepare(session, project, request, dry_run=False)
    with session.working(progress, cancel, transfer=plan.wish.choice.may_stall) as work:
        base, notes_id = run_base.record(session, project, source, work)
        first = Result("copy_in", base.view.root.id, base=base.view.root.id, rules=notes_id)
        if parent is not None and isinstance(forked := source.tree, Result):
            options = run_base.keeping_staged_files(session, parent, forked, base.notes)
            first = replace(first, parent=forked.number, base=None, options=options, private=forked.private)
        with (
            new_sandbox.provided(session, project, plan, base, notes_id, work) as provided,
            session.objects.database.writing() as transaction,
        ):
            ref = transitions.start(
                transaction,
                project,
                request.name,
                first,
                kind=request.kind,
                sandbox=provided.record,
                provider=plan.options.provider or "local",
                labels=request.labels,
                options=policies.encode_for_follow_up(plan.options),
                fork_of=parent.ref if parent else None,
                started_empty=not source.upload,
            )
            sensitive_paths.remember(transaction, project, provided.found)
    return ref, replace(provided.report, warnings=warnings + provided.report.warnings)


def preview(session: Session, project: ProjectRef, request: Request, work: Work) -> CopyIn:
    source, plan, _, warnings = _prepare(session, project, request, dry_run=True)
    base = run_base.find(session, project, source, work, None)
    decision = loans.decide(session, project, base, plan.wish, work)
    found = sensitive_paths.search(session, project, base.view, work, stored=False)
    report = new_sandbox.report(
        project, base, found, decision, Filled(lent=dict.fromkeys(decision.loan.all_paths, "planned")), 0
    )
    return replace(report, warnings=warnings + report.warnings)


def _prepare(session: Session, project: ProjectRef, request: Request, *, dry_run: bool) -> _Prepared:
    source, parent, earlier = request.source, None, None
    _check(session, project, request)
    warnings = _warn_of_unapplied_work(session, project, source.tree)
    if request.fork is not None:
        parent, forked = _parent(session, project, request.fork, may_copy_out=not dry_run)
        source = source._replace(tree=forked)
        earlier, warnings = policies.earlier_options(parent.record, request.order.options)
    order = request.order._replace(is_empty=True) if parent and parent.record.started_empty else request.order
    plan = new_sandbox.plan(session, project, order, earlier, dry_run=dry_run)
    source = source._replace(options=replace(source.options, tracked=plan.wish.policy.tracked.value))
    return _Prepared(source, plan, parent, warnings)


def _check(session: Session, project: ProjectRef, request: Request) -> None:
    options, tree, upload = request.source
    is_fork = request.fork is not None
    for is_wrong, message in (
        (tree is not None and not upload, "--from and --no-upload exclude each other"),
        (is_fork and (tree is not None or not upload), "--fork takes no --from or --no-upload"),
        (
            (is_fork or tree is not None) and options != RuleOptions(),
            f"--{'fork' if is_fork else 'from'} takes no options that exclude or include paths",
        ),
    ):
        if is_wrong:
            raise InputError(
                "usage", message, Hint("leave one of them out", "`snap in --help` shows the usage")
            )
    if request.name is not None:
        naming.check_name(request.name, "run")
        with session.objects.database.reading() as transaction:
            runs.check_name_is_free(transaction, project, request.name)


def _parent(
    session: Session, project: ProjectRef, word: str, *, may_copy_out: bool
) -> tuple[RunHistory, Result]:
    name, number = runs.split_result_ref(word.removesuffix("@result"))
    if "@" in name:
        raise InputError(
            "usage", f"--fork takes a run or one of its results, not {word}", "give NAME or NAME@N"
        )
    with session.objects.database.reading() as transaction:
        run = RunHistory(transaction, project, runs.load_named(transaction, project, name))
    is_idle = run.latest is run.in_workspace and not runs.is_running(session.objects.layout, project, name)
    if may_copy_out and number is None and is_idle and kinds.of_run(session, run.record).has_files:
        # Its workspace may have been edited since the last copy-out.
        copy_out.from_workspace(session, run.ref, copy_out.Options(), None, None)
    with session.objects.database.reading() as transaction:
        run = RunHistory.load(transaction, run.ref)
        runs.require_not_discarded(run.record)
        result = run.require_result() if number is None else run.at_index(transaction, number)
    if result.moved_away and result is run.latest and run.record.sandbox is not None:
        message = f"run {name} may have moved a file into an ignored path, which its result lacks"
        raise InputError("usage", message, f"run `snap out {name}` first; it says how to get that file back")
    return run, result


def _warn_of_unapplied_work(session: Session, project: ProjectRef, tree: object) -> tuple[str, ...]:
    if not isinstance(tree, str):
        return ()
    name, _, which = tree.removesuffix(":").partition("@")
    with session.objects.database.reading() as transaction:
        record = runs.find_run(transaction, project, name)
        run = RunHistory(transaction, project, record) if record else None
    if run is None or not any(run.staged(session.objects.read_tree)) or which in ("base", "start"):
        return ()
    word = f"{name}@{which}" if which.isdigit() else name
    return (
        f"with --from, applying this run leaves out the work of run {name}; `--fork {word}` delivers both",
    )
