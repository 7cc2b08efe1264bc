"""`run` and `exec`: a command on a copy."""

import shlex
import signal
import sys

from snapstore import MachineError, PolicyReport, Run, SandboxOptions
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, option, switch, together
from snapstore_cli.output import documents, notices, text
from snapstore_cli.runs import copy_in_out, sandbox_options, workspace_options
from snapstore_cli.runs.after_command import AfterCommand
from snapstore_cli.runs.run_choice import chosen_run
from snapstore_cli.writing import branches, writes

_COMMAND_OPTIONS = together(
    option("--workdir SUB", "start the command in this subfolder", default="."),
    option("--timeout T", "end the command after this long, such as 90s or 5m"),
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
    _COMMAND_OPTIONS,
    switch("--keep", "keep the sandbox afterwards, with its installed packages and build output"),
    switch("--dry-run", "show what would be copied and what the sandbox would allow"),
    tail="-- COMMAND...",
    failure_code=exits.NEVER_STARTED,
)
def snap_run(context: Context) -> int:
    args = context.args
    if args.dry_run:
        return _dry_run(context)
    _require_command(context, args.agent or args.continue_run or args.fork)
    project = copy_in_out.project_to_copy(context)
    branches.check(context, project)
    options = sandbox_options.options(context, project)
    policy = sandbox_options.policy_for_copy(context, project, options)
    _require_command(context, policy.command)
    sandbox_options.obtain_trust(context, project, policy)
    if workspace_options.ask_about_dev(context, project, options, policy):
        # `.worktreeinclude` only counts from now on.
        sandbox_options.ask_for_trust(context, project, project.policy(options))
    run, report = copy_in_out.copy_in(context, project, options)
    workspace_options.tell_lendable(context.console, report)
    return _execute(context, run, policy, None)


@command(
    "snap exec fix-login -- pytest",
    arguments.run_name(),
    _COMMAND_OPTIONS,
    tail="-- COMMAND...",
    failure_code=exits.NEVER_STARTED,
)
def snap_exec(context: Context) -> int:
    _require_command(context, context.args.agent)
    with chosen_run(context) as run:
        if context.args.yes:
            context.name_project_elsewhere()
        branches.check(context, context.project)
        options = sandbox_options.options(context, context.project)
        policy = run.policy(options)
        _require_command(context, policy.command)
        sandbox_options.obtain_trust(context, context.project, policy)
        return _execute(context, run, policy, options)


def _require_command(context: Context, alternative: object) -> None:
    if not context.tail and not alternative:
        raise context.usage_error(
            "the command goes after `--`, unless `--agent` names an agent whose settings have a command"
        )


def _dry_run(context: Context) -> int:
    args, console = context.args, context.console
    if args.continue_run:
        raise context.usage_error("--continue has no dry run; `snap apply --dry-run --merge` shows conflicts")
    project = context.project_at(args.folder)
    branches.check(context, project)
    options = sandbox_options.options(context, project)
    policy = sandbox_options.policy_for_copy(context, project, options)
    words = context.tail or policy.command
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
    console.result(document, lines)
    sandbox_options.tell_policy_problems(console, policy)
    copy_in_out.tell_copy_in(console, report, "would get")
    workspace_options.tell_lendable(console, report)
    return exits.for_skipped(report.skipped)


def _execute(context: Context, run: Run, policy: PolicyReport, more: SandboxOptions | None) -> int:
    """Runs the command, and all that follows it."""
    args, words = context.args, context.tail or policy.command
    if not policy.refusal:
        context.console.notice(sandbox_options.enforced(policy))
        notices.tell_notices(context.console, run.notices_for(words, sandbox=more))
    # A hang-up ends the command, but must not end the copy-out that follows.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    try:
        execution = run.execute(
            words,
            sandbox=more,
            workdir=args.workdir,
            stdout=sys.stderr if args.json else None,
            timeout=None if args.timeout is None else args.timeout.total_seconds(),
            foreground=True,
            discard_if_not_started=run.copied_in is not None,
        )
    except MachineError as error:
        # Any other error has the exit code that says that the command never started.
        if error.kind != "sandbox_lost":
            raise
        context.console.save_report(documents.error(error))
        return notices.report_error(context.console, error, as_json=args.json)
    after = AfterCommand(context, run, execution)
    return after.conclude(may_release=run.copied_in is not None and not args.keep)
