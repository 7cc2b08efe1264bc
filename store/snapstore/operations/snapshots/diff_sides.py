"""Builds the two sides of a diff from stored trees, Git revisions, archives, folders and files."""

import os
from contextlib import ExitStack

from msgspec.structs import replace

from snapstore import operations
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import refs
from snapstore.history.refs import Resolved
from snapstore.objects import trees
from snapstore.objects.trees import Kind, MemoryTrees, TreeEntry
from snapstore.operations.snapshots.sources import (
    live_view,
    locate,
    open_live,
    path_source,
    revision_named,
    stored_view,
    tar_view,
)
from snapstore.remedies import use_option
from snapstore.results.diff import TreeView
from snapstore.session import Session, StrPath, canonical, scan
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Work


def views_to_compare(
    session: Session,
    old: StrPath,
    new: StrPath | None,
    options: RuleOptions,
    gitignore: bool,
    work: Work,
    *,
    is_tracked_given: bool,
    ids: bool,
    selected: list[bytes],
) -> tuple[TreeView, TreeView]:
    """With no `new`, the project's folder is meant, or the part of it that a sub-path names."""

    def beside(source: Resolved | TarFile | bytes, tree: Resolved) -> TreeView:
        if isinstance(source, Resolved):
            return stored_view(session, source.entry)
        if tree.entry.kind is not Kind.DIRECTORY and isinstance(source, TarFile) and not source.sub_path:
            return _file_view(source)
        if isinstance(source, TarFile):
            return tar_view(session, source, options, work)
        return _scan_against(session, source, tree, options, is_tracked_given, work)

    if with_git := with_revision(session, old, new, options, work):
        return with_git
    first = locate(session, old)
    sub_path = first.sub_path if isinstance(first, Resolved) else b""
    second = _place_of(session.require_project().folder, sub_path) if new is None else locate(session, new)
    if isinstance(first, Resolved):
        views = stored_view(session, first.entry), beside(second, first)
    elif isinstance(second, Resolved):
        views = beside(first, second), stored_view(session, second.entry)
    elif isinstance(first, TarFile) and new is None:
        return _tar_and_project(session, first, options, work)
    else:
        return two_paths(first, second, options, gitignore, work, ids=ids, selected=selected)
    return _with_files_wrapped(*views)


def with_revision(
    session: Session | None, old: StrPath, new: StrPath | None, options: RuleOptions, work: Work
) -> tuple[TreeView, TreeView] | None:
    """None unless a side is a Git revision. A folder beside one is scanned under its ignore files."""
    first, second = revision_named(session, old), revision_named(session, new)
    if (revision := first or second) is None:
        return None
    revisions = operations.git_revisions
    if first and second:
        return _with_files_wrapped(*revisions.views(session, [first, second], options, work))
    word = new if first else old
    other = revision.place if word is None else locate(session, word) if session else path_source(word)
    if other == revision.place:
        views = revisions.views_with_folder(session, revision, options, work)
    elif isinstance(other, TarFile) and canonical(other) == revision.place and not other.sub_path:
        file = _file_view(other)
        views = revisions.view_beside_file(revision, file.root, work), file
    else:
        [view] = revisions.views(session, [revision], options, work)
        if isinstance(other, Resolved):
            assert session is not None
            views = view, stored_view(session, other.entry)
        elif isinstance(other, bytes):
            views = view, live_view(other, scan(ScanRequest(other, options), work, None))
        elif view.root.kind is Kind.DIRECTORY or other.sub_path:
            views = view, tar_view(session, other, options, work, whole=False)
        else:
            views = view, _file_view(other)
    return _with_files_wrapped(*(views if first else views[::-1]))


def _tar_and_project(
    session: Session, tar: TarFile, options: RuleOptions, work: Work
) -> tuple[TreeView, TreeView]:
    """The project is scanned under its rules, as against any other ref."""
    old = tar_view(session, tar, options, work)
    if old.root.kind is not Kind.DIRECTORY:
        raise InputError("not_a_folder", f"{tar} is not a folder", use_option("selects a file", paths=...))
    folder = session.require_project().folder
    request = ScanRequest(folder, options, tracked=old.root, read_tree=old.read_tree)
    return old, live_view(folder, session.scan_without_storing(request, work))


def two_paths(
    old: TarFile | bytes,
    new: TarFile | bytes,
    options: RuleOptions,
    gitignore: bool,
    work: Work,
    *,
    ids: bool,
    selected: list[bytes],
) -> tuple[TreeView, TreeView]:
    """Uses no store at all."""
    options = options.with_later(RuleOptions(no_ignore=not gitignore))
    if isinstance(old, bytes) and isinstance(new, bytes) and options.no_ignore and not ids:
        return _without_equal_entries(old, new, options, work, selected)
    plain = [source for source in (old, new) if isinstance(source, TarFile) and _is_plain(source)]
    # A file inside an archive can be the other side too.
    are_files = all(
        source in plain or (isinstance(source, TarFile) and source.sub_path) for source in (old, new)
    )

    def view(source: TarFile | bytes) -> TreeView:
        if not isinstance(source, TarFile):
            return live_view(source, scan(ScanRequest(source, options), work, None))
        if are_files and source in plain:
            return _file_view(source)
        return tar_view(None, source, options, work, whole=False)

    with ExitStack() as stack:
        # A mistake in the second path should not wait for the scan of the first.
        for folder in (source for source in (old, new) if isinstance(source, bytes)):
            stack.enter_context(open_root(folder))
        views = _with_files_wrapped(view(old), view(new))
    may_strip = all(isinstance(source, TarFile) and source.may_strip_top for source in (old, new))
    return _without_top_folders(*views) if may_strip else views


