"""Turns a ref, a tar file or a live folder into something to compare, list or write."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from typing import TYPE_CHECKING

from blake3 import blake3
from msgspec.structs import replace

from snapstore import operations
from snapstore.compare.skipped import SkippedPath, SkipReason, worth_telling
from snapstore.errors import DamageError, InputError, MachineError
from snapstore.folder.ignore.rules import SNAPIGNORE, RuleOptions
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.history import projects, refs
from snapstore.history.refs import Resolved
from snapstore.objects import exact, paths, reachable, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.remedies import use
from snapstore.results.diff import TreeView
from snapstore.results.entries import public_skipped
from snapstore.session import Session, StrPath, canonical
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.operations.exchange.git_revisions import Revision


def locate(session: Session, ref: StrPath, *, in_git: bool = False) -> Resolved | TarFile | bytes:
    """A stored tree, a tar file, or the canonical path of a live folder. Only for calls that read."""
    if not isinstance(ref, str) or (not _is_confined(session) and is_on_disk(session, ref)):
        return path_source(ref)
    return refs.resolve(session.objects, session.project, ref, in_git=in_git)


def locate_strictly(session: Session, ref: StrPath) -> Resolved | TarFile | bytes:
    """For calls that store, upload or write. What happens to be on the disk never decides what a `str` is."""
    if not isinstance(ref, str) or (not _is_confined(session) and _is_plainly_a_path(ref)):
        return path_source(ref)
    try:
        return refs.resolve(session.objects, session.project, ref)
    except InputError as error:
        is_there = os.path.lexists(ref) or os.path.isfile(ref.partition(":")[0])
        if error.kind != "unknown_ref" or _is_confined(session) or not is_there:
            raise
    message = f"no stored tree is named '{paths.printable(ref)}'"
    raise InputError("unknown_ref", message, "a `str` is a ref; for the folder or file, pass a `Path`")


def is_on_disk(session: Session, word: str) -> bool:
    """Whether a word of a command line names a folder or a file, and not a stored tree."""
    if _is_plainly_a_path(word) or _is_confined(session):
        return _is_plainly_a_path(word)
    if "/" in (name := word.partition(":")[0]):
        return True
    is_path = os.path.lexists(word) and not refs.is_full_id(word)
    if is_path or os.path.isfile(name):
        if not refs.is_ref(session.objects, session.project, word):
            return True
        if is_path:
            hint = f"`./{word}` means the path" + ("" if ":" in word else f", and `{word}:` the ref")
            raise InputError("ambiguous_ref", f"'{word}' is both a ref and a path", hint)
    return False


def _is_plainly_a_path(word: str) -> bool:
    return word in (".", "..") or word.startswith(("/", "./", "../"))


def _is_confined(session: Session) -> bool:
    return session.project is not None and session.project.is_confined


def revision_named(session: Session | None, ref: StrPath | None) -> "Revision | None":
    """The Git revision of that name, if `ref` is no path and no stored tree. Only for calls that read."""
    if not isinstance(ref, str) or os.path.lexists(ref) or ref.startswith(("/", "./", "../")):
        return None
    word, project = ref.partition(":")[0], session and session.project
    if project and project.is_confined:
        return None
    # Braces are Git's alone, as in `@{u}`.
    is_gits = "@{" in word or "^{" in word
    if os.path.isfile(word) or (session and not project) or (ref.startswith("@") and not is_gits):
        return None
    try:
        if session and not is_gits and refs.resolve_word(session.objects, project, word):
            return None
    except InputError as error:
        if error.kind != "unknown_ref":
            raise
    return operations.git_revisions.find(project.folder if project else canonical("."), ref)


def path_source(path: StrPath) -> TarFile | bytes:
    if isinstance(path, TarFile):
        return path
    canonical_path, text = canonical(path), os.fspath(path)
    file, _, sub_path = (text, "", "") if os.path.lexists(text) else text.partition(":")
    return TarFile(file, sub_path=sub_path) if os.path.isfile(file) else canonical_path


def tar_view(
    session: Session | None, tar: TarFile, options: RuleOptions, work: Work, *, whole: bool = True
) -> TreeView:
    request = operations.archives.whole(options) if whole else ScanRequest(b"", options)
    return operations.archives.view(tar, request, work, session.objects if session else None)


def stored(
    session: Session, ref: StrPath, options: RuleOptions, work: Work, *, is_sent: bool = False
) -> tuple[Resolved, tuple[SkippedPath, ...]]:
    """Resolves `ref` to a stored folder, storing a live folder or a tar first. The caller holds the lock.

    What `is_sent` elsewhere from inside the project follows the project's ignore files too.
    """
    source = locate_strictly(session, ref)
    skipped: tuple[SkippedPath, ...] = ()
    if isinstance(source, bytes):
        project = _project_above(session, source) if is_sent else None
        request = ScanRequest(source, options, list_ignored=project is not None, project=project)
        with session.recording(request, work) as recording:
            found, rules = recording.scan, recording.store_notes()
            if not found.root.entries_below and any(i.reason is SkipReason.IGNORED for i in found.skipped):
                hint = use("export", "takes it regardless, and its tar can be pushed", no_ignore=True)
                raise InputError("usage", f"all that is in {ref} is ignored", hint)
            with recording.committing():
                return Resolved(found.root, rules, b"", found.root), worth_telling(found.skipped)
    if isinstance(source, TarFile):
        source, skipped = operations.archives.stored(source, options, work, session.objects)
    elif options.exclude and source.entry.kind is Kind.DIRECTORY:
        source = operations.excluding.without_excluded(session, source, options, work)
    if source.entry.kind is not Kind.DIRECTORY:
        raise InputError("not_a_folder", f"{ref} is not a folder", use("cat", "prints a file"))
    return source, skipped


def _project_above(session: Session, folder: bytes) -> bytes | None:
    """The known one, or else the outermost folder that is the present project or has a `.snapignore`."""
    present = session.project.folder if session.project else None
    if folder == present:
        return None
    with session.objects.database.reading() as transaction:
        if (known := projects.nearest_project(transaction, folder, None).folder) in paths.parents(folder):
            return known
    for above in filterfalse(projects.is_too_wide, sorted(paths.parents(folder))):
        if above == present or os.path.lexists(os.path.join(above, SNAPIGNORE)):
            return above
    return None


def complete(session: Session, ref: StrPath, work: Work, *, is_sent: bool = False) -> Resolved:
    """As `stored`, for callers that have no way to report that a live folder was not read in full."""
    tree, skipped = stored(session, ref, RuleOptions(tracked=True), work, is_sent=is_sent)
    refuse_incomplete(ref, skipped)
    return tree


def refuse_incomplete(folder: StrPath, skipped: tuple[SkippedPath, ...]) -> None:
    for item in public_skipped(skipped):
        if item.incomplete:
            message = f"cannot read {os.path.join(folder, item.path)}: {item.detail}"
            raise MachineError(item.reason, message, use("snapshot", "records all that can be read"))


def whole(session: Session, ref: StrPath, work: Work) -> Resolved:
    tree = complete(session, ref, work)
    if tree.sub_path:
        message = f"this needs a tree of the whole project, and {ref} is only a part of one"
        raise InputError("usage", message, "leave the `:sub/path` out")
    require_stored(session, tree)
    return tree


def require_stored(session: Session, tree: Resolved) -> None:
    """Checks a tree before history refers to it: damage or an interrupted `gc` may have removed a part."""
    if not all(reachable.is_whole(session.objects, part) for part in tree.exact or (tree.entry,)):
        message = f"only a part of the tree {tree.id.hex()[:12]} is still stored"
        remedy = use("verify", "names what it lacks, unless it was forgotten", repair=True)
        raise DamageError("damaged", message, remedy)


def root_of(session: Session, tree: Resolved, work: Work) -> TreeEntry:
    """What history or a transfer refers to. A folder within an exact tree gets a wrapper of its own."""
    if tree.exact is None:
        return tree.entry
    if not session.objects.has_tree(tree.id):
        require_stored(session, tree)
        with session.ingest(work) as ingest:
            exact.wrap(ingest, tree.exact)
            ingest.commit()
    return session.objects.root(tree.id)


def stored_view(session: Session, root: TreeEntry) -> TreeView:
    blobs = BlobReader(session.objects)
    folder = (session.project.folder if session.project else None) or None
    return TreeView(
        root, session.objects.read_tree, lambda _, entry: blobs.stream(entry.id), blobs=blobs, folder=folder
    )


def live_view(folder: bytes, found: Scan, sub_path: bytes = b"") -> TreeView:
    """`sub_path` is the part of the scanned folder to show; it is empty where the folder lacks it."""
    entry = trees.find(found.read_tree, found.root, sub_path) or trees.EMPTY_ROOT
    above = (trees.find(found.read_tree, found.root, folder) for folder in paths.parents(sub_path))
    if any(folder is not None and folder.kind is Kind.UNREADABLE for folder in above):
        entry = trees.unreadable_entry(paths.split(sub_path)[1])
    base = sub_path if entry.kind is Kind.DIRECTORY else paths.split(sub_path)[0]
    prefix = base + b"/" if base else b""
    inside = (item for item in found.skipped if item.path.startswith(prefix))
    skipped = worth_telling(replace(item, path=item.path.removeprefix(prefix)) for item in inside)
    return TreeView(entry, found.read_tree, partial(open_live, folder, base), skipped, folder=folder)


def open_live(folder: bytes, base: bytes, path: bytes, entry: TreeEntry) -> Iterator[bytes]:
    """Reads no further than the scan did, so a file that is only being appended to still compares."""
    from snapstore.folder.scan.file_reader import stream_file

    path = paths.join(base, path)
    hasher = blake3()
    remaining = entry.size
    # A file that can no longer be read has changed too, as the hash will show.
    with open_root(folder) as root_fd, suppress(OSError):
        for piece in stream_file(root_fd, path):
            piece = piece[:remaining]
            hasher.update(piece)
            remaining -= len(piece)
            yield piece
            if not remaining:
                break
    if hasher.digest() != entry.id:
        message = f"{paths.printable(os.path.join(folder, path))} changed while it was being compared"
        raise MachineError("unstable", message, "try again, or take a snapshot and compare that")
