"""A namespace: a history of trees that has no folder."""

from collections.abc import Mapping
from contextlib import nullcontext
from threading import Event
from typing import IO, TYPE_CHECKING

from snapstore import operations
from snapstore.api.editor import Editor
from snapstore.api.history_access import HistoryAccess
from snapstore.api.tree import Tree, is_in
from snapstore.errors import InputError
from snapstore.objects import trees
from snapstore.operations.trees.draft import Draft
from snapstore.results.entries import public_skipped
from snapstore.session import StrPath
from snapstore.work import ProgressCallback

if TYPE_CHECKING:
    from snapstore.api.editor import Editor
    from snapstore.operations.trees.draft import Draft


class Namespace(HistoryAccess):
    """A log of trees with tags, and no folder. Get one from `Store.namespace`.

    It exists once something has been stored in it. A `str` is always a ref, and reaches only the trees in
    this log and these tags. No ignore rule applies to what is imported.
    """

    def __repr__(self) -> str:
        return f"<Namespace {self.name!r}>"

    @property
    def name(self) -> str:
        return self._project.name

    def import_tar(
        self,
        file: StrPath | IO[bytes],
        *,
        exact: bool = False,
        allow_bundle: bool = False,
        strip_components: int = 0,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Tree:
        """Stores the files of an archive, and adds the tree to the log.

        `exact` also keeps `.git`, modes, mtimes, hard links and FIFOs. A bundle needs `allow_bundle`. Give
        that only for one that you trust, since a bundle can name any tree of the store without carrying it.
        """
        annotation = self._annotation(message, tag, labels)
        imported = self._import(file, strip_components, exact, annotation, progress, cancel, allow_bundle)
        return self._logged(imported.entry, imported.skipped)

    def import_folder(
        self,
        folder: StrPath,
        *,
        exact: bool = False,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Tree:
        """Stores the files of a folder, and adds the tree to the log. It raises if one cannot be read.

        `exact` is as for `import_tar`.
        """
        annotation = self._annotation(message, tag, labels)
        with self._session.working(progress, cancel) as work:
            store = operations.namespaces.import_exactly if exact else operations.namespaces.import_folder
            entry, skipped = store(self._session, folder, annotation, work)
        return self._logged(entry, public_skipped(skipped))

    def add(
        self,
        tree: Tree,
        *,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Tree:
        """Adds a tree of another namespace or a project of this store to the log. No content is copied."""
        if not is_in(tree, self._session):
            raise InputError(
                "usage", f"{tree!r} is not in this store", "pull it from a remote, or import its tar"
            )
        annotation, session = self._annotation(message, tag, labels), self._session
        with session.working() as work:
            entry = operations.namespaces.add(session, tree._resolved, self._private(tree), annotation, work)
        return self._logged(entry)

    def edit(
        self, tree: str | Tree | None = None, *, message: str = "", labels: Mapping[str, str] | None = None
    ) -> "Editor":
        """Begins to change a tree, or an empty one. The editor holds no lock, and logs the result."""
        annotation, session = self._annotation(message, None, labels), self._session
        start = None if tree is None else self._reachable(tree)

        def store(draft: "Draft") -> Tree:
            with session.working() as work, start._unless_deleted() if start else nullcontext():
                resolved = None if start is None else start._resolved
                return self._logged(operations.namespaces.commit(session, resolved, draft, annotation, work))

        if start is None:
            return Editor(Draft(session.objects, trees.EMPTY_ROOT, {}), store)
        return Editor(
            Draft(session.objects, start._resolved.entry, self._private(start), start._resolved.exact), store
        )

    def delete(self) -> None:
        """Deletes the whole log and all tags. `Store.gc` then frees the space."""
        with self._session.working():
            operations.namespaces.delete(self._session)
