"""A remote: a history of trees in a bucket or a shared folder."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from functools import partial
from itertools import islice
from threading import Event
from typing import TYPE_CHECKING, NoReturn

from snapstore import operations
from snapstore.api.tree import Tree, spelled
from snapstore.errors import InputError
from snapstore.history.refs import Resolved
from snapstore.objects.batching import BatchLimit
from snapstore.objects.ingest import LARGEST_UNCHUNKED
from snapstore.objects.packs import ObjectType
from snapstore.objects.trees import TreeEntry
from snapstore.operations.exchange import remote_access
from snapstore.operations.trees.reading import Contents, Pieces
from snapstore.remedies import use
from snapstore.results.remotes import RemoteCollected, RemoteEntry, RemoteForgotten
from snapstore.session import Session
from snapstore.transfer.remotes.connection import Traffic
from snapstore.transfer.remotes.given_key import Credentials
from snapstore.transfer.remotes.remote_tree import RemoteTree
from snapstore.transfer.remotes.urls import open_storage
from snapstore.work import ProgressCallback, Work

if TYPE_CHECKING:
    from snapstore.transfer.remotes.catalog import Catalog

TIMEOUT = 120

_TREES_KEPT_OPEN = 4
_BYTES_FETCHED_TOGETHER = 64 << 20
_FILES_FETCHED_TOGETHER = 8192


class Remote:
    """The trees that were pushed to one URL. Get one from `Store.remote`.

    `push` and `pull` take it in place of a URL. A ref here is a tag, an id or the start of one, or `@N` for
    an entry.
    """

    def __init__(
        self,
        session: Session,
        url: str,
        endpoint: str | None,
        timeout: float,
        credentials: Credentials | None,
    ) -> None:
        self._session = session
        self._address = remote_access.Address(url, endpoint, timeout, credentials, Traffic())
        self._open_trees: dict[bytes, RemoteTree] = {}
        # It makes no request. A wrong URL must not get as far as `repr`, since it may hold a password.
        open_storage(url, endpoint, timeout, credentials)

    def __repr__(self) -> str:
        return f"<Remote {self.url!r}>"

    @property
    def url(self) -> str:
        return self._address.url

    @property
    def requests(self) -> int:
        """How many requests this handle and its trees have made."""
        return self._address.traffic.requests

    @property
    def transferred_bytes(self) -> int:
        return self._address.traffic.moved_bytes

    def _connected(self) -> "AbstractContextManager[Catalog]":
        return remote_access.connected(self._session, self._address)

    def tags(self) -> dict[str, str]:
        """Maps the name of each tag to its tree id."""
        with self._connected() as catalog:
            return {name: tag.tree.hex() for name, tag in sorted(catalog.load().tags.items())}

    def log(self, *, labels: Mapping[str, str] | None = None, limit: int | None = None) -> list[RemoteEntry]:
        """Returns the pushes, newest first. `labels` keeps those that have all of those labels."""
        if (limit or 0) < 0:
            raise InputError("usage", "limit cannot be negative", "give 0 or more")
        with self._connected() as catalog:
            return list(islice(operations.remote_upkeep.entries(catalog.load(), labels), limit))

    def tree(self, ref: str | Tree) -> Tree:
        """Returns a tree, or with `REF:sub/path` a folder of it, that fetches only what is read.

        Nothing is stored. To export, edit or check out the tree, pull it.
        """
        word, _, sub_path = spelled(ref).partition(":")
        with self._connected() as catalog:
            id = remote_access.find(catalog.load(), word, self.url).tree
            source = self._open_trees.get(id) or RemoteTree(catalog, id)
            self._open_trees = dict([*self._open_trees.items(), (id, source)][-_TREES_KEPT_OPEN:])
            resolved = remote_access.part_of(source, word, sub_path, self.url)
            return _UnpulledTree(self._session, resolved, source, self.url)

    def forget(
        self,
        refs: Iterable[str | Tree] = (),
        *,
        entries: Iterable[int] = (),
        tags: Iterable[str] = (),
        keep_last: int | None = None,
        older_than: timedelta | None = None,
        max_size: int | None = None,
        labels: Mapping[str, str] | None = None,
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> RemoteForgotten:
        """Removes entries and tags from the remote's history. `gc` then deletes their content.

        The arguments are those of `Project.forget`, and `tags` names tags to delete. Ages are by the remote's
        clock. No rule removes the newest entry, or the newest entry of a tagged tree.
        """
        words = [spelled(ref) for ref in ([refs] if isinstance(refs, str | Tree) else refs)]
        words += (f"@{number}" for number in entries)
        names = [tags] if isinstance(tags, str) else list(tags)
        request = operations.remote_upkeep.ForgetRequest(
            words, names, keep_last, older_than, max_size, labels
        )
        with Work(self._session.jobs, progress, cancel) as work, self._connected() as catalog:
            return operations.remote_upkeep.forget(catalog, request, dry_run, work)

    def gc(
        self,
        *,
        grace: timedelta = timedelta(days=1),
        dry_run: bool = False,
        progress: ProgressCallback | None = None,
        cancel: Event | None = None,
    ) -> RemoteCollected:
        """Deletes all content that no entry or tag needs, and merges small packs.

        It is safe beside pushes, pulls and other runs of `gc` on any host. The large packs of an unfinished
        push are spared for `grace`, so that the push need not send them again.
        """
        with Work(self._session.jobs, progress, cancel) as work, self._connected() as catalog:
            return operations.remote_upkeep.collect(catalog, grace, dry_run, work)


def connection_to(
    session: Session, url: str | Remote, endpoint: str | None, timeout: float | None
) -> "AbstractContextManager[Catalog]":
    """A URL gets no handle, since making one would look the credentials up a second time."""
    if not isinstance(url, Remote):
        address = remote_access.Address(
            url, endpoint, TIMEOUT if timeout is None else timeout, None, Traffic()
        )
        return remote_access.connected(session, address)
    if endpoint is not None or timeout is not None:
        raise InputError("usage", "a Remote has its own endpoint and timeout", "give them to `Store.remote`")
    return url._connected()


class _UnpulledTree(Tree):
    _is_stored = False

    def __init__(self, session: Session, resolved: Resolved, source: RemoteTree, url: str) -> None:
        super().__init__(session, resolved)
        self._source, self._url = source, url

    def _unless_deleted(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _read(self, id: bytes) -> list[TreeEntry]:
        return self._source.read_tree(id)

    def _blobs(self) -> RemoteTree:
        return self._source

    def _contents(self, files: Iterable[tuple[bytes, TreeEntry]]) -> Contents:
        source, remaining = self._source, iter(files)
        while listed := list(islice(remaining, _FILES_FETCHED_TOGETHER)):
            sizes = [min(entry.size, LARGEST_UNCHUNKED) for _, entry in listed]
            for part, _ in BatchLimit(_BYTES_FETCHED_TOGETHER).cut(sizes):
                found = source.objects(
                    {entry.id for _, entry in listed[part] if entry.size <= LARGEST_UNCHUNKED}
                )
                for path, entry in listed[part]:
                    if entry.id in found and found[entry.id][0].type is ObjectType.BLOB:
                        yield path, (found[entry.id][1],)
                    else:
                        yield path, Pieces(partial(source.stream, entry.id))

    def open_tar(self) -> NoReturn:
        message = f"the tree {self.id[:12]} is only on {self._url}, and a tar needs all of it"
        raise InputError("usage", message, use("pull", "stores it", spelled(self), self._url))
