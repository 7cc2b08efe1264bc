"""The commit of `gc`, which restates a remote's history without all that was forgotten."""

import msgspec
from msgspec.structs import replace

from snapstore.transfer.remotes.catalog import UNJOINED_LEVEL, Catalog
from snapstore.transfer.remotes.connection import CATALOG
from snapstore.transfer.remotes.records import Change, Head, History, Holding
from snapstore.work import Work

_TOKENS_KEPT = 256
_MOST_BYTES_IN_HEAD = 64 << 10


class NewEpoch:
    """A writer that is slower than the others would never win the race for the head.

    So the history goes into a segment once, and each further attempt adds only what has changed since.
    """

    def __init__(self, catalog: Catalog, holdings: list[Holding], unspared: set[str]) -> None:
        """`holdings` replace those of their trees. The `unspared` packs go unless a holding names them."""
        self._catalog, self._epoch = catalog, catalog.history.head.epoch
        self._unspared = unspared
        self._unwritten = holdings
        self._written: list[Change] = []
        self._in_head: list[Change] = []
        self._segments: list[str] = []
        self._listed: set[str] = set()
        self.old_segments: set[str] = set()
        self.history = History(Head(), [], 0)
        """As it was committed."""

    def commit(self, work: Work) -> bool:
        """False if another `gc` has committed first."""
        self._list_segments()
        self._catalog.load()
        if not self._catalog.replace_head(self._head, work, instead_of_pause=self._list_segments):
            return False
        self.history = History(Head(), [*self._written, *self._in_head], 0)
        self.old_segments.difference_update(self._segments)
        return True

    def _list_segments(self) -> None:
        self._listed = set(self._catalog.connection.list(CATALOG))

    def _head(self, history: History, token: bytes) -> Head | None:
        head = history.head
        if head.epoch != self._epoch:
            return None
        # A listing after a put whose answer was lost does not count: it may have the new epoch's segments.
        self.old_segments = self._listed | {name for name, _ in head.segments}
        changes = self._unstated(history)
        if not self._segments or len(msgspec.msgpack.encode(changes)) > _MOST_BYTES_IN_HEAD:
            self._segments.append(self._catalog.write_segment(changes))
            self._written, self._unwritten, changes = [*self._written, *changes], [], []
        self._in_head = changes
        segments = [(name, UNJOINED_LEVEL) for name in self._segments]
        return replace(
            head,
            commits=head.commits + 1,
            epoch=head.epoch + 1,
            segments=segments,
            changes=[*changes, Change(token)],
        )

    def _unstated(self, history: History) -> list[Change]:
        """What `history` has, and the new segments lack."""
        stated = History(Head(), [*self._written, Change(holdings=self._unwritten)], 0)
        late = history.holdings_of(history.trees(), stop_at=stated.holdings)
        in_use = stated.packs.keys() | {pack.name for holding in late.values() for pack in holding.packs}
        notes = {each.notes for group in (history.entries, history.tags) for each in group.values()}
        change = Change(
            holdings=[*self._unwritten, *(replace(each, trees=[tree]) for tree, each in late.items())],
            notes=[each for key, each in history.notes.items() if key in notes and key not in stated.notes],
            entries=[entry for number, entry in history.entries.items() if number not in stated.entries],
            forgotten=sorted(stated.entries.keys() - history.entries.keys()),
            tags={
                name: history.tags.get(name)
                for name in stated.tags | history.tags
                if history.tags.get(name) != stated.tags.get(name)
            },
            condemned=sorted((self._unspared | history.packs.keys()) - in_use - stated.condemned),
        )
        # A writer whose answer was lost may still be looking for its commit.
        known = set(stated.tokens)
        return [*(Change(each) for each in history.tokens[-_TOKENS_KEPT:] if each not in known), change]
