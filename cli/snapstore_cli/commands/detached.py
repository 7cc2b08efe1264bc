"""`logs` and `wait`: for a run that was started elsewhere."""

import os
import sys

from snapstore import Run, SnapstoreError
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, positional, switch
from snapstore_cli.output import documents, log_text, notices, streams
from snapstore_cli.runs.run_choice import chosen_run


@command(
    "snap logs -f fix-login",
    arguments.run_name(),
    switch("-f --follow", "go on showing new output until the run has ended"),
)
def snap_logs(context: Context) -> None:
    console = context.console
    with chosen_run(context) as run:
        pieces = run.logs(follow=context.args.follow)
    if context.args.json:
        console.print_json({"run": run.name, "output": os.fsdecode(b"".join(pieces))})
        return
    with streams.reader_may_leave():
        for piece in log_text.harmless(pieces) if console.is_terminal else pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()


@command(
    "snap wait fix-login add-tests",
    positional("names", "[NAME...]", "the runs to wait for (default: the project's latest run)"),
    arguments.run_name(is_positional=False),
)
def snap_wait(context: Context) -> int:
    context.look_for_workspace()
    args = context.args
    names = dict.fromkeys([*filter(None, [args.run]), *args.names])
    chosen = [context.project.run(name) for name in names]
    if not chosen:
        with chosen_run(context) as run:
            chosen = [run]
    outcomes = [_wait(context, run) for run in chosen]
    context.console.result({"runs": [document for _, document in outcomes]})
    return next((code for code, _ in outcomes if code), exits.DONE)


def _wait(context: Context, run: Run) -> tuple[int, documents.Document]:
    console = context.console
    try:
        code = run.wait()
    except SnapstoreError as error:
        code = notices.report_error(console, error, as_json=False)
        failure = documents.failure(error, error.command_hint)
        return code, documents.merged({"run": run.name, "exit_code": code}, failure)
    staged = "; its changes are staged" if run.state == "staged" else ""
    console.notice(f"Run {run.name} ended with exit code {code}{staged}")
    return code, {"run": run.name, "exit_code": code}
