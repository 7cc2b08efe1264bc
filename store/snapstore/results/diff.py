"""The difference between two trees, and each change in it."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, Literal, NamedTuple

from snapstore.compare import hunks
from snapstore.compare.file_pair import FilePair, Side
from snapstore.compare.hunks import Hunk
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.compare.tree_diff import EVERYTHING, Difference, PathFilter, differences
from snapstore.errors import InputError
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.history.refs import normalize_path, normalize_paths
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.paths import printable
from snapstore.objects.trees import ReadTree, TreeEntry
from snapstore.remedies import use
from snapstore.results.entries import Entry, Skipped, public_entry, public_skipped
from snapstore.session import rule_options
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.transfer.tar.tar_content import TarContent

_BATCH_CHANGES = 20
_CHANGES_AHEAD = 80


class TreeView(NamedTuple):
    """A tree and the way to its content, whether it is stored or is a folder that was just scanned."""

    root: TreeEntry
    read_tree: ReadTree
    open: Callable[[bytes, TreeEntry], Iterator[bytes]]
    skipped: tuple[SkippedPath, ...] = ()
    blobs: BlobReader | None = None
    """What `open` reads through, if the content is stored."""
    tar: "TarContent | None" = None
    """Or, if it is in an archive."""
    stripped: bytes = b""
    """The name of the archive's top folder, if `root` is that folder."""
    folder: bytes | None = None
    """The folder or project that it came from. A patch uses the hash of the Git repository around it."""


class Change:
    """One changed path. Its content is read only for `binary`, `added`, `removed`, `hunks` or `patch`."""

    def __init__(self, pair: FilePair, tree: bytes | None, git_hash: str) -> None:
        self._pair = pair
        self._git_hash = git_hash
        self._tree = tree

    def __repr__(self) -> str:
        return f"<Change {self.status} {self.path!r}>"

    @property
    def path(self) -> str:
        return os.fsdecode(self._pair.path)

    @property
    def id(self) -> str:
        """What `Run.apply` takes in `hunks` for the whole change, even if that has no hunks."""
        from snapstore.compare import selection

        return selection.change_id(_given(self._tree), self._pair)

    @property
    def status(self) -> Literal["added", "modified", "deleted", "renamed"]:
        """`renamed` occurs only where renames were asked for; `old.path` is then the earlier path."""
        old, new = self._pair.old, self._pair.new
        if old is None:
            return "added"
        if new is None:
            return "deleted"
        return "modified" if old.path == new.path else "renamed"

    @property
    def old(self) -> Entry | None:
        side = self._pair.old
        return None if side is None else public_entry(side.path, side.entry)

    @property
    def new(self) -> Entry | None:
        side = self._pair.new
        return None if side is None else public_entry(side.path, side.entry)

    @property
    def binary(self) -> bool:
        """A NUL among the first 8,000 bytes, or more than 64 MiB."""
        return self._pair.blocks is None

    @property
    def added(self) -> int | None:
        """Lines added; None for a binary file."""
        blocks = self._pair.blocks
        return None if blocks is None else sum(block.new_end - block.new_start for block in blocks)

    @property
    def removed(self) -> int | None:
        """Lines removed; None for a binary file."""
        blocks = self._pair.blocks
        return None if blocks is None else sum(block.old_end - block.old_start for block in blocks)

    def read(self, side: Literal["old", "new"]) -> Iterator[bytes]:
        """Yields the content of one side in pieces. A folder, or a side that is absent, has none."""
        chosen = self._pair.old if side == "old" else self._pair.new
        return chosen.stream() if chosen else iter(())

    def hunks(self, *, context: int = 3) -> Iterator[Hunk]:
        return self._hunks(_checked_context(context))

    def _hunks(self, context: int) -> Iterator[Hunk]:
        from snapstore.compare import selection

        pair = self._pair
        tree = None if pair.ignores_whitespace else self._tree
        if (texts := pair.read_texts()) is not None:
            for group in hunks.groups(pair.blocks or [], context):
                id = None if tree is None else selection.hunk_id(tree, pair, texts[0], group)
                yield hunks.hunk(*texts, group, context, id)

    def patch(self, *, context: int = 3, prefix: str = "") -> Iterator[bytes]:
        """The change in Git's patch format, with the folder `prefix` before its path."""
        return _patch([self], context, prefix)


def _patch(changes: Iterable[Change], context: int, prefix: str) -> Iterator[bytes]:
    from snapstore.compare.patch import file_patch

    start, context = folder + b"/" if (folder := normalize_path(prefix)) else b"", _checked_context(context)
    return chain.from_iterable(file_patch(item._pair, context, start, item._git_hash) for item in changes)


def _given(id: bytes | None) -> bytes:
    if id is None:
        raise InputError("usage", "this diff was made with `ids=False`", "leave that option out to get ids")
    return id


def _checked_context(context: int) -> int:
    if context < 0:
        raise InputError("usage", f"the lines of context cannot be {context}", "give 0 or more")
    return context


