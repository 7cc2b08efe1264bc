"""`run`, `exec` and `shell`: a command on a copy."""

import os
import shlex
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from snapstore import (
    AGENTS,
    AgentPreset,
    Attendance,
    InputError,
    PolicyReport,
    Project,
    Run,
    SandboxOptions,
    SnapstoreError,
)
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, option, repeated, switch, together
from snapstore_cli.output import documents, notices, text
from snapstore_cli.runs import copy_in_out, sandbox_options, sent_comments, workspace_options
from snapstore_cli.runs.after_command import AfterCommand
from snapstore_cli.runs.run_choice import chosen_run
from snapstore_cli.writing import branches, writes

if TYPE_CHECKING:
    from snapstore_cli.runs.detach import Background

_PROMPT = together(
    option("--prompt TEXT", "what the agent is to do"),
    switch("--comments", "add the run's open review comments to the prompt, which is the last argument"),
)
_COMMAND_OPTIONS = together(
    option("--workdir SUB", "start the command in this subfolder", default="."),
    option("--timeout T", "end the command after this long, such as 90s or 5m"),
    repeated(
        "--publish [HOST_PORT:]PORT", "make a server in the sandbox reachable on this machine's loopback"
    ),
    switch("-y --yes", "apply without asking, if the command succeeds"),
    option("--report FILE", "write the JSON report to FILE, so that the command keeps the standard output"),
    writes.merge_options(),
    writes.ACCEPT,
    arguments.ALLOW_EMPTY,
    branches.options(),
    sandbox_options.SANDBOX,
)


@command(
    "snap run --dev -- npm test",
    copy_in_out.COPY_IN_OPTIONS,
    _PROMPT,
    _COMMAND_OPTIONS,
    switch("--keep", "keep the sandbox afterwards, with its installed packages and build output"),
    switch("-d --detach", "print the run's name once the command has started, and go on in the background"),
    switch("--dry-run", "show what would be copied and what the sandbox would allow"),
    tail="-- COMMAND...",
    failure_code=exits.NEVER_STARTED,
)
def snap_run(context: Context) -> int:
    args = context.args
    _take_prompt_for_folder(context)
    if args.comments and not args.continue_run:
        raise context.usage_error("--comments needs --continue, which names the run that has them")
    if args.dry_run:
        return _dry_run(context)
    _require_command(context, args.agent or args.continue_run or args.fork)
    background = None
    if args.detach:
        from snapstore_cli.runs import detach

        if isinstance(forked := detach.fork(context.console.report), int):
            return forked
        background = forked
    project = copy_in_out.project_to_copy(context)
    branches.check(context, project)
    options = sandbox_options.options(context, project)
    policy = sandbox_options.policy_for_copy(context, project, options)
    _require_command(context, policy.command)
    _check_ports(context, project, options, policy)
    sandbox_options.obtain_trust(context, project, policy)
    if workspace_options.ask_about_dev(context, project, options, policy):
        # `.worktreeinclude` only counts from now on.
        sandbox_options.ask_for_trust(context, project, project.policy(options))
    run, report = copy_in_out.copy_in(context, project, options)
    workspace_options.tell_lendable(context.console, report)
    if policy.command:
        # The agent's settings in the workspace need not be the project's.
        # After a no, the start refuses too, and discards the new run.
        with suppress(InputError):
            sandbox_options.ask_for_trust(context, project, run.policy())
    words = context.tail
    _tell_sandbox(context, run, policy, words, None)
    return (
        _detach(context, run, policy, words, background) if background else _attend(context, run, words, None)
    )


@command(
    "snap exec fix-login -- pytest",
    arguments.run_name(),
    _PROMPT,
    _COMMAND_OPTIONS,
    tail="-- COMMAND...",
    failure_code=exits.NEVER_STARTED,
)
def snap_exec(context: Context) -> int:
    _require_command(context, context.args.agent or context.args.prompt or context.args.comments)
    with chosen_run(context) as run:
        return _in_sandbox_of(context, run)


@command("snap shell fix-login", arguments.run_name(), _COMMAND_OPTIONS, failure_code=exits.NEVER_STARTED)
def snap_shell(context: Context) -> int:
    with chosen_run(context) as run:
        context.tail, context.args.prompt, context.args.comments = run.shell_command(), None, False
        return _in_sandbox_of(context, run)


def _in_sandbox_of(context: Context, run: Run) -> int:
    args = context.args
    if args.yes:
        context.name_project_elsewhere()
    branches.check(context, context.project)
    options = sandbox_options.options(context, context.project)
    if run.state == "running":
        if flag := next((f"--{name}" for name in ("yes", "branch", "comments") if vars(args)[name]), None):
            message = f"run {run.name} is still running, and its changes are staged when it ends"
            raise InputError("running", message, f"leave out {flag}")
        _require_command(context, context.tail or run.policy(options).command)
        context.console.notice(f"Beside the running command of run {run.name}")
        return _execute(context, run, context.tail, options, Attendance())
    policy = run.policy(options)
    _require_command(context, policy.command)
    sandbox_options.obtain_trust(context, context.project, policy)
    _tell_sandbox(context, run, policy, context.tail, options)
    return _attend(context, run, context.tail, options)


def _take_prompt_for_folder(context: Context) -> None:
    """`snap run --agent codex "fix the tests"` names no folder."""
    args = context.args
    has_agent = args.agent or args.continue_run or args.fork
    if not has_agent or args.prompt is not None or os.path.lexists(args.folder):
        return
    if not AgentPreset.is_prompt([args.folder]):
        hint = "check the path; if it is a prompt, put `--prompt` before it"
        raise InputError("missing_folder", f"the folder {args.folder} does not exist", hint)
    args.folder, args.prompt = ".", args.folder


