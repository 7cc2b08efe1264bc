"""`run` and `exec`: a command on a copy."""

import shlex
import signal
import sys
from argparse import ArgumentParser

from snapstore import (
    MachineError,
    PolicyReport,
    Project,
    Run,
    SandboxOptions,
)
from snapstore_cli import arguments, exits
from snapstore_cli.context import Command, Context
from snapstore_cli.output import documents, notices, text
from snapstore_cli.runs import copy_in_out, sandbox_options, workspace_options
from snapstore_cli.runs.after_command import AfterCommand
from snapstore_cli.runs.run_choice import chosen_run


def _add_command_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--workdir", metavar="SUB", default=".", help="start the command in this subfolder")
    parser.add_argument(
        "--timeout",
        metavar="T",
        type=arguments.duration,
        help="end the command after this long, such as 90s or 5m",
    )
    parser.add_argument(
        "-y", "--yes", action="store_true", help="apply without asking, if the command succeeds"
    )
    parser.add_argument(
        "--report",
        metavar="FILE",
        help="write the JSON report to FILE, so that the command keeps the standard output",
    )
    arguments.add_merge_options(parser)
    arguments.add_accept_option(parser)
    arguments.add_allow_empty_option(parser)
    sandbox_options.add_sandbox_arguments(parser)


def _run_arguments(parser: ArgumentParser) -> None:
    copy_in_out.add_copy_in_arguments(parser)
    _add_command_arguments(parser)
    parser.add_argument(
        "--keep",
        action="store_true",
        help="keep the sandbox afterwards, with its commits and installed packages",
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="show what would be copied and what the sandbox would allow"
    )


def _exec_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    _add_command_arguments(parser)


def _run(context: Context) -> int:
    args = context.args
    if args.dry_run:
        return _dry_run(context)
    _require_command(context, "run", args.agent or args.continue_run or args.fork)
    project = copy_in_out.project_to_copy(context)
    options = sandbox_options.options(context, project)
    policy = _policy(context, project, options)
    _require_command(context, "run", policy.command)
    sandbox_options.obtain_trust(context, project, policy)
    workspace_options.ask_about_dev(context, project, options, policy)
    run, report = copy_in_out.copy_in(context, project, options)
    workspace_options.tell_lendable(context.console, report)
    return _execute(context, run, policy, None)


def _policy(context: Context, project: Project, options: SandboxOptions) -> PolicyReport:
    """A follow-up and a fork keep the flags of their run."""
    earlier = (context.args.continue_run or context.args.fork or "").partition("@")[0]
    return (project.run(earlier) if earlier else project).policy(options)


def _exec(context: Context) -> int:
    _require_command(context, "exec", context.args.agent)
    with chosen_run(context) as run:
        if context.args.yes:
            context.name_project_elsewhere()
        options = sandbox_options.options(context, context.project)
        policy = run.policy(options)
        _require_command(context, "exec", policy.command)
        sandbox_options.obtain_trust(context, context.project, policy)
        return _execute(context, run, policy, options)


def _report_if_started(context: Context, error: MachineError) -> int:
    """Any other error has the exit code that says that the command never started."""
    if error.kind != "sandbox_lost":
        raise error
    context.console.save_report(documents.error(error))
    return notices.report_error(context.console, error, as_json=context.args.json)


def _require_command(context: Context, name: str, alternative: object) -> None:
    if not context.tail and not alternative:
        raise arguments.usage_error(
            name, "the command goes after `--`, unless `--agent` names an agent whose settings have a command"
        )


def _dry_run(context: Context) -> int:
    args, console = context.args, context.console
    if args.continue_run:
        raise arguments.usage_error(
            "run", "--continue has no dry run; `snap apply --dry-run --merge` shows conflicts"
        )
    project = context.project_at(args.folder)
    options = sandbox_options.options(context, project)
    policy = _policy(context, project, options)
    command = context.tail or policy.command
    with console.progress() as progress:
        report = project.preview_copy_in(
            name=args.name,
            to=args.to,
            source=args.source and context.ref(args.source),
            upload=not args.no_upload,
            fork=args.fork,
            sandbox=options,
            progress=progress,
            exclude=args.exclude,
            include=args.include,
            no_ignore=args.no_ignore,
        )
    document = documents.merged(report, {"provider": policy.provider, "command": command, "policy": policy})
    console.save_report(document)
    if args.json:
        console.print_json(document)
    else:
        lines = [
            f"Would copy in {copy_in_out.sent(report)} of {text.safe(project.name)}",
            sandbox_options.enforced(policy),
        ]
        if command:
            lines.append(f"Would run: {text.safe(text.clipped(shlex.join(command)))}")
        console.print(lines)
    sandbox_options.tell_policy_problems(console, policy)
    copy_in_out.tell_copy_in(console, report, "would get")
    workspace_options.tell_lendable(console, report)
    return exits.for_skipped(report.skipped)


def _execute(context: Context, run: Run, policy: PolicyReport, more: SandboxOptions | None) -> int:
    """Runs the command, and all that follows it."""
    args, command = context.args, context.tail or policy.command
    if not policy.refusal:
        context.console.notice(sandbox_options.enforced(policy))
        notices.tell_notices(context.console, run.notices_for(command, sandbox=more))
    # A hang-up ends the command, but must not end the copy-out that follows.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        execution = run.execute(
            command,
            sandbox=more,
            workdir=args.workdir,
            stdout=sys.stderr if args.json else None,
            timeout=None if args.timeout is None else args.timeout.total_seconds(),
            foreground=True,
            discard_if_not_started=run.copied_in is not None,
        )
    except MachineError as error:
        return _report_if_started(context, error)
    after = AfterCommand(context, run, execution)
    return after.conclude(may_release=run.copied_in is not None and not args.keep)


COMMANDS = {
    "run": Command(_run, _run_arguments, "snap run --dev -- npm test", "-- COMMAND...", exits.NEVER_STARTED),
    "exec": Command(
        _exec, _exec_arguments, "snap exec fix-login -- pytest", "-- COMMAND...", exits.NEVER_STARTED
    ),
}
