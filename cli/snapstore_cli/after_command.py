"""All that follows the command of `run` or `exec`."""

from contextlib import suppress

from snapstore import (
    Applied,
    ConflictError,
    CopyOut,
    Execution,
    InputError,
    Run,
    SnapstoreError,
)
from snapstore_cli import (
    copy_in_out,
    diff_view,
    documents,
    exits,
    notices,
    prompts,
    review,
    sandbox_options,
    text,
)
from snapstore_cli.context import Context

_TIMED_OUT = 124


class AfterCommand:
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
        sandbox_options.tell_refused(self._console, self._execution.refused)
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
        self._document |= copy_in_out.out_document(run, copied) if self._args.json else {}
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
            copy_in_out.tell_sandbox_needed(console, run)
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
            self._document |= copy_in_out.out_document(self._run, self._run.copy_out())
        if self._args.json:
            self._console.print_json(self._document)
        return exits.DONE

    def _list_and_apply(self, copied: CopyOut) -> int:
        run, console, args = self._run, self._console, self._args
        changes, marked = diff_view.counted(copied.changes, console), review.marks(copied.skipped)
        if self._interactive or not (args.json or console.quiet):
            console.tell("")
            review.list_changes(console, changes, marked)
        copy_in_out.tell_left_behind(console, run, copied)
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
            copy_in_out.tell_staged(console, run)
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
