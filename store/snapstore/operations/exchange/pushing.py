"""`push`: sends a tree to a remote, adds it to that history, and moves a tag there."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import pause
from snapstore.errors import InputError
from snapstore.history import naming, tags
from snapstore.operations.exchange import descriptions, remote_access
from snapstore.operations.exchange.remote_memory import RemoteMemory
from snapstore.operations.snapshots import sources
from snapstore.remedies import Remedy, use, use_option
from snapstore.results.snapshots import Transferred
from snapstore.results.writes import ConflictError
from snapstore.session import Session, StrPath
from snapstore.transfer.description import Description
from snapstore.transfer.remotes import upload
from snapstore.transfer.remotes.catalog import Catalog
from snapstore.transfer.remotes.records import Change, Entry, History, Holding, Tag, notes_key
from snapstore.work import Work


class PushOptions(NamedTuple):
    tag: str | None
    expect: str | None
    force: bool
    message: str
    labels: Mapping[str, str] | None
    base: StrPath | None


class _TagMove(NamedTuple):
    name: str
    tree: bytes
    seen: list[bytes] | None
    """The values that it may replace. None stands for any."""
    expect: str | None

    def is_allowed(self, history: History) -> bool:
        now = history.tagged(self.name)
        if now == self.tree:
            return True
        if self.expect is not None:
            return now is not None and now.hex().startswith(self.expect)
        return now is None or self.seen is None or now in self.seen


def push(session: Session, catalog: Catalog, ref: StrPath, options: PushOptions, work: Work) -> Transferred:
    tag, memory = _checked_tag(session, ref, options), RemoteMemory(session, catalog.connection.url)
    tree = sources.complete(session, ref, work, is_sent=True)
    root, described = sources.root_of(session, tree, work), descriptions.describe(session, ref, tree)
    labels = {**described.labels, **(options.labels or {})}
    described = replace(described, message=options.message or described.message, labels=labels)
    if options.base is not None:
        described = replace(described, base=sources.complete(session, options.base, work, is_sent=True).id)
    move = None
    if tag is not None:
        expect = options.expect and options.expect.lower()
        move = _TagMove(tag, root.id, None if options.force else memory.seen(tag), expect)
    pushing = _Push(root.id, described, move, is_base_given=options.base is not None)
    history = catalog.load_to_write(work, create=True)
    if move and not move.is_allowed(history):
        raise _stale(move, history, catalog.connection.url)
    while not pushing.is_done:
        holding = None
        if root.id not in history.holdings:
            bases = [described.base, *memory.trees(), history.tagged(tag) if tag else None]
            holding = upload.send(
                catalog.connection, history, session.objects, root, list(filter(None, bases)), work
            )
        pause.point("push.packs_sent")
        if relied_on := holding.parent if holding else root.id:
            catalog.check_oldest_pack(relied_on)
        pushing.commit(catalog, history.head.epoch, holding, work)
        history = catalog.history
    is_moved = pushing.has_moved_tag
    memory.note(root.id, tag if is_moved else None, was_pulled=False)
    if move and not is_moved:
        raise _lost_race(move, history, catalog.connection.url)
    return remote_access.outcome(session, catalog, root, tag)


def _checked_tag(session: Session, ref: StrPath, options: PushOptions) -> str | None:
    project, tag = session.require_project(), options.tag
    naming.check_text(options.message, "message")
    naming.check_labels(options.labels)
    if tag is None and isinstance(ref, str):
        with session.objects.database.reading() as transaction:
            tag = ref if tags.find_tag(transaction, project, ref) else None
    if tag is not None:
        naming.check_name(tag, "tag", in_namespace=project.is_namespace)
    elif options.expect is not None or options.force:
        raise InputError(
            "usage", "only a push that moves a tag can expect or force", use_option("names it", tag=...)
        )
    if options.expect is not None and options.force:
        raise InputError(
            "usage", "a push cannot both expect a value and force the tag", "give one of the two"
        )
    if options.expect is not None and not naming.looks_like_id(options.expect):
        message = f"`expect` is '{options.expect[:80]}'"
        raise InputError(
            "usage", message, f"give a tree's id, or at least {naming.SHORTEST_ID_PREFIX} digits of it"
        )
    return tag


class _Push:
    def __init__(
        self, tree: bytes, described: Description, move: _TagMove | None, *, is_base_given: bool
    ) -> None:
        self._tree, self._described, self._move, self._is_base_given = tree, described, move, is_base_given
        self.is_done = self.has_moved_tag = False

    def commit(self, catalog: Catalog, epoch: int, holding: Holding | None, work: Work) -> None:
        """It is not done if a `gc` since `epoch` may have deleted what the tree relies on."""

        def change(history: History) -> Change | None:
            nonlocal epoch
            self.is_done = history.head.epoch == epoch or (
                history.head.epoch == epoch + 1 and self._has_survived(holding, history)
            )
            epoch = history.head.epoch
            return self._change(history, holding) if self.is_done else None

        catalog.commit(change, work)

    def _has_survived(self, holding: Holding | None, history: History) -> bool:
        """Only for one `gc`, since the next forgets what that has condemned."""
        if holding is None:
            return self._tree in history.holdings
        has_parent = holding.parent is None or holding.parent in history.holdings
        return has_parent and history.condemned.isdisjoint(pack.name for pack in holding.packs)

    def _change(self, history: History, holding: Holding | None) -> Change | None:
        described, move, notes = self._described, self._move, notes_key(self._described.notes)
        base, moved = described.base, dict[str, Tag | None]()
        self.has_moved_tag = move is not None and move.is_allowed(history)
        if move and self.has_moved_tag and history.tags.get(move.name) != (tag := Tag(self._tree, notes)):
            moved = {history.stored_name(move.name) or move.name: None, move.name: tag}
            if not self._is_base_given and (earlier := history.tagged(move.name)) not in (None, self._tree):
                base = earlier
        number = history.head.last_entry + 1
        entry = Entry(
            number, self._tree, described.message, described.labels, described.recorded_ns, base, notes
        )
        # Only the newest entry of all stands in for a repeated push, since no rule forgets that one.
        if (newest := next(reversed(history.entries.values()), None)) and not moved:
            same_base = newest.base if self._is_base_given else base
            if replace(newest, number=number, base=same_base, time_ns=None) == entry:
                return None
        return Change(
            holdings=[holding] if holding else [],
            notes=[described.notes] if notes and notes not in history.notes else [],
            entries=[entry],
            tags=moved,
        )


def _ways_on(move: _TagMove, now: bytes | None, url: str) -> tuple[Remedy, ...]:
    if now is None:
        return (use_option("creates it", force=True),)
    pull = use("pull", "fetches that tree", move.name, url)
    base = move.seen[0].hex()[:12] if move.seen and len(move.seen) == 1 else "BASE"
    merge = use("merge", "prints the tree to push instead", base, move.tree.hex()[:12], now.hex()[:12])
    return pull, merge, use_option("replaces it", expect=now.hex()[:12])


def _stale(move: _TagMove, history: History, url: str) -> ConflictError:
    now = history.tagged(move.name)
    state = "does not exist" if now is None else f"names {now.hex()[:12]}"
    cause = (
        "which was not pulled or pushed here"
        if move.expect is None
        else f"and {move.expect[:12]} was expected"
    )
    message = f"the remote's tag {move.name} {state}, {cause}; nothing was pushed"
    return ConflictError("tag_moved", message, *_ways_on(move, now, url))


def _lost_race(move: _TagMove, history: History, url: str) -> ConflictError:
    now = history.tagged(move.name)
    what = (
        f"the tag {move.name} was deleted"
        if now is None
        else f"another push moved the tag {move.name} to {now.hex()[:12]}"
    )
    message = f"{what} meanwhile, so this tree is on the remote only as {move.tree.hex()[:12]}"
    return ConflictError("tag_moved", message, *_ways_on(move, now, url))