def _without_equal_entries(
    old: bytes, new: bytes, options: RuleOptions, work: Work, selected: list[bytes]
) -> tuple[TreeView, TreeView]:
    """Partial trees of two folders, which differ just as the whole ones do."""
    from snapstore.folder.scan.equal_entries import EqualEntries

    with open_root(old) as old_root, open_root(new) as new_root:
        equal = EqualEntries(old_root, new_root, options, work)
        equal.compare()

    def scanned(wanted: list[bytes]) -> tuple[TreeView, TreeView]:
        request = ScanRequest(old, options, left_out=equal.by_folder(wanted))
        scans = scan(request, work, None), scan(request._replace(root=new), work, None)
        return live_view(old, scans[0]), live_view(new, scans[1])

    views = scanned([])
    # A selected path that matches nothing is refused, and only a scan can tell that from one with no changes.
    absent = [
        path for path in selected if not any(trees.find(view.read_tree, view.root, path) for view in views)
    ]
    return scanned(absent) if absent else views


def _is_plain(file: TarFile) -> bool:
    from snapstore.transfer.tar.archive_reader import is_archive

    return not (file.sub_path or file.strip_components or is_archive(os.fspath(file)))


def _file_view(file: TarFile) -> TreeView:
    from snapstore.folder.scan.file_reader import hash_stream

    folder, name = os.path.split(canonical(file))
    with os_errors("cannot read", os.fspath(file)), open(file, "rb") as content:
        kind = Kind.EXECUTABLE if os.fstat(content.fileno()).st_mode & 0o100 else Kind.FILE
        entry = TreeEntry(
            os.path.basename(os.fsencode(file)), kind, hash_stream(content.read), content.tell()
        )
    return TreeView(
        entry, MemoryTrees().read, lambda _, wanted: open_live(folder, b"", name, wanted), folder=folder
    )


def _without_top_folders(old: TreeView, new: TreeView) -> tuple[TreeView, TreeView]:
    listings = [trees.children(view.read_tree, view.root) for view in (old, new)]
    tops = [listing[0] for listing in listings if len(listing) == 1 and listing[0].kind is Kind.DIRECTORY]
    if len({top.name for top in tops}) < 2:
        return old, new

    def inside(view: TreeView, top: TreeEntry) -> TreeView:
        skipped = (replace(item, path=item.path.removeprefix(top.name + b"/")) for item in view.skipped)
        return view._replace(root=top, skipped=tuple(skipped), stripped=top.name)

    return inside(old, tops[0]), inside(new, tops[1])


def _place_of(folder: bytes, sub_path: bytes) -> bytes:
    return os.path.join(folder, sub_path) if sub_path else folder


def _scan_against(
    session: Session, folder: bytes, tree: Resolved, options: RuleOptions, is_tracked_given: bool, work: Work
) -> TreeView:
    project = session.project
    if tree.sub_path:
        if project is None or folder != _place_of(project.folder, tree.sub_path):
            request = ScanRequest(folder, options, tracked=tree.entry)
            return live_view(folder, session.scan_without_storing(request, work))
        # That part of the project is subject to the rules of the whole.
        folder = project.folder
    rules = session.load_notes(refs.rules_of(session.objects, project, tree))
    if rules is not None:
        # What a tree lacks only because it was recorded without `tracked` has not been added since.
        tracked = options.tracked if is_tracked_given else rules.options.tracked
        options = replace(rules.options.with_later(options), tracked=tracked)
    request = ScanRequest(folder, options, tracked=tree.whole, trusts_watcher=True)
    return live_view(folder, session.scan_without_storing(request, work), tree.sub_path)


def _with_files_wrapped(old: TreeView, new: TreeView) -> tuple[TreeView, TreeView]:
    """A sub-path may name a file. It is compared as a folder that holds it, under the newer name."""
    files = [view.root for view in (old, new) if view.root.kind is not Kind.DIRECTORY]
    if unknown := [entry for entry in files if entry.kind is Kind.UNREADABLE]:
        unreadable = SkippedPath(unknown[0].name, SkipReason.UNREADABLE)
        nothing = old._replace(root=trees.EMPTY_ROOT, skipped=(unreadable,))
        return nothing, nothing

    def wrapped(view: TreeView) -> TreeView:
        entry = view.root
        if entry.kind is Kind.DIRECTORY:
            return view
        root, encoded = trees.build_tree(b"", [TreeEntry(files[-1].name, entry.kind, entry.id, entry.size)])
        memory = MemoryTrees()
        memory.add_tree(root.id, encoded)
        return TreeView(root, memory.read, view.open, tar=view.tar, folder=view.folder)

    return wrapped(old), wrapped(new)
