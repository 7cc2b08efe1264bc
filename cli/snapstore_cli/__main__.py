"""The entry point of the `snap` command."""

import os
import sys

from snapstore_cli import command_word, resident_client

_MACHINE_FAILED = 6


def run() -> None:
    # A stream that the caller closed must not be taken for the next file that is opened.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    argv = sys.argv[1:]
    if not command_word.is_hook_run(argv):
        # All is written and closed by then, and tearing the interpreter down would only take time.
        os._exit(_exit_code(argv))
    try:
        _exit_code(argv)
    except Exception as error:
        from snapstore_cli.hooks import failures

        failures.record(error)
    finally:
        os._exit(0)


def _exit_code(argv: list[str]) -> int:
    if sys.platform == "win32":
        try:
            import snapstore  # noqa: F401
        except ImportError as refusal:
            print(f"error: {refusal}", file=sys.stderr, flush=True)
            return _MACHINE_FAILED
    code = resident_client.try_command(argv)
    if code is None:
        from snapstore_cli import startup

        startup.tune_interpreter()
        code = startup.run_command(argv)
    return code


if __name__ == "__main__":
    run()
