"""The methods that read trees, which Store, Project and Namespace share."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from snapstore import operations
from snapstore.api.tree import RefLike, Tree, spelled
from snapstore.compare.skipped import SkippedPath, SkipReason, worth_telling
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import refs
from snapstore.objects import trees
from snapstore.objects.trees import BLOB_KINDS, Kind
from snapstore.operations.snapshots import sources
from snapstore.remedies import use
from snapstore.results.diff import Diff, path_filter
from snapstore.results.entries import Entry, public_entry, public_skipped
from snapstore.results.snapshots import Checkout
from snapstore.session import Session, StrPath, canonical, rule_options
from snapstore.transfer.tar.tar_file import TarFile
from snapstore.work import ProgressCallback

if TYPE_CHECKING:
    from snapstore.operations.exchange.export import Export


class TreeAccess:
    """Reads, compares and exports trees.

    A `ref` argument of type `str` is a ref, such as `v1`, `@~2` or `ID:src`, and so is a `Tree`. A `Path`
    means a folder or a tar file. A Store accepts ids and paths. A Project also accepts its tags, `@~N` and
    its runs, and in `diff`, `ls` and `cat` a Git revision. Outside a namespace, a `str` that begins with `/`,
    `./` or `../` is a path too, and those three methods read any `str` as the command line does.
    """

    def __init__(self, session: Session) -> None:
        self._session = session

    def tree(self, ref: str | Tree = "@") -> Tree:
        """Returns the stored tree that `ref` names, to read and search it."""
        with self._session.working():
            return Tree(
                self._session, refs.resolve(self._session.objects, self._session.project, spelled(ref))
            )

    def resolve(self, ref: str | Tree) -> str:
        """Returns the full id of the tree or file that `ref` names."""
        session = self._session
        with session.working() as work:
            tree = refs.resolve(session.objects, session.project, spelled(ref))
            return sources.root_of(session, tree, work).id.hex()

    def parse_ref(self, word: str) -> str | Path | TarFile:
        """Reads a word as the command line does: the folder or archive that it names, or else the word.

        It raises if the word names both that and a stored tree. Use it only on what the machine's user typed.
        """
        with self._session.working():
            if not sources.is_on_disk(self._session, word):
                return word
            return source if isinstance(source := sources.path_source(word), TarFile) else Path(word)

    def diff(
        self,
        old: RefLike,
        new: RefLike | None = None,
        *,
        paths: Iterable[StrPath] = (),
        renames: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool | None = None,
        gitignore: bool = False,
        ids: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Diff:
        """Compares two trees without storing their content. On a Project, `new` defaults to its folder.

        When both sides are folders on disk, their ignore files apply only if `gitignore` is set. Beside a
        Git revision they always do. Beside a stored tree, a folder is scanned with that tree's options, and
        `tracked` defaults to what it was then.

        With `ids=False`, the result has no ids of trees, changes or hunks. Two folders are then compared by
        their bytes, which is faster.
        """
        session, selected = self._session, refs.normalize_paths(paths)
        if new is None and (session.project is None or session.project.is_namespace):
            raise InputError(
                "usage", "without a folder, two trees are needed to compare", "use `store.project(...).diff`"
            )
        options = rule_options(exclude, include, no_ignore, tracked is not False)
        with session.working(progress, cancel) as work:
            views = operations.diff_sides.views_to_compare(
                session,
                spelled(old),
                spelled(new),
                options,
                gitignore,
                work,
                is_tracked_given=tracked is not None,
                ids=ids,
                selected=selected,
            )
            return Diff(*views, path_filter(selected, *views), renames=renames, ids=ids)

    def ls(
        self,
        ref: RefLike,
        *,
        recursive: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Iterator[Entry]:
        """Lists the top level of a tree or, with `recursive`, all its files, links and empty folders."""
        session, options = self._session, rule_options(exclude, include, no_ignore, tracked)
        ref = spelled(ref)
        with session.working(progress, cancel) as work:
            if revision := sources.revision_named(session, ref):
                root, read_tree, *_ = operations.git_revisions.views(session, [revision], options, work)[0]
            elif isinstance(source := sources.locate(session, ref, in_git=True), bytes):
                found = session.scan_without_storing(ScanRequest(source, options), work)
                sources.refuse_incomplete(ref, worth_telling(found.skipped))
                root, read_tree = found.root, found.read_tree
            elif isinstance(source, TarFile):
                root, read_tree, *_ = sources.tar_view(session, source, replace(options, tracked=False), work)
            else:
                root, read_tree = source.entry, session.objects.read_tree
        if root.kind is not Kind.DIRECTORY:
            return iter([public_entry(root.name, root)])
        if recursive:
            below = trees.walk(read_tree, root)
            return (public_entry(path, entry) for path, entry in below if not entry.entries_below)
        return (public_entry(entry.name, entry) for entry in trees.children(read_tree, root))

    def cat(self, ref: str | TarFile) -> Iterator[bytes]:
        """Streams the content of the file `REF:PATH`. For a symbolic link, that is the link's target."""
        session = self._session
        if ":" not in str(ref):
            raise InputError("not_a_file", f"'{ref}' is not of the form REF:PATH", f"try `@:{ref}`")
        with session.working() as work:
            if revision := sources.revision_named(session, ref):
                [view] = operations.git_revisions.views(session, [revision], RuleOptions(), work)
            elif isinstance(source := sources.locate(session, ref, in_git=True), bytes):
                message = f"'{ref}' names a path on disk, not a file in a stored tree or a tar"
                raise InputError("unknown_ref", message, "try `@:PATH`")
            elif isinstance(source, TarFile):
                view = sources.tar_view(session, source, RuleOptions(), work)
            else:
                view = sources.stored_view(session, source.entry)
        entry = view.root
        if entry.kind not in BLOB_KINDS:
            what = "is a folder" if entry.kind is Kind.DIRECTORY else "could not be read when it was recorded"
            remedy = use("ls", "lists them", "REF", recursive=True)
            raise InputError("not_a_file", f"{ref} {what}", "name a file as REF:PATH", remedy)
        return view.open(b"", entry)

    def export(
        self,
        ref: RefLike,
        *,
        format: Literal["tar", "bundle"] = "tar",
        since: RefLike | None = None,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Export":
        """Streams a tree as a tar file or a bundle. With `since`, only what differs from that tree."""
        if format not in ("tar", "bundle"):
            raise InputError("usage", f"there is no format '{format}'", "choose tar or bundle")
        options = rule_options(exclude, include, no_ignore, tracked)
        with self._session.working(progress, cancel) as work:
            return operations.export.Export(
                self._session, spelled(ref), spelled(since), options, format, work
            )

    def checkout(
        self,
        ref: RefLike,
        folder: StrPath,
        *,
        sync: bool = False,
        exclude: Iterable[str] = (),
        include: Iterable[str] = (),
        no_ignore: bool = False,
        tracked: bool = True,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Checkout:
        """Writes a tree into a missing or empty folder. `sync` also flushes the files to the disk.

        Of a tree that is already stored, it leaves out what `exclude` names and `include` does not.
        """
        from snapstore.folder.write.checkout import check_out, check_target

        session, objects, target = self._session, self._session.objects, canonical(folder)
        objects.layout.check_outside(target)
        check_target(target)
        options = rule_options(exclude, include, no_ignore, tracked)
        with session.working(progress, cancel) as work:
            tree, skipped = sources.stored(session, spelled(ref), options, work)
            root = tree.entry
            if tree.exact:
                from snapstore.folder.write.exact_checkout import check_out_exactly

                left_out = check_out_exactly(objects, tree.exact, target, work, sync=sync)
                return Checkout(tree.id.hex(), root.files_below, root.size, public_skipped(left_out))
            private = operations.private_bits.private_paths(session, tree).within(objects.read_tree, root)
            writer = check_out(objects, root, target, work, sync=sync, private=private)
        unreadable = (SkippedPath(path, SkipReason.UNREADABLE) for path in writer.unreadable)
        return Checkout(root.id.hex(), root.files_below, root.size, public_skipped(skipped or unreadable))
