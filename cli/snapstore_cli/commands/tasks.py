"""`tasks`."""

import shlex
import signal
from collections.abc import Callable
from functools import cache, partial

from snapstore import (
    Applied,
    ConflictError,
    InputError,
    Notice,
    Progress,
    QueueInfo,
    SnapstoreError,
    TaskBoard,
)
from snapstore_cli import exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, group, option, positional, switch
from snapstore_cli.output import documents, notices, text
from snapstore_cli.runs import sandbox_options, task_view, workspace_options
from snapstore_cli.writing import branches, review, writes

_SUBJECTS = {"add": "FILE", "retry": "ID", "log": "ID"}


def _add(context: Context, board: TaskBoard) -> None:
    notices.tell_notices(context.console, board.enqueue(context.args.subject, update=False))
    report = board.status()
    totals = task_view.totals(report.tasks) or "no tasks"
    context.console.result(report, notice=f"Queued: {totals}; `snap tasks run` starts them")


def _retry(context: Context, board: TaskBoard) -> None:
    task = board.retry(context.args.subject, project_id=context.args.project_id)
    news = f"Task {task.task_id} is pending again; `snap tasks run` starts it"
    context.console.result(board.status(), notice=news)


def _clear(context: Context, board: TaskBoard) -> None:
    news = f"Forgot {text.count(board.clear(), 'task')}; what they staged is still there"
    context.console.result(board.status(), notice=news)


def _log(context: Context, board: TaskBoard) -> None:
    task = board.status().find(context.args.subject, project_id=context.args.project_id)
    if task.log is None or not task.log.exists():
        message = f"task {task.task_id} has no log yet"
        raise InputError("unknown_path", message, "`snap tasks status` says why")
    if context.args.json:
        raise context.usage_error("a log is raw bytes; `tasks status --json` gives its path")
    with task.log.open("rb") as log:
        if context.console.is_terminal:
            context.console.print(text.safe_line(line.rstrip(b"\r\n")) for line in log)
        else:
            context.console.write(iter(partial(log.read, 1 << 16), b""))


def _status(context: Context, board: TaskBoard, **more: object) -> None:
    console, report = context.console, board.status()
    if context.args.json or not report.tasks:
        console.result(documents.merged(report, more), notice="No tasks; `snap tasks add FILE` queues some")
        return
    is_asked_for = context.args.action == "status"
    console.print(task_view.summary(report, console.paint, is_whole=is_asked_for), page=is_asked_for)
    if failed := next((task for task in report.tasks if task.status == "failed"), None):
        words = [failed.task_id]
        if sum(task.task_id == failed.task_id for task in report.tasks) > 1:
            words += ["--project-id", failed.project_id or failed.project]
        id = shlex.join(words)
        console.advise(f"`snap tasks log {id}` shows its output; `snap tasks retry {id}` queues it")
    for project in (each for each in report.projects if is_asked_for and each.branch):
        label = task_view.project_label(project.project_id, project.project)
        console.notice(f"The work of {label} is on the branch {text.safe(project.branch or '')}")
    for project in (each for each in report.projects if each.pending or each.held_back):
        is_here = project.folder == context.project.folder
        place = "" if is_here else f"-C {shlex.quote(str(project.folder))} "
        commands = f"`snap {place}diff --run {project.run}` shows them, and `apply` applies them"
        console.notice(f"Staged {text.count(project.pending + project.held_back, 'change')}: {commands}")
        if project.held_back:
            console.advise(notices.how_to_apply_held_back(f"{place}{project.run}"))


