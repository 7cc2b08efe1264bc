"""The entry point of the `snap` command."""

import os
import sys

from snapstore_cli import resident_client


def run() -> None:
    # A stream that the caller closed must not be taken for the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    code = resident_client.try_command(sys.argv[1:])
    if code is None:
        from snapstore_cli import startup

        startup.tune_interpreter()
        code = startup.run_command(sys.argv[1:])
    # All is written and closed by now, and tearing the interpreter down would only take time.
    os._exit(code)


if __name__ == "__main__":
    run()
