"""Which run a command means, and the table of runs to choose from."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from snapstore import InputError, Run, RunInfo
from snapstore_cli.context import Context
from snapstore_cli.output import prompts, text
from snapstore_cli.output.console import Palette

_MOST_NAMED = 8
_WIDEST_COMMAND = 60
_CANNOT_ACT = ("nothing_staged", "released", "unknown_run")


@contextmanager
def chosen_run(context: Context, without_runs: str = "") -> Iterator[Run]:
    """If the latest run is not one that the block can act on, the error names the others.

    `without_runs` is the hint for a project that has history, but no run.
    """
    context.look_for_workspace()
    name, run = context.args.run, None
    try:
        run = context.enclosing_run if name is None and context.enclosing_run else context.project.run(name)
        yield run
    except InputError as error:
        if run is None and name is not None and os.path.lexists(name):
            hint = f"paths go after `--`, as in `snap apply -- {shlex.quote(name)}`; {error.command_hint}"
            raise InputError(error.kind, error.message, hint) from None
        if name is not None or error.kind not in _CANNOT_ACT:
            raise
        others = [info.name for info in context.project.runs() if run is None or info.name != run.name]
        if without_runs and run is None and not others and context.project.has_history():
            raise InputError(error.kind, error.message, without_runs) from None
        if not others:
            raise
        hint = f"{error.command_hint}; `--run NAME` chooses another: {_named(others)}"
        raise InputError(error.kind, error.message, hint) from None


def _named(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMED]) + (", ..." if len(names) > _MOST_NAMED else "")


def choose_among_attempts(context: Context, latest: Run) -> Run | None:
    """None if the user chooses none."""
    console, attempts = context.console, context.project.attempts()
    if not attempts:
        return latest
    runs = {info.name: context.project.run(info.name) for info in attempts}
    console.tell(*run_table(attempts, console.paint_notice, most=text.MOST_LISTED))
    if context.args.yes or not prompts.can_ask():
        message = f"{len(runs):,} attempts are staged: {_named(list(runs))}; nothing was applied"
        raise InputError("ambiguous_run", message, "`snap apply NAME` chooses one")
    prompts.drop_typed_ahead()
    while (name := prompts.ask(console, "Which run? (its name, or nothing for none)")) and name not in runs:
        console.tell("That is not one of these runs.")
    return runs.get(name)


def run_table(runs: list[RunInfo], paint: Palette, most: int | None = None) -> Iterator[str]:
    rows = [("RUN", "STATE", "EXIT", "CHANGES", "SANDBOX", "STARTED", "COMMAND")]
    for info in runs[:most]:
        command = text.safe(shlex.join(info.command))
        held_back = f" (+{info.held_back:,} skipped)" if info.held_back else ""
        refs = sum(ref.pending for ref in info.refs)
        held_back += f" (+{text.count(refs, 'Git ref')})" if refs else ""
        rows.append(
            (
                info.name,
                info.state,
                "-" if info.exit_code is None else str(info.exit_code),
                "-" if info.result is None else f"{info.pending:,}{held_back}",
                info.provider if info.has_sandbox else "-",
                text.time(info.created),
                command if len(command) <= _WIDEST_COMMAND else command[: _WIDEST_COMMAND - 3] + "...",
            )
        )
    heading, *lines = text.columns(rows)
    yield paint("bold", heading)
    yield from text.cut_short(lines, len(runs), len(lines))
