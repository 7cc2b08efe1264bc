"""Turns what a shell user gives `snap diff` into what the library compares."""

import os
import re
import stat
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from snapstore import InputError, SnapstoreError, Store, TarFile
from snapstore_cli.context import Context

_RANGE = re.compile(r"(|.*?[^./])(\.\.\.?)(|[^./].*)")


class DiffInputs(ExitStack):
    """Pipes become temporary files, which last until it is closed."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self._context = context
        self.lacks_store = False

    @cached_property
    def has_store(self) -> bool:
        """Two paths need no store. Where there is one, it knows whether their names are also tags."""
        args = self._context.args
        try:
            self._context.store = Store.open(args.store, create=False, jobs=args.jobs)
        except SnapstoreError as error:
            self.lacks_store = error.reason == "no_store"
            return False
        return True

    def words(self, old: str, new: str | None) -> tuple[str, str | None]:
        if new is None and not is_path(old) and (ends := _RANGE.fullmatch(old)) and not self._is_ref(old):
            old, new = self._ends(*ends.groups())
        if old == new == "-":
            raise InputError("usage", "only one side can be the standard input", "name a file for the other")
        return self._usable(old, new), new and self._usable(new, old)

    def _ends(self, old: str, dots: str, new: str) -> tuple[str, str]:
        """As in Git, a missing end is `HEAD`, and three dots start from the merge base."""
        if dots == ".." and old and new:
            return old, new
        if not (old or new) or not self._may_have_git or (dots == ".." and self._is_ref(old or new)):
            message = f"there is nothing named '{old}{dots}{new}'"
            raise InputError("unknown_ref", message, "a range of snapshots is `A..B`, with both ends")
        old, new = old or "HEAD", new or "HEAD"
        if dots == "...":
            # Both ends are Git's, even if a tag in the store has the same name.
            return f"{old}...{new}", f"{new}^{{commit}}"
        return old, new

    @cached_property
    def _may_have_git(self) -> bool:
        folders = (self.folder, *self.folder.parents)
        is_bare = (self.folder / "HEAD").is_file() and (self.folder / "objects").is_dir()
        return "GIT_DIR" in os.environ or is_bare or any((folder / ".git").exists() for folder in folders)

    def ref(self, word: str) -> str | Path | TarFile:
        if self._context.args.strip_components is None and os.path.isfile(word) and not self._is_ref(word):
            return TarFile(word, may_strip_top=True)
        return self._context.ref_to_read(word)

    def _usable(self, word: str, other: str | None) -> str:
        if word == "-" or _is_pipe(word):
            # A changed file is listed under the newer side's name, and a pipe has none worth showing.
            name = os.path.basename(other) if other and os.path.isfile(other) else ""
            return self._spooled(word, name or "input")
        if is_path(word) or self._is_ref(word):
            return word
        if self._may_have_git:
            return word
        if "/" in word:
            self.require_store("missing_folder", f"there is no file or folder named '{word}'")
        self.require_store("unknown_ref", f"there is no snapshot, tag, run or file named '{word}'")
        return word

    def require_store(self, kind: str, message: str) -> None:
        """A command that is sure to fail should not create one first."""
        if not self.has_store and self.lacks_store:
            hint = "name two folders or files, or record this one with `snap snapshot`"
            raise InputError(kind, message, hint)

    def _is_ref(self, word: str) -> bool:
        if "@{" in word:
            return False
        if word.startswith("@") and self.has_store:
            return True
        try:
            return self.has_store and bool(self._context.project.resolve(word.partition(":")[0]))
        except InputError as error:
            return error.kind != "unknown_ref"

    @cached_property
    def folder(self) -> Path:
        return self._context.project.folder if self.has_store else Path.cwd()

    def _spooled(self, word: str, name: str) -> str:
        """A diff reads its input twice: for the ids, and then for the lines."""
        import shutil
        import tempfile

        if word == "-" and sys.stdin.isatty():
            raise InputError("usage", "`-` is not read from a terminal", "name a file, or use a pipe")
        path = os.path.join(self.enter_context(tempfile.TemporaryDirectory(prefix="snap-diff-")), name)
        with open(0 if word == "-" else word, "rb", closefd=word != "-") as pipe, open(path, "wb") as copy:
            shutil.copyfileobj(pipe, copy)
        return path


def is_path(ref: str) -> bool:
    return os.path.exists(ref) or os.path.isfile(ref.partition(":")[0])


def _is_pipe(word: str) -> bool:
    return word == os.devnull or (os.path.exists(word) and stat.S_ISFIFO(os.stat(word).st_mode))
