"""Turns a Git revision into a tree: the files that a clean checkout of it would have in this project."""

import io
import os
import re
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.file_reader import hash_stream
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.scan.scanner import scan
from snapstore.git.revision_files import Files, Request, files_of
from snapstore.git.revisions import Repository, repository_at
from snapstore.history.refs import normalize_path
from snapstore.objects import paths, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.paths import printable
from snapstore.objects.trees import Kind, MemoryTrees, ReadTree, TreeEntry
from snapstore.operations.snapshots.sources import live_view, open_live
from snapstore.results.diff import TreeView
from snapstore.session import Session, canonical
from snapstore.transfer.ignore_filter import IgnoreFilter
from snapstore.transfer.tree_builder import Folder, TreeBuilder
from snapstore.work import Work

_PIECE = 1 << 20
# A colon in braces belongs to the revision, as in `main@{yesterday 9:00}`.
_WORD_AND_PATH = re.compile(r"((?:\{[^}]*\}|[^:])*):?(.*)", re.DOTALL)
_GITS_SYNTAX = re.compile(r"\w[~^]|@\{|\.\.\.")


class Checkout(NamedTuple):
    root: TreeEntry
    """The project's folder at that revision."""
    read_tree: ReadTree
    commit: bytes
    """In hex."""
    branch: str | None
    """If the word names a local branch. `HEAD` names the current one."""
    submodules: dict[bytes, bytes]
    """The commit of each submodule whose files are in `root`, nested ones too, by its folder."""


def commit_named(folder: bytes, word: str) -> bytes | None:
    """None if Git knows no such commit, or if there is no Git or no repository."""
    repository = repository_at(folder)
    return repository.object_named(word, "commit") if repository and not repository.is_bare else None


def record(
    session: Session, folder: bytes, word: str, present: Scan, work: Work, ingest: Ingest | None
) -> Checkout:
    """`present` is a scan of `folder` that was made with `ingest`. No ignore rule is applied."""
    repository = repository_at(folder)
    prefix = repository.prefix_of(folder) if repository else None
    if repository is None or prefix is None or not (commit := repository.object_named(word, "commit")):
        message = f"Git knows no commit named '{printable(word)}' in {printable(folder)}"
        raise InputError("unknown_ref", message, "`git branch --all` lists the branches")
    request = Request(prefix, _entries(present, prefix), present.started_ns, is_sparse=True)
    files = files_of(repository, commit, request, ingest, work)
    memory = MemoryTrees(session.objects.read_tree)
    root = _builder(files, prefix, memory).build((ingest or memory).add_tree)
    if prefix and not root.entries_below:
        message = f"there is no folder {printable(prefix)} in {printable(word)}"
        raise InputError("unknown_path", message, "name a revision that has the project's folder")
    start = paths.join(prefix, b"")
    submodules = {path[len(start) :]: id for path, id in files.submodules.items() if path.startswith(start)}
    return Checkout(
        root, ingest.read_tree if ingest else memory.read, commit, repository.branch_named(word), submodules
    )


class Revision(NamedTuple):
    """`REVISION[:PATH]`, for the calls that only read."""

    word: str
    repository: Repository
    tree: bytes
    folder: bytes
    """The project, or the whole work tree if the project is not in it."""
    sub_path: bytes

    @property
    def prefix(self) -> bytes:
        """Of `folder` in the work tree."""
        return self.repository.prefix_of(self.folder) or b""

    @property
    def path(self) -> bytes:
        return paths.join(self.prefix, self.sub_path) if self.sub_path else self.prefix

    @property
    def place(self) -> bytes:
        """Where its counterpart is on disk."""
        return os.path.join(self.folder, self.sub_path) if self.sub_path else self.folder


def find(folder: bytes, ref: str) -> Revision | None:
    """None if Git knows no such revision."""
    parts = _WORD_AND_PATH.fullmatch(ref)
    assert parts is not None
    repository = repository_at(folder, follows_variables=True)
    if repository is None or (tree := repository.object_named(parts[1], "tree")) is None:
        if repository is not None and _GITS_SYNTAX.search(parts[1]):
            message = f"there is no Git revision or file named '{printable(parts[1])}'"
            raise InputError("unknown_ref", message, "`git log --oneline --all` lists the commits")
        return None
    if repository.prefix_of(folder) is None:
        folder = canonical(os.fsdecode(repository.top))
    return Revision(parts[1], repository, tree, folder, normalize_path(parts[2]))


def views(
    session: Session | None, revisions: Sequence[Revision], options: RuleOptions, work: Work
) -> list[TreeView]:
    """Of one revision, or of two to compare. Those two lack what they share outside a sparse checkout."""
    first, request = revisions[0], Request(b"", {}, 0, is_sparse=False)
    if not any(revision.sub_path for revision in revisions):
        request = request._replace(is_sparse=len(revisions) == 2)
        # A scan saves Git from writing most files. But `GIT_DIR` may make a whole home folder the work tree.
        if "GIT_DIR" not in first.repository.locating_variables:
            with suppress(InputError):
                found = _scan(session, ScanRequest(first.folder, RuleOptions(tracked=True)), work)
                request = request._replace(present=_entries(found, first.prefix), scanned_ns=found.started_ns)
    return [
        _Reading(session, revision, request._replace(beside=other.tree), options, work).view()
        for revision, other in zip(revisions, reversed(revisions), strict=True)
    ]


