"""Reads a remote's history, and commits to it. One conditional put of the head is the commit."""

import os
import random
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, count

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from snapstore import pause
from snapstore.errors import InputError, MachineError
from snapstore.objects.ids import short_digest
from snapstore.transfer.foreign_packs import LARGEST_RECORD, InvalidDataError
from snapstore.transfer.remotes import format_1
from snapstore.transfer.remotes.connection import (
    CATALOG,
    PACKS,
    Connection,
    DamagedCatalogError,
    at_once,
    not_whole,
)
from snapstore.transfer.remotes.records import Change, Head, History, Pack
from snapstore.transfer.remotes.storage import Fetched
from snapstore.transfer.sealed import seal, unseal
from snapstore.work import Work

FORMAT = 2
UNJOINED_LEVEL = 8
"""Of the segments that `gc` writes. No others get so high, so they are never joined."""

_MARKER = "snapstore-remote.json"
_MOST_BYTES_IN_HEAD = 2 << 10
_SEGMENTS_JOINED = 8
_LONGEST_PAUSE_SECONDS = 2


class _Marker(Struct):
    format: int
    head: bytes = b""


def _pause_after(attempt: int, seconds_taken: float) -> float:
    """Writers that collide spread out. One that keeps losing pauses less again, to get its turn."""
    factor = min(2 ** min(attempt, 4), max(2, 64 / attempt))
    return random.uniform(0, min(_LONGEST_PAUSE_SECONDS, seconds_taken * factor))


