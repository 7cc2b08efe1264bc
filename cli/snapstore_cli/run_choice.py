"""Which run a command means."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from snapstore import InputError, Run
from snapstore_cli.context import Context

_MOST_NAMED = 8
_CANNOT_ACT = ("nothing_staged", "nothing_to_undo", "released", "unknown_run")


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
        candidates = context.project.runs(all=error.kind == "nothing_to_undo")
        others = [
            i.name for i in candidates if i.state != "discarded" and (run is None or i.name != run.name)
        ]
        if without_runs and run is None and not others and context.project.log(limit=1):
            raise InputError(error.kind, error.message, without_runs) from None
        if not others:
            raise
        named = ", ".join(others[:_MOST_NAMED]) + (", ..." if len(others) > _MOST_NAMED else "")
        raise InputError(
            error.kind, error.message, f"{error.command_hint}; `--run NAME` chooses another: {named}"
        ) from None
