"""Sends output to $PAGER once it no longer fits the terminal."""

import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import TypeAlias

RunPager: TypeAlias = Callable[[Iterable[bytes]], bool]


def page(pieces: Iterable[bytes], run: RunPager | None) -> None:
    columns, rows = os.get_terminal_size(sys.stdout.fileno())
    remaining = iter(pieces)
    first_screen = []
    used_rows = 0
    for piece in remaining:
        first_screen.append(piece)
        used_rows += piece.count(b"\n") + len(piece) // (2 * (columns or 80))
        if used_rows >= (rows or 24):
            if (run or run_pager)(chain(first_screen, remaining)):
                return
            break
    sys.stdout.buffer.writelines(chain(first_screen, remaining))


def run_pager(pieces: Iterable[bytes]) -> bool:
    """False, with `pieces` untouched, if there is no pager to run."""
    import shlex
    import subprocess

    try:
        command = shlex.split(os.environ.get("PAGER", "less"))
        if not command:
            return False
        # R lets colours through whatever else the user has set.
        environment = {**os.environ, "LESS": os.environ.get("LESS", "-FX") + " -R"}
        pager = subprocess.Popen(command, stdin=subprocess.PIPE, env=environment)
    except (OSError, ValueError):
        return False
    assert pager.stdin is not None
    # Ctrl-C belongs to the pager now; leaving before it would strand it on the terminal.
    interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        with suppress(BrokenPipeError), pager.stdin:
            pager.stdin.writelines(pieces)
    finally:
        pager.wait()
        signal.signal(signal.SIGINT, interrupt)
    return True