class Catalog:
    history: History
    """As of the last `load`."""

    def __init__(self, connection: Connection, cache: str) -> None:
        """`cache` is a folder for the segments of this remote."""
        self.connection = connection
        self._cache = cache
        self._segments: dict[str, list[Change]] = {}
        self._marker: Fetched | None = None
        self._format_1: format_1.Records | None = None

    def load(self) -> History:
        if not self._exists():
            raise InputError(
                "not_a_remote", f"nothing has been pushed to {self.connection.url}", "check the URL"
            )
        return self.history

    def load_whole(self) -> History:
        """As `load`, but a history of format 1 also says where each tree is."""
        self.load()
        if self._format_1 is not None:
            self.history = History(Head(), [self._format_1.change(None)], 0)
        return self.history

    def load_to_write(self, work: Work, *, create: bool = False) -> History:
        """Upgrades a remote of format 1."""
        if not (self._exists() if create else self.load()):
            self.connection.check_conditional_puts()
            self._put_head(Head())
            self.load()
        if self._format_1 is not None:
            self.connection.check_conditional_puts()
            self.commit(lambda _: self._format_1.change(None) if self._format_1 else None, work)
            self.load()
            self.absorb_format_1(work)
        return self.history

    def absorb_format_1(self, work: Work) -> None:
        """Takes in what an earlier version has pushed during the upgrade, and deletes the old records."""
        records = []

        def late(history: History) -> Change | None:
            records.append(format_1.Records(self.connection))
            return change if (change := records[-1].change(history)).entries else None

        if self.commit(late, work):
            self.load()
        records[-1].delete()

    @property
    def is_format_1(self) -> bool:
        return self._format_1 is not None

    def packs_of(self, tree: bytes) -> list[Pack]:
        if self._format_1 is None:
            return self.history.packs_of(tree)
        if (packs := self._format_1.packs_of(tree)) is None:
            raise InvalidDataError(f"the record of the tree {tree.hex()[:12]} is missing")
        return packs

    def has_moved_packs(self) -> bool:
        """Loads the history again. True if an upgrade or a `gc` explains why something is missing."""
        before = self.history.head.epoch, self.is_format_1
        return (self.load().head.epoch, self.is_format_1) != before

    def check_oldest_pack(self, tree: bytes) -> None:
        """An expiry rule takes that one first. Listing them all would cost more than most pushes."""
        try:
            for pack in self.packs_of(tree)[-1:]:
                self.connection.read_pack(pack, max(0, pack.size - 1), max(1, pack.size))
        except InvalidDataError as error:
            if not self.has_moved_packs():
                raise not_whole([tree], error) from None

    def commit(self, make: Callable[[History], Change | None], work: Work) -> bool:
        """Commits what `make` returns for the newest history, and returns whether that was anything.

        `history` is out of date afterwards.
        """

        def head(history: History, token: bytes) -> Head | None:
            change = make(history)
            return None if change is None else self._head_after(replace(change, token=token))

        return self.replace_head(head, work)

    def replace_head(
        self,
        make: Callable[[History, bytes], Head | None],
        work: Work,
        *,
        instead_of_pause: Callable[[], None] | None = None,
    ) -> bool:
        """`make` is given a token, which a change of its head must have."""
        token = os.urandom(8)
        for attempt in count(1):
            earlier, began = self.history.head, time.monotonic()
            if (head := make(self.history, token)) is None:
                return False
            pause.point("remote.before_commit")
            if self._put_head(head):
                break
            if instead_of_pause is not None:
                instead_of_pause()
            else:
                time.sleep(_pause_after(attempt, time.monotonic() - began))
            work.check_cancelled()
            # A put whose answer was lost fails when it is tried again.
            if token in self.load().tokens:
                break
            if self.history.head == earlier:
                message = f"{self.connection.url} refused a conditional put, though nothing had changed"
                raise MachineError(
                    "remote_down", message, "try again; the server must support conditional puts"
                )
        pause.point("remote.committed")
        return True

    def _exists(self) -> bool:
        if self._load_if_present():
            return True
        # A new, empty history would let `gc` delete them all.
        in_use = next(filter(self.connection.list, (PACKS, CATALOG)), None)
        if in_use and not self._load_if_present():
            raise DamagedCatalogError(f"it has files in {in_use}/, and {_MARKER} is missing")
        return in_use is not None

    def _put_head(self, head: Head) -> bool:
        content = msgspec.json.encode(_Marker(FORMAT, seal(head))) + b"\n"
        return self.connection.put_if(_MARKER, content, self._marker.version if self._marker else None)

    def _load_if_present(self) -> bool:
        marker = self.connection.get(_MARKER)
        while marker is not None:
            try:
                self._read(marker)
                # An upgrade deletes the records of format 1, so they count only under the same marker.
                if self._format_1 is None or (newer := self.connection.get(_MARKER)) == marker:
                    return True
            except InvalidDataError as error:
                # `gc` may have deleted a segment.
                if (newer := self.connection.get(_MARKER)) == marker:
                    raise DamagedCatalogError(error) from None
            marker = newer
        return False

    def _read(self, marker: Fetched) -> None:
        try:
            found = msgspec.json.decode(marker.content, type=_Marker)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise InvalidDataError(f"{_MARKER} cannot be read") from None
        if found.format == 1 and not found.head:
            self._format_1 = format_1.Records(self.connection)
            head, changes = Head(), [self._format_1.listing()]
        elif found.format in (1, FORMAT):
            self._format_1, head = None, unseal(found.head, Head, _MARKER)
            pause.point("remote.head_read")
            self._read_segments([name for name, _ in head.segments])
            changes = [*chain.from_iterable(self._segments[name] for name, _ in head.segments), *head.changes]
        else:
            message = f"{self.connection.url} has format {found.format}, which this version does not know"
            raise InputError("newer_format", message, "upgrade snapstore")
        self._marker, self.history = marker, History(head, changes, marker.time_ns)

    def _read_segments(self, names: list[str]) -> None:
        if len(set(names)) < len(names):
            raise InvalidDataError(f"{_MARKER} names a segment twice")
        if unread := [name for name in names if name not in self._segments]:
            self._segments.update(zip(unread, at_once(self._segment, unread), strict=True))
            with suppress(OSError):
                for name in set(os.listdir(self._cache)).difference(names):
                    os.unlink(os.path.join(self._cache, name))
        self._segments = {name: self._segments[name] for name in names}

    def _segment(self, name: str) -> list[Change]:
        sealed, what = b"", f"{CATALOG}/{name}"
        with suppress(OSError), open(os.path.join(self._cache, name), "rb") as file:
            sealed = file.read()
        if short_digest(sealed).hex() != name:
            fetched = self.connection.get(what, LARGEST_RECORD)
            if fetched is None or short_digest(sealed := fetched.content).hex() != name:
                raise InvalidDataError(f"{what} is missing, or does not match its name")
            self._keep(name, sealed)
        return unseal(sealed, list[Change], what)

    def _keep(self, name: str, sealed: bytes) -> None:
        """A file that is cut short fails its digest, and is fetched again."""
        with suppress(OSError):
            os.makedirs(self._cache, exist_ok=True)
            with open(os.path.join(self._cache, name), "wb") as file:
                file.write(sealed)

    def write_segment(self, changes: list[Change]) -> str:
        # The empty change makes the segment's name new.
        sealed = seal([*changes, Change(os.urandom(8))])
        self.connection.put(f"{CATALOG}/{(name := short_digest(sealed).hex())}", sealed)
        self._keep(name, sealed)
        return name

    def _head_after(self, change: Change) -> Head:
        head = self.history.head
        segments, changes = list(head.segments), list(head.changes)
        if changes and self._marker:
            changes[-1] = replace(changes[-1], time_ns=self._marker.time_ns)
        changes.append(change)
        if len(msgspec.msgpack.encode(changes)) > _MOST_BYTES_IN_HEAD:
            level, peers = 0, _SEGMENTS_JOINED - 1
            while [each for _, each in segments[-peers:]] == [level] * peers:
                changes = [
                    *chain.from_iterable(self._segments[name] for name, _ in segments[-peers:]),
                    *changes,
                ]
                level += 1
                del segments[-peers:]
            # The empty change in the head will take the time of this commit.
            segments, changes = [*segments, (self.write_segment(changes), level)], [Change()]
        last_entry = max([head.last_entry, *(entry.number for entry in change.entries)])
        return Head(head.commits + 1, head.epoch, last_entry, segments, changes)
