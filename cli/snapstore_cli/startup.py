"""Sets the interpreter up for one short command, and runs it."""

import gc
import sys
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from snapstore_cli.output.pager import RunPager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000
_SECONDS_BETWEEN_THREAD_SWITCHES = 0.0002


def tune_interpreter() -> None:
    # Imports and scans make many objects and hardly any cycles; looking for them often is wasted time.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # A worker needs the GIL for a moment between two tasks, and by default would idle 5 ms for it.
    sys.setswitchinterval(_SECONDS_BETWEEN_THREAD_SWITCHES)
    _import_msgspec_quickly()


def run_command(argv: list[str], run_pager: "RunPager | None" = None) -> int:
    from snapstore_cli.main import main

    # Under PYTHONUNBUFFERED, each line would be a system call and a short write would go unnoticed.
    sys.stdout = open(sys.stdout.fileno(), "w", 1 << 16, closefd=False)  # noqa: SIM115
    try:
        code = main(argv, run_pager)
    except SystemExit as ending:
        # argparse ends `--help` this way, and the interpreter would complain if the pipe has been closed.
        code = ending.code if isinstance(ending.code, int) else 1
    with suppress(OSError):
        sys.stdout.flush()
    return code


def _import_msgspec_quickly() -> None:
    """It loads typing_extensions if it can: a fifth of the start-up, for nothing that our types use."""
    if "typing_extensions" in sys.modules:
        return
    sys.modules["typing_extensions"] = None  # type: ignore[assignment]
    # A version that needs it is imported later, in the usual way.
    with suppress(ImportError):
        import msgspec  # noqa: F401
    del sys.modules["typing_extensions"]
