"""`run` and `exec`: a command on a copy, and all that follows it."""

import shlex
import signal
import sys
from argparse import ArgumentParser
from contextlib import suppress

from snapstore import (
    Applied,
    ConflictError,
    CopyOut,
    Execution,
    InputError,
    MachineError,
    PolicyReport,
    Run,
    SandboxOptions,
    SnapstoreError,
)
from snapstore_cli import (
    arguments,
    copying,
    diff_view,
    documents,
    exits,
    notices,
    prompts,
    review,
    sandboxing,
    text,
)
from snapstore_cli.context import Command, Context
from snapstore_cli.run_choice import chosen_run

_TIMED_OUT = 124


def _add_command_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--workdir", metavar="SUB", default=".", help="start the command in this subfolder")
    parser.add_argument(
        "--timeout", metavar="T", type=arguments.duration, help="end the command after 90s, 5m, ..."
    )
    parser.add_argument("--keep", action="store_true", help="keep the sandbox afterwards")
    parser.add_argument(
        "-y", "--yes", action="store_true", help="apply without asking, if the command succeeds"
    )
    arguments.add_merge_options(parser)
    arguments.add_allow_empty_option(parser)
    sandboxing.add_sandbox_arguments(parser)


def _run_arguments(parser: ArgumentParser) -> None:
    copying.add_copy_in_arguments(parser)
    _add_command_arguments(parser)
    parser.add_argument("--dry-run", action="store_true", help="show what would be sent and enforced")


def _exec_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    _add_command_arguments(parser)


def _run(context: Context) -> int:
    args = context.args
    if args.dry_run:
        return _dry_run(context)
    if args.no_workspace:
        raise arguments.usage_error("run", "a command needs a workspace")
    _require_command(context, "run", args.agent)
    project = copying.project_to_copy(context)
    options = sandboxing.options(context, project)
    policy = project.policy(options)
    _require_command(context, "run", policy.command)
    sandboxing.obtain_trust(context, project, policy)
    run, report = copying.copy_in(context, project, options)
    try:
        execution = _execute(context, run, policy)
    except SnapstoreError as error:
        if error.kind == "sandbox_lost":
            return notices.report_error(context.console, error, as_json=args.json)
        if isinstance(error, InputError) or error.kind in ("provider_down", "transfer_failed"):
            with suppress(SnapstoreError):
                run.discard()
        raise
    extra = {
        "reused": report.reused,
        "written_files": report.written_files,
        "secrets": documents.secrets(report),
    }
    return _Aftermath(context, run, execution, extra).conclude(may_release=not args.keep)


def _exec(context: Context) -> int:
    _require_command(context, "exec", context.args.agent)
    with chosen_run(context) as run:
        options = sandboxing.options(context, context.project)
        policy = run.policy(options)
        _require_command(context, "exec", policy.command)
        sandboxing.obtain_trust(context, context.project, policy)
        try:
            execution = _execute(context, run, policy, options)
        except MachineError as error:
            if error.kind != "sandbox_lost":
                raise
            return notices.report_error(context.console, error, as_json=context.args.json)
    return _Aftermath(context, run, execution, {}).conclude(may_release=False)


def _require_command(context: Context, name: str, alternative: object) -> None:
    if not context.tail and not alternative:
        raise arguments.usage_error(
            name, "the command goes after `--`, unless `--agent` names one that has one"
        )


def _dry_run(context: Context) -> int:
    args, console = context.args, context.console
    project = context.project_at(args.folder)
    options = sandboxing.options(context, project)
    policy = project.policy(options)
    command = context.tail or policy.command
    with console.progress() as progress:
        report = project.preview_copy_in(
            name=args.name,
            to=args.to,
            source=args.source and context.ref(args.source),
            upload=not args.no_upload,
            with_paths=copying.extra_paths(context, project),
            sandbox=options,
            progress=progress,
            **arguments.rule_arguments(args),
        )
    if args.json:
        planned = {"provider": policy.provider, "command": list(map(documents.valid_text, command))}
        console.print_json({**documents.copy_in(report), **planned, "policy": documents.policy(policy)})
    else:
        lines = [
            f"Would copy in {copying.sent(report)} of {text.safe(project.name)}",
            sandboxing.enforced(policy),
        ]
        console.print(lines + [f"Would run: {text.safe(shlex.join(command))}"] * bool(command))
    sandboxing.tell_policy_problems(console, policy)
    copying.tell_copy_in(console, report)
    return exits.for_skipped(report.skipped)


def _execute(
    context: Context, run: Run, policy: PolicyReport, more: SandboxOptions | None = None
) -> Execution:
    args = context.args
    if not policy.refusal:
        context.console.notice(sandboxing.enforced(policy))
    # A hang-up ends the command, but must not end the copy-out that follows.
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)
    return run.execute(
        context.tail or policy.command,
        sandbox=more,
        workdir=args.workdir,
        stdout=sys.stderr if args.json else None,
        timeout=None if args.timeout is None else args.timeout.total_seconds(),
        foreground=True,
    )


