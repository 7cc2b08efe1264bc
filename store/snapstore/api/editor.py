"""Makes a new tree from a stored one, without a folder."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Self

from snapstore.api.tree import Tree
from snapstore.errors import InputError, os_errors
from snapstore.objects import paths
from snapstore.objects.trees import Kind
from snapstore.operations.trees.draft import Draft, checked_path
from snapstore.operations.trees.reading import require_file
from snapstore.results.entries import Entry, public_entry
from snapstore.session import StrPath


class Editor:
    """Collects changes, and stores them as one tree. Get one from `Namespace.edit`.

    A `with` block commits at its end, or stores nothing if it raises. A call that raises has changed nothing.
    Missing folders are made, and links are never followed. It is not for several threads at once.
    """

    def __init__(self, draft: Draft, store: Callable[[Draft], Tree]) -> None:
        self._draft: Draft | None = draft
        self._store = store
        self._tree: Tree | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error is None and self._draft is not None:
            self.commit()
        self.discard()

    @property
    def tree(self) -> Tree:
        """The result, once the edit has been committed."""
        if self._tree is None:
            state = "was not stored" if self._draft is None else "is not finished"
            raise InputError(
                "usage", f"the edit {state}, so it has no tree", "read it after the `with` block"
            )
        return self._tree

    @contextmanager
    def _editing(self) -> Iterator[Draft]:
        if self._draft is None:
            raise InputError("closed", "the edit has ended", "begin another with `edit`")
        with os_errors():
            yield self._draft

    def commit(self) -> Tree:
        """Stores the tree and adds it to the namespace's log."""
        with self._editing() as draft:
            try:
                self._tree = self._store(draft)
            finally:
                self.discard()
        return self._tree

    def discard(self) -> None:
        """Ends the edit. What has not been committed is dropped."""
        if self._draft is not None:
            self._draft.close()
            self._draft = None

    def write(
        self, path: StrPath, content: bytes | str | IO[bytes], *, executable: bool | None = None
    ) -> None:
        """Adds or replaces a file, which by default stays as executable as it was. Text becomes UTF-8."""
        try:
            data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        except UnicodeEncodeError as error:
            message = f"the text for {path!a} is not valid Unicode at character {error.start}"
            raise InputError("bad_text", message, "give it as bytes") from None
        file = io.BytesIO(data) if isinstance(data, bytes | bytearray | memoryview) else data
        kind = None if executable is None else Kind.EXECUTABLE if executable else Kind.FILE
        with self._editing() as draft:
            draft.write(checked_path(path), file.read, kind)

    def symlink(self, path: StrPath, target: StrPath) -> None:
        """Adds a symbolic link at `path`, or replaces a file with one."""
        encoded = os.fsencode(target)
        if not 0 < len(encoded) < paths.MAX_PATH_BYTES or b"\0" in encoded:
            message = f"'{paths.printable(encoded)}' cannot be the target of a link"
            raise InputError("bad_path", message, f"give a path of under {paths.MAX_PATH_BYTES:,} bytes")
        with self._editing() as draft:
            draft.write(checked_path(path), io.BytesIO(encoded).read, Kind.SYMLINK)

    def mkdir(self, path: StrPath) -> None:
        """Adds a folder, unless it exists."""
        with self._editing() as draft:
            draft.mkdir(checked_path(path))

    def remove(self, path: StrPath) -> None:
        """Removes a file, a link, or a folder with all that is in it."""
        with self._editing() as draft:
            draft.remove(checked_path(path))

    def move(self, source: StrPath, target: StrPath) -> None:
        """Gives a file or folder the path `target`. A file may replace a file, but nothing a folder."""
        with self._editing() as draft:
            draft.copy(checked_path(source), checked_path(target), is_move=True)

    def copy(self, source: StrPath, target: StrPath) -> None:
        """As `move`, but `source` stays. No content is read."""
        with self._editing() as draft:
            draft.copy(checked_path(source), checked_path(target), is_move=False)

    def read(self, path: StrPath) -> bytes:
        """As `Tree.read`, with the changes so far."""
        with self._editing() as draft:
            return draft.read(require_file(*draft.entry(path)))

    def stat(self, path: StrPath) -> Entry:
        """As `Tree.stat`, with the changes so far."""
        with self._editing() as draft:
            return public_entry(*draft.entry(path))

    def ls(self, path: StrPath = "") -> list[Entry]:
        """As `Tree.ls`, with the changes so far."""
        with self._editing() as draft:
            return [public_entry(*child) for child in draft.children(path)]
