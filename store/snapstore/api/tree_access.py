"""The calls that take refs, which a Store and a Project share."""

from collections.abc import Iterable, Iterator
from threading import Event
from typing import TYPE_CHECKING, Literal

from snapstore.compare.skipped import SkippedPath, SkipReason, worth_telling
from snapstore.errors import Hint, InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import refs
from snapstore.objects import trees
from snapstore.objects.trees import BLOB_KINDS, Kind
from snapstore.operations import diff_sides, sources
from snapstore.results.diff import Diff, path_filter
from snapstore.results.entries import Entry, public_entry, public_skipped
from snapstore.results.snapshots import Checkout
from snapstore.session import Session, StrPath, canonical, rule_options
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import ProgressCallback

if TYPE_CHECKING:
    from snapstore.operations.export import Export


class TreeAccess:
    """A ref is a `str`, spelled as on the command line. Any other path-like object is a folder or a tar.

    A Store knows ids and folders. A Project also knows its tags, `@~N` and its runs.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def resolve(self, ref: str) -> str:
        """The whole id that `ref` stands for."""
        with self._session.working():
            return refs.resolve(self._session.objects, self._session.project, ref).entry.id.hex()

    def diff(
        self,
        old: StrPath,
        new: StrPath | None = None,
        *,
        paths: Iterable[StrPath] = (),
        renames: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        gitignore: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Diff:
        """Compares two trees, storing no content. On a Project, `new` defaults to its folder.

        Two live folders are compared whole unless `gitignore` is set.
        """
        if new is None and self._session.project is None:
            raise InputError("usage", "a Store needs two trees to compare", "use `store.project(...).diff`")
        options = rule_options(exclude, include, no_ignore, tracked)
        with self._session.working(progress, cancel) as work:
            views = diff_sides.views_to_compare(self._session, old, new, options, gitignore, work)
            return Diff(*views, path_filter(paths, *views), renames=renames)

    def ls(
        self,
        ref: StrPath,
        *,
        recursive: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Iterator[Entry]:
        """The entries of a tree. With `recursive`: all its files, links and empty folders."""
        session = self._session
        with session.working(progress, cancel) as work:
            source = sources.locate(session, ref)
            if isinstance(source, bytes):
                found = session.look(
                    ScanRequest(source, rule_options(exclude, include, no_ignore, tracked)), work
                )
                sources.refuse_incomplete(ref, worth_telling(found.skipped))
                root, read_tree = found.root, found.read_tree
            elif isinstance(source, TarFile):
                root, read_tree, *_ = sources.tar_view(
                    session, source, rule_options(exclude, include, True), work
                )
            else:
                root, read_tree = source.entry, session.objects.read_tree
        if root.kind is not Kind.DIRECTORY:
            return iter([public_entry(root.name, root)])
        if recursive:
            below = trees.walk(read_tree, root)
            return (public_entry(path, entry) for path, entry in below if not entry.entries_below)
        return (public_entry(entry.name, entry) for entry in trees.children(read_tree, root))

    def cat(self, ref: str | TarFile) -> Iterator[bytes]:
        """The bytes of the file `REF:PATH`, or a link's target, in pieces."""
        session = self._session
        if ":" not in str(ref):
            raise InputError("not_a_file", f"'{ref}' is not of the form REF:PATH", f"try `@:{ref}`")
        with session.working() as work:
            source = sources.locate(session, ref)
            if isinstance(source, bytes):
                raise InputError("unknown_ref", f"'{ref}' is in no stored tree or tar file", "try `@:PATH`")
            if isinstance(source, TarFile):
                view = sources.tar_view(session, source, RuleOptions(), work)
            else:
                view = sources.stored_view(session, source.entry)
        entry = view.root
        if entry.kind not in BLOB_KINDS:
            what = "is a folder" if entry.kind is Kind.DIRECTORY else "could not be read when it was recorded"
            raise InputError(
                "not_a_file",
                f"{ref} {what}",
                Hint("name a file as REF:PATH", "name a file as REF:PATH; `snap ls REF -r` lists them"),
            )
        return view.open(b"", entry)

    def export(
        self,
        ref: StrPath,
        *,
        format: Literal["tar", "bundle"] = "tar",
        since: StrPath | None = None,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Export":
        """A tree as a tar stream or a bundle; with `since`, only what differs from that tree."""
        from snapstore.operations.export import Export

        if format not in ("tar", "bundle"):
            raise InputError("usage", f"there is no format '{format}'", "choose tar or bundle")
        session = self._session
        with session.working(progress, cancel) as work:
            tree, skipped = sources.stored(
                session, ref, rule_options(exclude, include, no_ignore, tracked), work
            )
            earlier = None if since is None else sources.complete(session, since, work).entry
        return Export(session, tree.entry, earlier, skipped, format == "bundle", progress, cancel)

    def checkout(
        self,
        ref: StrPath,
        folder: StrPath,
        *,
        sync: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Checkout:
        """Writes a tree into a missing or empty folder. With `sync` it is flushed to the disk.

        The rule options count only if `ref` is a live folder.
        """
        from snapstore.folder.write.checkout import check_out, check_target
        from snapstore.operations import privacy

        target = canonical(folder)
        self._session.objects.layout.check_outside(target)
        check_target(target)
        with self._session.working(progress, cancel) as work:
            tree, skipped = sources.stored(
                self._session, ref, rule_options(exclude, include, no_ignore, tracked), work
            )
            root = tree.entry
            private = privacy.private_paths(self._session, tree).within(self._session.objects.read_tree, root)
            writer = check_out(self._session.objects, root, target, work, sync=sync, private=private)
        skipped = skipped or tuple(
            SkippedPath(path, SkipReason.UNREADABLE) for path in sorted(writer.unreadable)
        )
        return Checkout(root.id.hex(), root.files_below, root.size, public_skipped(skipped))