class Diff:
    """Iterate over it for the changes, in the byte order of their paths. It compares as it goes."""

    def __init__(
        self,
        old: TreeView,
        new: TreeView,
        only: PathFilter = EVERYTHING,
        *,
        renames: bool = False,
        ids: bool = True,
    ) -> None:
        if old.blobs is not None and new.blobs is not None:
            # A new version is mostly stored as a delta, so both sides need the same frames.
            new = new._replace(open=old.open, blobs=old.blobs)
        self._old = old
        self._new = new
        self._old_id = old.root.id if ids else None
        self._new_id = new.root.id if ids else None
        """Without ids, the views may lack what is equal in both."""
        self._only = only
        self._renames = renames
        self._globs: RuleBook | None = None
        self._ignores_whitespace = False
        self._unreadable: list[bytes] | None = None
        """Known once any walk has come to its end."""
        if old.tar is not None:
            old.tar.expected = lambda: (item.old for item in self._differences() if item.old)
        if new.tar is not None:
            new.tar.expected = lambda: (item.new for item in self._differences() if item.new)

    @property
    def old_id(self) -> str:
        return _given(self._old_id).hex()

    @property
    def new_id(self) -> str:
        return _given(self._new_id).hex()

    @property
    def stripped(self) -> tuple[str, ...]:
        """The names of two archives' top folders, if `TarFile.may_strip_top` has left those out."""
        return tuple(os.fsdecode(view.stripped) for view in (self._old, self._new) if view.stripped)

    def filtered(self, *, globs: Iterable[str] = (), ignore_whitespace: bool = False) -> "Diff":
        """Only the paths that match `globs`, in the syntax of `.gitignore`; or no changes of whitespace."""
        # Importing `copy` would slow the start of every command.
        narrower, patterns = object.__new__(Diff), rule_options(globs, (), no_ignore=True)
        vars(narrower).update((name, value) for name, value in vars(self).items() if name != "skipped")
        narrower._globs = RuleBook(Rules(patterns)) if patterns.exclude else self._globs
        narrower._ignores_whitespace |= ignore_whitespace
        return narrower

    def __iter__(self) -> Iterator[Change]:
        pairs: Iterable[FilePair] = (self._pair(item) for item in self._differences() if item.is_change)
        if self._renames:
            from snapstore.compare.renames import with_renames

            pairs = with_renames(pairs)
        if self._ignores_whitespace:
            pairs = filter(
                _is_more_than_whitespace, (FilePair(p.old, p.new, ignores_whitespace=True) for p in pairs)
            )
        return (Change(pair, self._new_id, self._git_hash) for pair in pairs)

    @cached_property
    def _git_hash(self) -> str:
        folder = self._old.folder or self._new.folder
        return "sha256" if folder and repositories.is_in_sha256_repository(folder) else "sha1"

    def read_ahead(self) -> Iterator[Change]:
        """The same changes, for a caller who will want their lines: another thread fetches the content."""
        remaining = iter(self)
        ready: deque[Change] = deque()
        with Work(jobs=2) as work:
            # The first batches are small, so that the worker starts while the trees are still being compared.
            while coming := list(islice(remaining, min(1 + len(ready) // 2, _BATCH_CHANGES))):
                _expect(self._old, [change._pair.old for change in coming], work)
                _expect(self._new, [change._pair.new for change in coming], work)
                ready += coming
                while len(ready) > _CHANGES_AHEAD:
                    yield ready.popleft()
            yield from ready

    def __bool__(self) -> bool:
        if self._ignores_whitespace:
            return any(True for _ in self)
        return any(difference.is_change for difference in self._differences())

    @cached_property
    def skipped(self) -> tuple[Skipped, ...]:
        """What could not be compared. None of it counts as a change."""
        unreadable = self._unreadable
        if unreadable is None:
            unreadable = [item.path for item in self._differences() if item.is_unreadable]
        by_scan = (item for item in self._old.skipped + self._new.skipped if self._only.selects(item.path))
        return public_skipped([*(SkippedPath(path, SkipReason.UNREADABLE) for path in unreadable), *by_scan])

    def patch(self, *, context: int = 3, prefix: str = "") -> Iterator[bytes]:
        """`git apply` of these bytes turns the old tree into the new one, apart from empty folders."""
        yield from _patch(self.read_ahead(), context, prefix)

    def _differences(self) -> Iterator[Difference]:
        old, new = self._old, self._new
        unreadable = []
        for item in differences(old.read_tree, old.root, new.read_tree, new.root, self._only):
            if item.is_unreadable:
                unreadable.append(item.path)
                yield item
            elif self._globs is None or _matches(self._globs, item):
                yield item
        self._unreadable = unreadable

    def _pair(self, difference: Difference) -> FilePair:
        path, old, new = difference
        return FilePair(
            Side(path, old, self._old.open) if old else None, Side(path, new, self._new.open) if new else None
        )


def _expect(view: TreeView, sides: list[Side | None], work: Work) -> None:
    if view.blobs is not None:
        view.blobs.expect([s.entry.id for s in sides if s and s.entry.kind in trees.BLOB_KINDS], work)


def _matches(globs: RuleBook, item: Difference) -> bool:
    if globs.ignoring_pattern(item.path, item.entry.kind is trees.Kind.DIRECTORY):
        return True
    return any(globs.ignoring_pattern(folder, True) for folder in paths.parents(item.path))


def _is_more_than_whitespace(pair: FilePair) -> bool:
    old, new = pair.old, pair.new
    return not (old and new and (old.path, old.entry.kind) == (new.path, new.entry.kind)) or pair.blocks != []


def path_filter(selected: Iterable[str | bytes | os.PathLike[str]], *views: TreeView) -> PathFilter:
    """Refuses a path that none of the trees has."""
    only = PathFilter(normalize_paths(selected))
    unknown = only.paths - {b""}
    for view in views if unknown else ():
        from snapstore.compare.tree_target import TreeTarget

        tree, skipped = TreeTarget(view.read_tree, view.root), {item.path for item in view.skipped}
        unknown -= {path for path in unknown if tree.state(path) or paths.is_within(path, skipped)}
    if unknown:
        message = f"the path {printable(min(unknown))} matches nothing"
        listed = use("ls", "lists them", "REF", recursive=True), use("ignored", "lists what is left out")
        raise InputError("unknown_path", message, "paths are literal", *listed)
    return only
