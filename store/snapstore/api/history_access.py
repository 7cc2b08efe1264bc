"""The log, the tags and the remotes, which Project and Namespace share."""

import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from itertools import islice
from threading import Event
from typing import IO, TYPE_CHECKING

from msgspec import Struct

from snapstore import operations
from snapstore.api.tree import RefLike, Tree, is_in, spelled
from snapstore.api.tree_access import TreeAccess
from snapstore.compare.tree_diff import PathFilter
from snapstore.errors import InputError
from snapstore.folder import permissions
from snapstore.folder.permissions import Notes
from snapstore.history import log, naming, refs, tags
from snapstore.history.projects import ProjectRef
from snapstore.history.tags import TagRecord
from snapstore.operations.snapshots import sources
from snapstore.results.entries import Skipped
from snapstore.results.snapshots import (
    Imported,
    LogEntry,
    Shown,
    Transferred,
)
from snapstore.results.writes import Conflict, ConflictError
from snapstore.session import Session, StrPath
from snapstore.work import ProgressCallback, Work

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from snapstore.api.remote import Remote
    from snapstore.operations.snapshots.snapshot import Annotation
    from snapstore.results.upkeep import Forgotten
    from snapstore.transfer.remotes.catalog import Catalog


class Merged(Struct, frozen=True):
    """What `merge` made."""

    tree: Tree
    """It has every change that does not conflict. At a conflict it has our version, or markers."""
    conflicts: tuple[Conflict, ...]
    merged: tuple[str, ...]
    """The files whose lines were merged without a conflict."""


