"""Finds the user's repository, and what the name of a revision means in it."""

import os
import shutil
from collections.abc import Mapping
from typing import IO, NamedTuple

from snapstore.errors import InputError
from snapstore.git.command import GitError, git
from snapstore.objects.paths import printable

_LOCATING_PATHS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY")
_LOCATING = (*_LOCATING_PATHS, "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_CEILING_DIRECTORIES")
_FOR_FETCHING = ("GIT_SSH", "GIT_SSL_", "GIT_HTTP_", "GIT_PROXY_", "GIT_ASKPASS", "GIT_TERMINAL_", "GIT_LFS_")
_UNTRANSLATED = {"LC_ALL": "C"}


class Repository(NamedTuple):
    top: bytes
    """Of the work tree. In a bare repository, the repository itself."""
    git_dir: bytes
    is_bare: bool
    locating_variables: Mapping[str, str]
    """The variables through which it was found, if it was not found from a folder."""

    def git(
        self,
        *arguments: str | bytes,
        input: bytes = b"",
        output: IO[bytes] | None = None,
        variables: Mapping[str, str | bytes | None] = {},
        may_find_nothing: bool = False,
    ) -> bytes:
        """The user has asked for a revision, so Git may fetch what a partial clone lacks of it."""
        theirs = {name: value for name, value in os.environ.items() if name.startswith(_FOR_FETCHING)}
        limits = {name: os.environ.get(name) for name in ("GIT_NO_LAZY_FETCH", "GIT_ALLOW_PROTOCOL")}
        variables = {**theirs, **limits, **self.locating_variables, **variables}
        return git(
            self.top,
            *arguments,
            input=input,
            output=output,
            variables=variables,
            may_find_nothing=may_find_nothing,
        )

    def prefix_of(self, folder: bytes) -> bytes | None:
        """The path of a canonical folder in the work tree, or None if it is outside."""
        top = os.path.join(self.top, b"")
        return folder[len(top) :] if not self.is_bare and os.path.join(folder, b"").startswith(top) else None

    def object_named(self, word: str, kind: str) -> bytes | None:
        """`A...B` is their merge base, as for `git checkout`. Raises where Git has more to say than no."""
        if not word or word.startswith(("-", "^")) or "\0" in word:
            return None
        if "..." in word and "{" not in word.partition("...")[0].rpartition("}")[2]:
            found = self._merge_base(word)
        else:
            found = self._parsed(word)
        if found is None:
            return None
        peeled = b"%s^{%s}" % (found, kind.encode())
        return self.git("rev-parse", "--verify", "--quiet", peeled, may_find_nothing=True).strip() or None

    def branch_named(self, word: str) -> str | None:
        if "..." in word:
            return None
        name = os.fsdecode(self.git("rev-parse", "--verify", "--symbolic-full-name", word).rstrip(b"\n"))
        return name.removeprefix("refs/heads/") if name.startswith("refs/heads/") else None

    def _parsed(self, word: str) -> bytes | None:
        try:
            return self.git("rev-parse", "--verify", word, variables=_UNTRANSLATED).strip()
        except GitError as error:
            if error.cause == "Needed a single revision":
                return None
            raise _refused(word, error.cause) from None

    def _merge_base(self, word: str) -> bytes | None:
        first, _, second = word.partition("...")
        if not (first or second) or "..." in second:
            return None
        ends = [self.object_named(end or "HEAD", "commit") for end in (first, second)]
        if ends[0] is None or ends[1] is None:
            return None
        if base := self.git("merge-base", ends[0], ends[1], may_find_nothing=True).strip():
            return base
        raise _refused(word, "no merge base")


def repository_at(folder: bytes, *, follows_variables: bool = False) -> Repository | None:
    """None without Git or a repository. `follows_variables` lets `GIT_DIR` and its like choose another."""
    if shutil.which("git") is None or not os.path.isdir(folder):
        return None
    location = {name: os.environ[name] for name in _LOCATING if follows_variables and os.environ.get(name)}
    location |= {name: os.path.abspath(location[name]) for name in _LOCATING_PATHS if name in location}

    def ask(*options: str) -> bytes:
        return git(folder, "rev-parse", *options, variables=location | _UNTRANSLATED).removesuffix(b"\n")

    try:
        git_dir = ask("--absolute-git-dir")
    except GitError as error:
        if error.cause.startswith("not a git repository (or any") and "GIT_DIR" not in location:
            return None
        raise
    try:
        top = ask("--show-toplevel")
    except GitError:
        return Repository(git_dir, git_dir, True, {**location, "GIT_DIR": os.fsdecode(git_dir)})
    if "GIT_DIR" in location or "GIT_WORK_TREE" in location:
        location |= {"GIT_DIR": os.fsdecode(git_dir), "GIT_WORK_TREE": os.fsdecode(top)}
    # On a disk that ignores case, Git's spelling may differ from the folder's.
    if folder[: len(top)].lower() == top.lower() and os.path.exists(spelled := folder[: len(top)]):
        top = spelled if os.path.samefile(spelled, top) else top
    return Repository(top, git_dir, False, location)


def _refused(word: str, cause: str) -> InputError:
    message = f"Git cannot resolve '{printable(word)}': {cause}"
    return InputError("unknown_ref", message, "`git log --oneline --all` lists the commits")
