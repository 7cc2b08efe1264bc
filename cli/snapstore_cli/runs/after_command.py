"""Lists the changes, asks and reports, after the command of `run` or `exec` has ended."""

import shlex
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from snapstore import Applied, ConflictError, CopyOut, Execution, InputError, Run, SnapstoreError
from snapstore_cli import exits
from snapstore_cli.context import Context
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import documents, notices, prompts
from snapstore_cli.runs import copy_in_out, sandbox_options, workspace_options
from snapstore_cli.writing import branches, review, writes

_TIMED_OUT = 124
_WITHHELD = {"command_failed": "the command failed", "incomplete": "the copy-out is incomplete"}


class AfterCommand:
    """Shows and asks around `Run.finish`. No failure here hides the command's exit code."""

    def __init__(self, context: Context, run: Run, execution: Execution) -> None:
        self._context = context
        self._args = context.args
        self._console = context.console
        self._run = run
        self._execution = execution
        self._wants_document = self._args.json or self._console.report is not None
        self._interactive = prompts.can_ask() and not self._args.yes and self._args.branch is None
        self._never_copied_in = (
            [item for item in run.copied_in.skipped if item.incomplete] if run.copied_in else []
        )
        self._copied: CopyOut
        self._wants_branch = self._is_copied_out = False
        self._steps: list[Struct | documents.Document] = [
            {"run": run.name, "provider": run.info().provider},
            replace(run.copied_in, skipped=tuple(self._never_copied_in)) if run.copied_in else {},
            execution,
        ]
        """What the JSON document is made of."""

    def conclude(self, *, may_release: bool) -> int:
        if self._args.timeout is not None and self._execution.exit_code == _TIMED_OUT:
            message = f"the command was ended after {self._args.timeout.total_seconds():g} s"
            self._console.warn(message, kind="timed_out")
        sandbox_options.tell_refused(self._console, self._execution.refused)
        if self._execution.exit_code and self._run.copied_in and self._run.copied_in.lent:
            workspace_options.tell_hidden_folder(self._console, self._run.info())
        try:
            if self._execution.beside:
                code = self._leave_to_first()
            else:
                code = self._leave_to_stop() if self._execution.stopped else self._finish(may_release)
        except SnapstoreError as error:
            self._steps.append(documents.failure(error, error.command_hint))
            code = notices.report_error(self._console, error, as_json=False)
            self._tell_how_to_retry()
        except KeyboardInterrupt:
            self._tell_how_to_retry()
            return self._execution.exit_code or exits.INTERRUPTED
        except OSError as error:
            self._console.warn(f"cannot print the outcome: {error.strerror}")
            code = exits.MACHINE
        code = self._execution.exit_code or max(code, exits.for_skipped(self._never_copied_in))
        self._steps.append({"complete": code == exits.DONE})
        delivered = self._deliver_document()
        return self._execution.exit_code or max(code, delivered)

    def _finish(self, may_release: bool) -> int:
        run, console = self._run, self._console
        code = self._copy_out_and_apply(keep=self._interactive or not may_release)
        copied = self._copied
        may_ask = self._interactive and may_release and not copied.needs_sandbox
        if may_ask and not self._ask_to_keep():
            copied = run.stop(allow_empty=self._args.allow_empty)
            copy_in_out.tell_late_changes(console, run, self._copied, copied)
        if copied.needs_sandbox:
            copy_in_out.tell_sandbox_needed(console, run)
        elif (info := run.info()).has_sandbox:
            place = f"at {info.workspace}" if info.workspace else f"under {info.provider}"
            console.notice(f"The sandbox is kept {place}")
            console.advise(f"`snap stop --run {run.name}` releases it")
        ending = '--prompt "..."' if self._args.agent or self._args.prompt else "-- COMMAND"
        console.notice(f"To follow up: `snap run --continue {shlex.quote(run.name)} {ending}`")
        return max(code, exits.for_skipped(copied.skipped))

    def _ask_to_keep(self) -> bool:
        self._console.tell(
            "",
            "The sandbox holds the run's installed packages and build output.",
            "The changed files, commits and home folder are saved either way, so a follow-up works.",
        )
        return prompts.confirm(self._console, "Keep the sandbox?")

    def _copy_out_and_apply(self, *, keep: bool) -> int:
        try:
            applied = self._applied(keep=keep)
        except ConflictError as error:
            if not isinstance(error.outcome, Applied):
                raise
            self._steps.append(replace(error.outcome, skipped=()))
            return notices.report_error(self._console, error, as_json=False)
        code = exits.DONE
        if applied is not None:
            # Most of what it skipped has been listed with the changes.
            listed = set(self._copied.skipped)
            unlisted = tuple(item for item in applied.skipped if item not in listed)
            self._steps.append(outcome := replace(applied, skipped=unlisted))
            code = review.report(self._console, outcome, "Applied", as_json=False)
        copy_in_out.tell_staged(self._console, self._run)
        return code

    def _applied(self, *, keep: bool) -> Applied | None:
        run, args = self._run, self._args
        options = {
            "merge": args.merge,
            "on_conflict": args.on_conflict,
            "message": args.message,
            "force": args.force,
        }
        try:
            finished = run.finish(
                apply=args.yes,
                review=self._review,
                keep=keep,
                accept=args.accept,
                allow_empty=args.allow_empty,
                branch=args.branch,
                progress=self._console.progress(),
                **options,
            )
        except ConflictError as error:
            if not writes.ask_to_accept(self._context, error):
                raise
            return writes.accepting(
                self._context, run.apply, result=self._copied.result, branch=args.branch, **options
            )
        if self._wants_branch:
            name = branches.ask_for_name(self._console, run.project.check_branch, run.name)
            return writes.accepting(self._context, run.apply, result=self._copied.result, branch=name)
        if finished.withheld is not None:
            what = "nothing was applied" if args.branch is None else "the branch was not written"
            message = f"{what}, since {_WITHHELD[finished.withheld]}"
            self._console.warn(message, kind="not_applied")
        return finished.applied

    def _review(self, copied: CopyOut) -> bool:
        run, console = self._run, self._console
        self._note_copy_out(copied)
        is_listed = self._interactive or not (self._args.json or console.quiet)
        changes = diff_view.to_list(copied.changes, console) if is_listed else []
        marked = review.marks(copied.skipped)
        if is_listed:
            # Beside a question or another command's output, the list is a notice rather than a result.
            console.tell("", *diff_view.short_list(changes, console.paint_notice, marked))
        branches.tell_git_work(console, copied)
        copy_in_out.tell_left_behind(console, run, copied)
        if not self._interactive:
            return False
        info = run.info()
        has_commits = any(ref.pending for ref in info.refs)
        if not (info.pending or has_commits):
            return False
        may_branch = branches.is_possible(run.project, run.name)
        answer = review.ask_to_apply(console, changes if info.pending else [], marked, may_branch=may_branch)
        self._wants_branch = answer == "branch"
        return answer == "apply"

    def _leave_to_first(self) -> int:
        """The run's own command waits for this one, and is then copied out."""
        if self._execution.stopped:
            self._console.notice(f"Run {self._run.name} was ended, and this command with it")
        self._note_nothing_copied()
        return exits.DONE

    def _note_nothing_copied(self) -> None:
        self._steps.append(
            {"result": self._run.info().result, "changes": [], "skipped": [], "refs": [], "commits": []}
        )

    def _leave_to_stop(self) -> int:
        """`snap stop` copies out as well, and may be the first to do so."""
        self._console.notice(f"Run {self._run.name} was stopped")
        self._note_nothing_copied()
        with suppress(InputError):
            self._note_copy_out(self._run.copy_out())
        # A command may exit with 0 when it is told to stop, but the run has not done what it was asked to.
        return exits.TERMINATED

    def _note_copy_out(self, copied: CopyOut) -> None:
        self._copied, self._is_copied_out = copied, True
        if self._wants_document:
            self._steps.append(documents.document(copied))

    def _deliver_document(self) -> int:
        document = documents.merged(*self._steps)
        try:
            self._console.save_report(document)
            self._console.result(document)
        except (OSError, InputError) as error:
            self._console.warn(f"cannot write the JSON document: {error}")
            return exits.MACHINE
        return exits.DONE

    def _tell_how_to_retry(self) -> None:
        name = self._run.name
        if self._run.info().has_sandbox:
            retry = (
                f"`snap stop --run {name}` releases it"
                if self._is_copied_out
                else f"`snap out --run {name}` copies it out again"
            )
            self._console.tell(f"The sandbox is kept: {retry}")