def _require_command(context: Context, alternative: object) -> None:
    if not context.tail and not alternative:
        raise context.usage_error(
            "the command goes after `--`, unless `--agent` names an agent whose settings have a command"
        )


def _check_ports(context: Context, project: Project, options: SandboxOptions, policy: PolicyReport) -> None:
    """Before the copy-in. A follow-up and a fork have their run's flags, and are checked after it."""
    args = context.args
    if args.publish and not (args.continue_run or args.fork or policy.refusal):
        project.check_ports(args.publish, options)


def _dry_run(context: Context) -> int:
    args, console = context.args, context.console
    if args.continue_run:
        raise context.usage_error("--continue has no dry run; `snap apply --dry-run --merge` shows conflicts")
    project = context.project_at(args.folder)
    branches.check(context, project)
    options = sandbox_options.options(context, project)
    policy = sandbox_options.policy_for_copy(context, project, options)
    _check_ports(context, project, options, policy)
    words = context.tail or list(policy.command)
    preset = AGENTS[args.agent].preset if args.agent in AGENTS else None
    if preset and context.tail and (preset.are_arguments(words) or preset.is_prompt(words)):
        words = [*policy.command, *words]
    words = [*words, args.prompt] if words and args.prompt else words
    report = project.preview_copy_in(
        name=args.name,
        to=args.to,
        source=args.source and context.source(args.source),
        upload=not args.no_upload,
        fork=args.fork,
        sandbox=options,
        progress=console.progress(),
        **context.rules,
    )
    document = documents.merged(report, {"provider": policy.provider, "command": words, "policy": policy})
    console.save_report(document)
    lines = [
        f"Would copy in {text.files(report.files, report.bytes)} of {text.safe(project.name)}",
        sandbox_options.enforced(policy),
    ]
    if words:
        lines.append(f"Would run: {text.safe(text.clipped(shlex.join(words)))}")
    if preset and words[:1] != context.tail[:1]:
        lines.append("snap would add the agent's flags for a chat, or for a turn with no terminal")
    console.result(document, lines)
    sandbox_options.tell_policy_problems(console, policy)
    copy_in_out.tell_copy_in(console, report, "would get")
    workspace_options.tell_lendable(console, report)
    return exits.for_skipped(report.skipped)


def _tell_sandbox(
    context: Context, run: Run, policy: PolicyReport, words: Sequence[str], more: SandboxOptions | None
) -> None:
    if policy.refusal or not ((info := run.info()).workspace or info.sandbox_id):
        return
    if info.workspace:
        place = str(info.workspace)
    elif info.sandbox_id and policy.provider in ("docker", "daytona"):
        place = f"in the {policy.provider} sandbox {info.sandbox_id[:12]}; `snap shell {run.name}` goes there"
    else:
        place = f"an overlay, which only the sandbox sees; `snap shell {run.name}` goes there"
    context.console.notice(f"Workspace: {place}", sandbox_options.enforced(policy))
    notices.tell_notices(context.console, run.notices_for(words, sandbox=more))


def _attend(context: Context, run: Run, words: Sequence[str], more: SandboxOptions | None) -> int:
    with run.attending() as attendance:
        return _execute(context, run, words, more, attendance)


def _detach(
    context: Context, run: Run, policy: PolicyReport, words: Sequence[str], background: "Background"
) -> int:
    console, attendance = context.console, None
    document = documents.merged(
        {"run": run.name, "provider": policy.provider, "workspace": run.info().workspace}, run.copied_in or {}
    )

    def announce() -> None:
        if context.args.comments:
            sent_comments.tell_still_open(console, run)
        console.advise(
            f"`snap logs -f {run.name}` shows the output, and `snap wait {run.name}` waits for the end"
        )
        console.result(document, [run.name], page=False)

    try:
        with run.attending(log=True) as attendance, background.leaving(context, attendance):
            assert attendance.log is not None
            return _execute(
                context, run, words, None, attendance, partial(background.started, attendance.log, announce)
            )
    except SnapstoreError:
        if attendance is not None:
            background.show_failed_start(console, attendance)
        raise


def _execute(
    context: Context,
    run: Run,
    words: Sequence[str],
    more: SandboxOptions | None,
    attendance: Attendance,
    on_start: Callable[[], None] | None = None,
) -> int:
    """Runs the command, and all that follows it."""
    args, is_new = context.args, run.copied_in is not None
    # A hang-up ends the command, but must not end the copy-out that follows.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        execution = run.execute(
            words,
            prompt=args.prompt,
            comments=args.comments,
            sandbox=more,
            workdir=args.workdir,
            stdout=sys.stderr if args.json else None,
            timeout=None if args.timeout is None else args.timeout.total_seconds(),
            foreground=True,
            discard_if_not_started=is_new,
            publish=args.publish,
            beside=not (is_new or args.yes or args.branch),
            on_start=on_start,
        )
    except SnapstoreError as error:
        # Any other error has the exit code that says that the command never started.
        if error.kind != "sandbox_lost":
            attendance.exit_code = exits.NEVER_STARTED
            raise
        context.console.save_report(documents.error(error))
        attendance.exit_code = notices.report_error(context.console, error, as_json=args.json)
        return attendance.exit_code
    if args.comments:
        sent_comments.tell_sent(context.console, run, execution)
    after = AfterCommand(context, run, execution)
    attendance.exit_code = after.conclude(may_release=is_new and not args.keep)
    return attendance.exit_code