class HistoryAccess(TreeAccess):
    """Lists, tags, merges, forgets and exchanges the trees of one history."""

    def __init__(self, session: Session, project: ProjectRef) -> None:
        super().__init__(session._replace(project=project))
        self._project = project

    def _annotation(
        self, message: str, tag: str | None, labels: Mapping[str, str] | None, force: bool = False
    ) -> "Annotation":
        return operations.snapshot.Annotation(message, tag, labels, force, self._project.is_namespace)

    def _import(
        self,
        file: StrPath | IO[bytes],
        strip_components: int,
        exact: bool,
        annotation: "Annotation",
        progress: ProgressCallback | None,
        cancel: Event | None,
        allow_bundle: bool = True,
    ) -> Imported:
        incoming = operations.archives.Incoming(file, strip_components)
        with (
            operations.archives.spooled(incoming, self._session, Work(1, progress, cancel)) as spooled,
            self._session.working(progress, cancel) as work,
        ):
            return operations.import_tree.import_stream(
                self._session, spooled, annotation, work, exact=exact, allow_bundle=allow_bundle
            )

    def _reachable(self, ref: str | Tree) -> Tree:
        """A tree of another namespace or store counts only if it is also here."""
        if not isinstance(ref, Tree):
            return self.tree(ref)
        owner = ref._session.project
        is_foreign = owner is not None and owner.is_namespace and owner != self._project
        if is_foreign or not is_in(ref, self._session):
            return self.tree(ref)
        return Tree(ref._session._replace(objects=self._session.objects), ref._resolved)

    def has_history(self) -> bool:
        """Whether the log has any entry."""
        with self._session.objects.database.reading() as transaction:
            return next(log.newest_first(transaction, self._project), None) is not None

    def _logged(self, entry: int, skipped: tuple[Skipped, ...] = ()) -> Tree:
        return Tree(self._session, refs.resolve(self._session.objects, self._project, f"@{entry}"), skipped)

    def _private(self, tree: Tree) -> Notes:
        return operations.namespaces.private_of(tree._session, tree._resolved)

    def log(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        before: int | None = None,
        paths: Iterable[StrPath] = (),
    ) -> list[LogEntry]:
        """Returns the log entries, newest first.

        `labels` keeps the entries that have all of those labels, `before` the entries with a lower number,
        and `paths` the entries that changed something at or below one of those paths.
        """
        if paths:
            changed = self.changes(labels=labels, limit=limit, before=before, paths=paths)
            return [each.entry for each in changed]
        _check_page(limit, before)
        listed = operations.log_changes.entries(self._session, labels, before)
        return [entry for _, entry in islice(listed, limit)]

    def changes(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        limit: int | None = None,
        before: int | None = None,
        paths: Iterable[StrPath] = (),
        renames: bool = False,
    ) -> Iterator[Shown]:
        """As `log`, but lazily yields each entry together with its diff."""
        _check_page(limit, before)
        only = PathFilter(refs.normalize_paths(paths))
        listed = operations.log_changes.entries(self._session, labels, before)
        return islice(operations.log_changes.changes(self._session, listed, only, renames), limit)

    def show(
        self, ref: str | Tree | None = None, *, paths: Iterable[StrPath] = (), renames: bool = False
    ) -> Shown:
        """Returns a log entry, by default the latest, together with its diff."""
        with self._session.working():
            return operations.log_changes.show(self._session, spelled(ref), paths, renames)

    def tags(self) -> dict[str, str]:
        """Maps the name of each tag to its tree id."""
        with self._session.objects.database.reading() as transaction:
            return {tag.name: tag.tree.hex() for tag in tags.all_tags(transaction, self._project)}

    def tag(
        self, name: str, ref: RefLike = "@:", *, force: bool = False, expect: str | Tree | None = None
    ) -> str:
        """Tags a tree, by default the latest snapshot, and returns its id.

        Moving a tag needs `force`, or `expect`: the tree, or its whole id, that the tag names now. If it
        does not, that raises ConflictError. So of two writers who expect the same, only one succeeds.
        """
        naming.check_name(name, "tag", in_namespace=self._project.is_namespace)
        session = self._session
        with session.working() as work:
            if isinstance(ref, Tree):
                held = self._reachable(ref)
                tree, home = held._resolved, held._session
            else:
                tree, home = sources.complete(session, ref, work), session
            with refs.unless_deleted(home.objects, home.project, tree):
                sources.require_stored(session, tree)
            id = sources.root_of(session, tree, work).id
            rules = None if tree.sub_path else refs.rules_of(session.objects, home.project, tree)
            if rules is None and self._project.is_namespace:
                private = operations.namespaces.private_of(home, tree)
                rules = operations.namespaces.store_notes(session, private, work)
            if isinstance(expect, str) and not refs.is_full_id(expect):
                raise InputError("usage", f"`expect` is '{expect[:80]}'", "give a tree, or its whole id")
            with session.objects.database.writing() as transaction:
                if expect is not None:
                    expected = expect.id if isinstance(expect, Tree) else expect.lower()
                    _check_expected(name, tags.find_tag(transaction, self._project, name), expected)
                record = TagRecord(name, id, rules)
                tags.set_tag(transaction, self._project, record, force=force or expect is not None)
        return id.hex()

    def delete_tag(self, name: str) -> str:
        """Deletes a tag, and returns the id that it named."""
        with self._session.working(), self._session.objects.database.writing() as transaction:
            return tags.delete_tag(transaction, self._project, name).tree.hex()

    def merge(
        self,
        base: str | Tree,
        ours: str | Tree,
        theirs: str | Tree,
        *,
        markers: bool = False,
        must_be_clean: bool = False,
        message: str = "",
        tag: str | None = None,
        labels: Mapping[str, str] | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Merged:
        """Brings the changes from `base` to `theirs` into `ours`, line by line, and logs the result.

        Check its `conflicts` before you tag it. With `markers`, conflicting lines get both versions. With
        `must_be_clean`, a conflict raises ConflictError, and nothing is logged. No folder is changed.
        """
        annotation, session = self._annotation(message, tag, labels), self._session
        with session.working(progress, cancel) as work:
            sides = [self._reachable(ref) for ref in (base, ours, theirs)]
            private = permissions.strictest(map(self._private, sides[1:]))
            resolved = [side._resolved for side in sides]
            entry, plan = operations.namespaces.merge(
                session, resolved, private, annotation, work, markers=markers, must_be_clean=must_be_clean
            )
        conflicts = operations.write_plans.conflicts_of(plan.conflicts, plan.moved_to)
        return Merged(self._logged(entry), conflicts, tuple(map(os.fsdecode, sorted(plan.merged))))

    def forget(
        self,
        refs: Iterable[str | Tree] = (),
        *,
        entries: Iterable[int] = (),
        keep_last: int | None = None,
        older_than: timedelta | None = None,
        max_size: int | None = None,
        labels: Mapping[str, str] | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> "Forgotten":
        """Removes log entries and finished runs from the history. `Store.gc` then frees their space.

        `refs` and `entries` name what to remove. `keep_last`, `older_than`, `max_size` and `labels` are
        retention rules, which remove an entry only if every given rule allows it.

        Tags, unapplied work and runs that hold a sandbox are never removed. The latest snapshot and the
        latest undo and restore points are removed only if they are named.
        """
        criteria = operations.forget.checked_criteria(keep_last, older_than, max_size, labels)
        words = [spelled(ref) for ref in ([refs] if isinstance(refs, str | Tree) else refs)]
        with self._session.working(progress, cancel) as work:
            return operations.forget.forget(self._session, words, entries, criteria, dry_run, work)

    def _connected(
        self, url: "str | Remote", endpoint: str | None, timeout: float | None
    ) -> "AbstractContextManager[Catalog]":
        from snapstore.api.remote import connection_to

        return connection_to(self._session, url, endpoint, timeout)

    def push(
        self,
        ref: RefLike,
        url: "str | Remote",
        *,
        tag: str | None = None,
        expect: str | Tree | None = None,
        force: bool = False,
        message: str = "",
        labels: Mapping[str, str] | None = None,
        base: RefLike | None = None,
        endpoint: str | None = None,
        timeout: float | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Transferred:
        """Uploads the parts of a tree that an `s3://` or `file://` remote lacks, and adds an entry there.

        The entry has the message, labels, time and base of the tree's log entry, unless they are given. The
        remote's `tag` is pointed at the tree. If `ref` is a tag, `tag` defaults to it. An existing tag moves
        only from `expect`, which is by default the value last pulled or pushed here; otherwise this raises
        ConflictError, unless `force` is set. `timeout` limits each request, by default to 120 seconds.
        """
        expected = expect.id if isinstance(expect, Tree) else expect
        options = operations.pushing.PushOptions(tag, expected, force, message, labels, spelled(base))
        session, connection = self._session, self._connected(url, endpoint, timeout)
        with session.working(progress, cancel, transfer=True) as work, connection as catalog:
            return operations.pushing.push(session, catalog, spelled(ref), options, work)

    def pull(
        self,
        ref: str | Tree,
        url: "str | Remote",
        *,
        message: str = "",
        tag: str | None = None,
        force: bool = False,
        labels: Mapping[str, str] | None = None,
        endpoint: str | None = None,
        timeout: float | None = None,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> Transferred:
        """Downloads the tree that a tag, an id or `@N` names on a remote, and adds it to the log.

        With `REF:sub/path`, the tree is that folder, or a folder that holds only that file. `tag` gives the
        tree a tag here. Moving an existing tag needs `force`.
        """
        annotation = self._annotation(message, tag, labels, force)
        session, connection = self._session, self._connected(url, endpoint, timeout)
        with session.working(progress, cancel, transfer=True) as work, connection as catalog:
            return operations.pulling.pull(session, catalog, spelled(ref), annotation, work)


def _check_page(limit: int | None, before: int | None) -> None:
    if min(limit or 0, before or 0) < 0:
        raise InputError("usage", "limit and before cannot be negative", "give 0 or more")


def _check_expected(name: str, tag: TagRecord | None, expected: str) -> None:
    if tag is None or tag.tree.hex() != expected:
        now = "does not exist" if tag is None else f"names {tag.tree.hex()[:12]}"
        message = f"the tag {name} {now}, and {expected[:12]} was expected; it was not moved"
        raise ConflictError("tag_moved", message, "merge your tree with the tag's, and try again")