class _Aftermath:
    """Copy out, list, apply, release. No failure here hides the command's exit code."""

    def __init__(
        self, context: Context, run: Run, execution: Execution, document: documents.Document
    ) -> None:
        self._args = context.args
        self._console = context.console
        self._run = run
        self._execution = execution
        self._document = {**document, "exit_code": execution.exit_code, "provider": run.info().provider}
        self._sent_bytes = run.copied_in.transferred_bytes if run.copied_in else 0
        self._document["refused"] = execution.refused
        self._interactive = prompts.can_ask() and not self._args.yes and not execution.stopped

    def conclude(self, *, may_release: bool) -> int:
        code = exits.MACHINE
        if self._args.timeout is not None and self._execution.exit_code == _TIMED_OUT:
            self._console.warn(f"the command was ended after {self._args.timeout.total_seconds():g} s")
        sandboxing.tell_refused(self._console, self._execution.refused)
        try:
            code = self._copy_out_and_go_on(may_release)
        except SnapstoreError as error:
            if self._args.json:
                self._console.print_json({**documents.error(error), "run": self._run.name, **self._document})
            code = notices.report_error(self._console, error, as_json=False)
            self._tell_sandbox_kept()
        except KeyboardInterrupt:
            code = exits.INTERRUPTED
            self._tell_sandbox_kept()
        except OSError as error:
            self._console.warn(f"cannot print the outcome: {error.strerror}")
        return self._execution.exit_code or code

    def _copy_out_and_go_on(self, may_release: bool) -> int:
        run, console = self._run, self._console
        if self._execution.stopped:
            return self._leave_to_stop()
        with console.progress() as progress:
            copied = run.copy_out(allow_empty=self._args.allow_empty, progress=progress)
        self._document |= copying.out_document(run, copied) if self._args.json else {}
        self._document["transferred_bytes"] = self._sent_bytes + copied.transferred_bytes
        code = max(exits.for_skipped(copied.skipped), self._list_and_apply(copied))
        if may_release and not copied.needs_sandbox:
            if not self._interactive:
                run.release()
            elif not prompts.confirm(console, "Keep the sandbox?"):
                # It may have been edited while the questions waited.
                listed, copied = copied, run.stop(allow_empty=self._args.allow_empty)
                if copied.result != listed.result:
                    console.notice(f"The workspace has changed since; that is staged as run {run.name} too")
        if copied.needs_sandbox:
            copying.tell_sandbox_needed(console, run)
        elif (info := run.info()).has_sandbox:
            place = f"at {info.workspace}" if info.workspace else f"under {info.provider}"
            hint = console.hint(f"`snap stop --run {run.name}` releases it")
            console.notice(f"The sandbox is kept {text.safe(place)}", hint)
        if self._args.json:
            console.print_json(self._document)
        return code

    def _leave_to_stop(self) -> int:
        """`snap stop` copies out as well, and may be the first to do so."""
        self._console.notice(f"Run {self._run.name} was stopped")
        info = self._run.info()
        self._document |= {"run": info.name, "result": info.result, "changes": [], "skipped": []}
        with suppress(InputError):
            self._document |= copying.out_document(self._run, self._run.copy_out())
        if self._args.json:
            self._console.print_json(self._document)
        return exits.DONE

    def _list_and_apply(self, copied: CopyOut) -> int:
        run, console, args = self._run, self._console, self._args
        changes, marked = diff_view.counted(copied.changes, console), review.marks(copied.skipped)
        if self._interactive or not (args.json or console.quiet):
            console.tell("")
            review.list_changes(console, changes, marked)
        copying.tell_left_behind(console, run, copied)
        if not run.info().pending:
            return exits.DONE
        if args.yes:
            wanted = self._execution.exit_code == 0 and copied.complete
            if not wanted:
                cause = "the command failed" if copied.complete else "the copy-out is incomplete"
                console.warn(f"nothing was applied, since {cause}")
        else:
            wanted = self._interactive and review.ask_to_apply(console, changes, marked)
        if not wanted:
            copying.tell_staged(console, run)
            return exits.DONE
        return self._apply(copied)

    def _apply(self, copied: CopyOut) -> int:
        args, console = self._args, self._console
        try:
            with console.progress() as progress:
                outcome = self._run.apply(
                    merge=args.merge, on_conflict=args.on_conflict, result=copied.result, progress=progress
                )
        except ConflictError as error:
            assert isinstance(error.outcome, Applied)
            self._note_outcome(error.outcome)
            return notices.report_error(console, error, as_json=False)
        self._note_outcome(outcome)
        already_told = Applied(
            outcome.run, outcome.result, outcome.applied, outcome.merged, outcome.conflicts, ()
        )
        return review.report(console, already_told, "Applied", as_json=False)

    def _note_outcome(self, outcome: Applied) -> None:
        written = documents.applied(outcome)
        self._document |= {field: written[field] for field in ("applied", "merged", "conflicts")}

    def _tell_sandbox_kept(self) -> None:
        if self._run.info().has_sandbox:
            self._console.tell(f"The sandbox is kept: `snap out --run {self._run.name}` copies it out again")


COMMANDS = {
    "run": Command(_run, _run_arguments, "snap run -- npm run codemod", "-- COMMAND...", exits.NEVER_STARTED),
    "exec": Command(
        _exec, _exec_arguments, "snap exec --run fix-login -- pytest", "-- COMMAND...", exits.NEVER_STARTED
    ),
}