def view_beside_file(revision: Revision, file: TreeEntry, work: Work) -> TreeView:
    """`file` is what the revision's place holds now."""
    request = Request(b"", {revision.path: file}, 0, is_sparse=False, as_git_compares=True)
    return _Reading(None, revision, request, RuleOptions(), work).view()


def views_with_folder(
    session: Session | None, revision: Revision, options: RuleOptions, work: Work
) -> tuple[TreeView, TreeView]:
    """The revision and its place on disk, which are equal wherever Git finds no change."""
    if revision.repository.is_bare:
        message = f"{printable(revision.repository.git_dir)} has no work tree to compare {revision.word} with"
        raise InputError("usage", message, "name two revisions")
    found = _scan(session, ScanRequest(revision.folder, options), work)
    present = _entries(found, revision.prefix)
    request = Request(b"", present, found.started_ns, is_sparse=True, as_git_compares=True)
    old = _Reading(session, revision, request, options, work)
    unseen = (path for path in old.files.made if path not in present)
    if any(os.path.lexists(os.path.join(revision.repository.top, path)) for path in unseen):
        # What the revision has is compared even if a rule ignores it now.
        again = ScanRequest(revision.folder, options, tracked=old.root, read_tree=old.read_tree)
        found = _scan(session, again, work)
    is_there = revision.path in present
    return old.view(may_be_empty=is_there), live_view(revision.folder, found, revision.sub_path)


class _Reading:
    """Stores nothing. Content comes from the work tree, or from a spool of what Git wrote."""

    def __init__(
        self, session: Session | None, revision: Revision, request: Request, options: RuleOptions, work: Work
    ) -> None:
        self._revision = revision
        self._spool = _Spool()
        request = request._replace(within=revision.path)
        self.files = files_of(revision.repository, revision.tree, request, self._spool, work)
        memory = MemoryTrees(session.objects.read_tree if session else None)
        builder = _builder(self.files, revision.prefix, memory)
        if options.exclude:
            flags = ScanRequest(b"", options.with_later(RuleOptions(no_ignore=True)))
            IgnoreFilter(builder, flags, lambda _: b"")
        self.root, self.read_tree = builder.build(memory.add_tree), memory.read

    def view(self, *, may_be_empty: bool = False) -> TreeView:
        revision, spool = self._revision, self._spool
        root = trees.find(self.read_tree, self.root, revision.sub_path)
        if root is None and not may_be_empty:
            message = f"there is no {printable(revision.sub_path)} in {printable(revision.word)}"
            raise InputError("unknown_path", message, "`git ls-tree` lists its paths")
        is_file = root is not None and root.kind is not Kind.DIRECTORY

        def open_content(path: bytes, entry: TreeEntry) -> Iterator[bytes]:
            if entry.id in spool:
                return spool.stream(entry.id)
            if is_file:
                return open_live(revision.folder, b"", revision.sub_path, entry)
            return open_live(revision.folder, revision.sub_path, path, entry)

        return TreeView(root or trees.EMPTY_ROOT, self.read_tree, open_content, folder=revision.folder)


class _Spool:
    """Blobs in a file that has no name, so nothing is left of it however the process ends."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._spans: dict[bytes, tuple[int, int]] = {}

    def __contains__(self, id: bytes) -> bool:
        return id in self._spans

    def add_blobs(self, contents: list[bytes], paths: Sequence[bytes | None] = ()) -> list[bytes]:
        return [self.add_stream(io.BytesIO(content).read) for content in contents]

    def add_stream(self, read: Callable[[int], bytes], path: bytes | None = None) -> bytes:
        def copy(most: int) -> bytes:
            self._file.write(piece := read(most))
            return piece

        start, id = self._file.tell(), hash_stream(copy)
        self._spans[id] = start, self._file.tell()
        return id

    def stream(self, id: bytes) -> Iterator[bytes]:
        self._file.flush()
        start, end = self._spans[id]
        for offset in range(start, end, _PIECE):
            yield os.pread(self._file.fileno(), min(_PIECE, end - offset), offset)


def _scan(session: Session | None, request: ScanRequest, work: Work) -> Scan:
    return session.scan_without_storing(request, work) if session else scan(request, work, None)


def _entries(found: Scan, prefix: bytes) -> dict[bytes, TreeEntry]:
    return dict(trees.walk(found.read_tree, found.root, prefix))


def _builder(files: Files, prefix: bytes, memory: MemoryTrees) -> TreeBuilder:
    """Of what is below the folder `prefix`."""
    builder, start = TreeBuilder(memory.read), paths.join(prefix, b"")
    for path in files.submodules:
        if path.startswith(start):
            builder.put(path[len(start) :], Folder())
    for path, entry in chain(files.kept.items(), files.made.items()):
        if path.startswith(start):
            builder.put(path[len(start) :], Folder() if entry.kind is Kind.DIRECTORY else entry)
    return builder
