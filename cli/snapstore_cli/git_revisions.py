"""Reads a Git revision as a tar file, where Git is installed."""

import os
import shutil
import subprocess
from pathlib import Path

from snapstore import MachineError

# These would make an archive differ from a checkout, or start a program such as Git LFS.
_ATTRIBUTES = "* -export-ignore -export-subst -filter\n"


def find(folder: Path, revision: str) -> str | None:
    """The id of the tree that `folder` has in that revision."""
    if not revision or revision.startswith("-") or shutil.which("git") is None:
        return None
    words = ["git", "rev-parse", "--verify", "--quiet", f"{revision}:./"]
    done = subprocess.run(words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True)
    return done.stdout.decode().strip() if done.returncode == 0 else None


def export(folder: Path, tree: str, archive: Path) -> Path:
    """Only `info/attributes` outranks a tree's own attributes, so Git works in a scratch repository."""
    objects = folder / _git(folder, "rev-parse", "--git-path", "objects")
    scratch, object_format = archive.with_suffix(".git"), _git(folder, "rev-parse", "--show-object-format")
    (scratch / "info").mkdir(parents=True)
    (scratch / "info/attributes").write_text(_ATTRIBUTES)
    variables = {"GIT_DIR": str(scratch), "GIT_OBJECT_DIRECTORY": str(scratch / "objects")}
    _git(scratch, "init", "--quiet", "--bare", "--template=", f"--object-format={object_format}", **variables)
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")
    _git(scratch, "archive", "--format=tar", f"--output={archive}", tree, **variables)
    return archive


def _git(folder: Path, *words: str, **variables: str) -> str:
    environment = {**os.environ, **variables}
    done = subprocess.run(
        ["git", *words], cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if done.returncode:
        message = f"Git could not read the revision: {os.fsdecode(done.stderr).strip()[-300:]}"
        raise MachineError("git_failed", message, "`git archive REVISION | snap diff - .` is another way")
    return os.fsdecode(done.stdout).removesuffix("\n")
