"""Which run a command means."""

from collections.abc import Iterator
from contextlib import contextmanager

from snapstore import InputError, Run
from snapstore_cli.context import Context

_MOST_NAMED = 8
_CANNOT_ACT = ("nothing_staged", "nothing_to_undo", "released", "unknown_run")


@contextmanager
def chosen_run(context: Context) -> Iterator[Run]:
    """If the latest run is not one that the block can act on, the error names the others."""
    run = None
    try:
        run = context.project.run(context.args.run)
        yield run
    except InputError as error:
        if context.args.run is not None or error.kind not in _CANNOT_ACT:
            raise
        candidates = context.project.runs(all=error.kind == "nothing_to_undo")
        others = [
            i.name for i in candidates if i.state != "discarded" and (run is None or i.name != run.name)
        ]
        if not others:
            raise
        named = ", ".join(others[:_MOST_NAMED]) + (", ..." if len(others) > _MOST_NAMED else "")
        raise InputError(
            error.kind, error.message, f"{error.hint}; `--run NAME` chooses another: {named}"
        ) from None