def _run(context: Context, board: TaskBoard) -> int:
    args, console = context.args, context.console
    if args.branch is None and (args.message is not None or args.force):
        raise context.usage_error("--message and --force need --branch")
    if args.subject is not None:
        notices.tell_notices(console, board.enqueue(args.subject, update=True))
    options = sandbox_options.options(context, context.project)
    policies = board.policies(options)
    for project, policy in policies:
        sandbox_options.obtain_trust(context, project, policy)
    if args.ray is None:
        console.notice(
            *dict.fromkeys(sandbox_options.enforced(policy) for _, policy in policies if not policy.refusal)
        )
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler)
    tell_once = cache(console.notice)

    def tell_of_waiting(progress: Progress) -> None:
        if progress.phase == "waiting":
            tell_once("Waiting for another snap command")

    def tell_of_nodes(notice: Notice) -> None:
        if notice.kind == "nodes_ready":
            console.notice(notice.message)
        else:
            notices.tell_notices(console, [notice])

    deliveries: list[tuple[QueueInfo, Applied | SnapstoreError]] = []
    with task_view.following(console, board.status()) as on_change:
        report = board.run(
            jobs=args.jobs,
            sandbox=options,
            timeout=None if args.timeout is None else args.timeout.total_seconds(),
            merge=args.merge,
            source=args.source,
            branch=args.branch,
            message=args.message,
            force=args.force,
            accept=args.accept,
            ray=args.ray,
            remote=args.remote,
            on_notice=tell_of_nodes,
            on_change=on_change,
            on_delivery=lambda staged, outcome: deliveries.append((staged, outcome)),
            progress=tell_of_waiting,
        )
    code = exits.DONE if all(project.complete for project in report.projects) else exits.INCOMPLETE
    applies: list[documents.Document] = []
    for staged in report.projects if args.yes or args.branch is not None else ():
        if not staged.complete:
            label = task_view.project_label(staged.project_id, staged.project)
            what = f"nothing was applied to {label}" if args.branch is None else f"{label} was not delivered"
            console.warn(f"{what}, since not all of its tasks completed", kind="not_applied")
        elif args.branch is None and (applied := _apply(context, staged)) is not None:
            code = max(code, _report(context, staged, applied, applies))
    for staged, outcome in deliveries:
        code = max(code, _report(context, staged, outcome, applies))
    _status(context, board, applies=applies)
    return code


def _apply(context: Context, staged: QueueInfo) -> Applied | ConflictError | None:
    is_current = staged.project == context.project.name
    project = context.project if is_current else context.store.project(staged.folder)
    # Work that is on a branch no longer counts as staged, but the folder may still lack it.
    if not (staged.pending or staged.held_back or (staged.branch and any(project.run(staged.run).diff()))):
        return None
    try:
        return project.run(staged.run).apply(merge=context.args.merge, accept=context.args.accept)
    except ConflictError as error:
        return error


def _report(
    context: Context, staged: QueueInfo, outcome: Applied | SnapstoreError, applies: list[documents.Document]
) -> int:
    console, label = context.console, task_view.project_label(staged.project_id, staged.project)
    if context.args.branch is not None:
        console.notice(f"{label}:")
    if isinstance(outcome, Applied):
        code = review.report(console, outcome, f"{label}: applied", as_json=False)
        applies.append(documents.merged({"project": staged.project}, outcome))
        return code
    planned = outcome.outcome if isinstance(outcome, ConflictError) else None
    applies.append(documents.merged({"project": staged.project}, planned or documents.error(outcome)))
    return notices.report_error(console, outcome, as_json=False)


_ACTIONS: dict[str, Callable[[Context, TaskBoard], int | None]] = {
    "add": _add,
    "run": _run,
    "status": _status,
    "retry": _retry,
    "log": _log,
    "clear": _clear,
}


@command(
    "snap tasks run plan.json --jobs 4",
    choice("action", _ACTIONS, "add FILE, run [FILE], status, retry ID, log ID or clear"),
    positional("subject", "[FILE|ID]", "a task file in JSON or TOML, or a task's id"),
    option("--sandbox-root DIR", "the folder that holds the projects that tasks name (default: ./sandbox)"),
    option("--project-id ID", "the task's project, if several have a task with that id"),
    group(
        "options of `tasks run`, where --jobs is how many tasks run at once",
        switch("-y --yes", "apply each project whose tasks all completed"),
        switch("--merge", "merge with your own edits where they do not overlap"),
        writes.ACCEPT,
        option("--timeout T", "the time limit for tasks that set none"),
        option("--from REV", "start from this Git revision instead of the project's folder", dest="source"),
        option("--ray ADDRESS", "run the commands on the Ray cluster whose head is at this HOST:PORT"),
        option("--remote URL", "with --ray: the bucket or shared folder through which the files travel"),
        workspace_options.ISOLATION,
    ),
    branches.options(),
    workspace_options.workspace(with_tracked=True),
    sandbox_options.SANDBOX,
)
def snap_tasks(context: Context) -> int | None:
    args = context.args
    if args.subject is None and args.action in _SUBJECTS:
        raise context.usage_error(f"`tasks {args.action}` needs its {_SUBJECTS[args.action]}")
    if args.subject is not None and args.action not in (*_SUBJECTS, "run"):
        raise context.usage_error(f"`tasks {args.action}` takes no further argument")
    return _ACTIONS[args.action](context, TaskBoard(context.project, args.sandbox_root))
