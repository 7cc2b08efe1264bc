"""Starts Git. It is never given a repository that a run's command could have written."""

import os
import subprocess
from collections.abc import Mapping
from typing import IO

from snapstore.errors import MachineError
from snapstore.objects.paths import printable

# Any other variable of Git's could lead to another repository or index, as those of a hook do.
_KEPT_VARIABLES = ("GIT_CONFIG_", "GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_ATTR_", "GIT_EXEC_PATH")
_ALWAYS = {
    # A partial clone would fetch what it lacks. Git before 2.39.4 knows only the second variable.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
}
_NO_PROGRAMS = ("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=")
_LONGEST_CAUSE = 300


class GitError(MachineError):
    cause = ""
    """Git's own message."""


def git(
    folder: bytes,
    *arguments: str | bytes,
    input: bytes | IO[bytes] = b"",
    output: IO[bytes] | None = None,
    variables: Mapping[str, str | bytes | None] = {},
    may_find_nothing: bool = False,
    seconds: float | None = None,
) -> bytes:
    """Returns what Git prints, unless that goes to `output`. `may_find_nothing` allows the exit code 1."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_KEPT_VARIABLES)}
    try:
        done = subprocess.run(
            ["git", "-C", folder, *_NO_PROGRAMS, *arguments],
            input=input if isinstance(input, bytes) else None,
            stdin=None if isinstance(input, bytes) else input,
            stdout=output or subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={k: v for k, v in {**kept, **_ALWAYS, **variables}.items() if v is not None},
            timeout=seconds,
        )
    except FileNotFoundError:
        raise MachineError("git_failed", "Git is not installed", "install it") from None
    if done.returncode > may_find_nothing or done.returncode < 0:
        lines = done.stderr.strip().splitlines() or [b"it exited with %d" % done.returncode]
        first = next((line for line in lines if line.startswith((b"error: ", b"fatal: "))), lines[0])
        cause = printable(first.removeprefix(b"error: ").removeprefix(b"fatal: ")[:_LONGEST_CAUSE])
        error = GitError(
            "git_failed", f"Git failed in {printable(folder)}: {cause}", "check `git status` there"
        )
        error.cause = cause
        raise error
    return done.stdout or b""
