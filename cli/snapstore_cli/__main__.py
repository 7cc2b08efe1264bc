"""The entry point of the `snap` command."""

import gc
import os
import sys

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def run() -> None:
    # Imports and scans make many objects and hardly any cycles; looking for them often is wasted time.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # A stream that the caller closed must not be taken for the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    # Under PYTHONUNBUFFERED, each line would be a system call and a short write would go unnoticed.
    sys.stdout = open(sys.stdout.fileno(), "w", 1 << 16, closefd=False)  # noqa: SIM115

    from contextlib import suppress

    from snapstore_cli.main import main

    code = main(sys.argv[1:])
    with suppress(OSError):
        sys.stdout.flush()
    # All is written and closed by now, and tearing the interpreter down would only take time.
    os._exit(code)


if __name__ == "__main__":
    run()
