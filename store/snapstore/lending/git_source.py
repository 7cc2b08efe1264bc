"""Reads what a private repository starts from. This is the only place that runs Git in the project."""

import os
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from snapstore.folder.ignore import git_config, repositories
from snapstore.git.command import git

# The user's name, and the settings without which Git would see other changes than in the project.
_KEPT_SETTINGS = (
    r"^(user\.(name|email)"
    r"|core\.(autocrlf|eol|filemode|ignorecase|precomposeunicode|symlinks|sparsecheckout(cone)?))$"
)
_OWN_REFS = (b"refs/stash", b"refs/bisect/", b"refs/worktree/", b"refs/rewritten/")


class Repository(NamedTuple):
    folder: bytes
    """Relative to the project."""
    subfolder: bytes
    """The path from the top of the work tree to the project, if the project is only a part of it."""
    git_dir: bytes
    head: bytes
    refs: dict[bytes, bytes]
    """By name: an id, or `ref: NAME`."""
    settings: dict[bytes, bytes]
    is_sha256: bool
    absent: tuple[bytes, ...] = ()
    """Tracked paths that the workspace lacks on purpose, from the top of the work tree."""


def read_repository(project: bytes, folder: bytes, top: bytes) -> Repository:
    git_dir = repositories.git_dir_of(top)
    assert git_dir is not None
    refs = {}
    for line in git(top, "for-each-ref", "--format=%(refname) %(objectname) %(symref)").splitlines():
        name, id, target = line.split(b" ")
        if not name.startswith(_OWN_REFS):
            refs[name] = b"ref: " + target if target else id
    branch = git(top, "symbolic-ref", "--quiet", "HEAD", may_find_nothing=True).strip()
    listed = git(top, "config", "--null", "--get-regexp", _KEPT_SETTINGS, may_find_nothing=True)
    pairs = (item.partition(b"\n") for item in listed.split(b"\0")[:-1])
    return Repository(
        folder,
        project[len(os.path.join(top, b"")) :],
        os.path.normpath(git_dir),
        b"ref: " + branch if branch else git(top, "rev-parse", "HEAD").strip(),
        refs,
        {key: value if has_value else b"true" for key, has_value, value in pairs},
        git_config.uses_sha256(repositories.common_dir_of(git_dir)),
    )


def paths_in_history(folder: bytes, pathspecs: Iterable[bytes], seconds: float) -> tuple[set[bytes], bool]:
    """The matching paths that any commit added, relative to `folder`, and whether all were searched."""
    options = ("--all", "--full-history", "--format=", "--name-only", "--no-renames", "--relative", "-z")
    try:
        listed = git(folder, "log", "--no-show-signature", *options, "--", *pathspecs, seconds=seconds)
        is_whole = True
    except subprocess.TimeoutExpired as error:
        listed, is_whole = error.stdout or b"", False
    return set(filter(None, listed.split(b"\0")[:-1])), is_whole
