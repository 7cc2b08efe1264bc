"""Reads which branch and commit a Git work tree is on. It runs Git only where the refs are not in files."""

import os
import re
from contextlib import suppress

from msgspec import Struct

from snapstore.folder.ignore.repositories import common_dir_of, enclosing_git_dir
from snapstore.folder.ignore.rule_files import read_outside_file

DETACHED = "HEAD"


class GitHead(Struct, frozen=True):
    branch: str
    commit: str | None = None
    """None on a branch that has no commit yet."""

    def __str__(self) -> str:
        return "a detached HEAD" if self.branch == DETACHED else f"the Git branch {self.branch}"


def head_of(folder: bytes) -> GitHead | None:
    """At or above the canonical path `folder`. None outside a work tree."""
    git_dir = enclosing_git_dir(folder)
    head = git_dir and read_outside_file(git_dir, b"HEAD").strip()
    if not head:
        return None
    if not head.startswith(b"ref: "):
        return GitHead(DETACHED, head.decode(errors="replace"))
    branch = head.removeprefix(b"ref: ").removeprefix(b"refs/heads/")
    # A repository that keeps its refs in a reftable has only this placeholder in the file.
    if branch == b".invalid":
        if (current := _ask_git(folder, "branch", "--show-current")) is None:
            return None
        return GitHead(current or DETACHED, _ask_git(folder, "rev-parse", "--verify", "--quiet", "HEAD"))
    return GitHead(branch.decode(errors="replace"), tip_of(folder, branch))


def tip_of(folder: bytes, branch: bytes) -> str | None:
    common, ref = common_dir_of(enclosing_git_dir(folder) or b""), b"refs/heads/" + branch
    if os.path.isdir(os.path.join(common, b"reftable")):
        return _ask_git(folder, "rev-parse", "--verify", "--quiet", os.fsdecode(ref))
    if loose := read_outside_file(common, ref):
        return loose.strip().decode(errors="replace")
    with suppress(OSError), open(os.path.join(common, b"packed-refs"), "rb") as packed:
        for line in packed:
            if line.endswith(b" " + ref + b"\n"):
                return line.partition(b" ")[0].decode(errors="replace")
            # The file is sorted, and a large repository's many remote branches and tags come later.
            if re.match(rb"\w+ refs/[i-z]", line):
                break
    return None


def _ask_git(folder: bytes, *arguments: str) -> str | None:
    import subprocess

    with suppress(OSError, subprocess.CalledProcessError):
        variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        answer = subprocess.check_output(
            ["git", *arguments], cwd=folder, env=variables, stderr=subprocess.PIPE
        )
        return answer.strip().decode(errors="replace")
    return None
