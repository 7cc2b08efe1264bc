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
from snapstore.transfer.remotes.connection import CATALOG, PACKS, Connection, at_once
from snapstore.transfer.remotes.records import Change, Head, History, Pack
from snapstore.transfer.remotes.storage import Fetched
from snapstore.transfer.sealed import seal, unseal
from snapstore.work import Work

FORMAT = 2

_MARKER = "snapstore-remote.json"
_MOST_BYTES_IN_HEAD = 2 << 10
_SEGMENTS_JOINED = 8
_TOKENS_KEPT = 256
_LONGEST_PAUSE_SECONDS = 2


class _Marker(Struct):
    format: int
    head: bytes = b""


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
        if not self._load_if_present():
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
        if not (self._load_if_present() if create else self.load()):
            self._create()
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

    def commit(self, make: Callable[[History], Change | None], work: Work, *, is_whole: bool = False) -> bool:
        """Commits what `make` returns for the newest history, and returns whether that was anything.

        `is_whole` is for `gc`, whose change replaces all others. `history` is out of date afterwards.
        """
        token = os.urandom(8)
        for attempt in count(1):
            earlier = self.history.head
            if (change := make(self.history)) is None:
                return False
            began = time.monotonic()
            head = self._head_after(replace(change, token=token), is_whole)
            pause.point("remote.before_commit")
            if self._put_head(head):
                break
            # Writers that collide spread out, in proportion to how long a commit takes here.
            longest = min(_LONGEST_PAUSE_SECONDS, (time.monotonic() - began) * 2 ** min(attempt, 8))
            time.sleep(random.uniform(0, longest))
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

    def _create(self) -> None:
        connection = self.connection
        # A new, empty history would let `gc` delete them all.
        if connection.list(PACKS) and not self._load_if_present():
            raise InvalidDataError(f"it has packs, and {_MARKER} is missing")
        if self._marker is None:
            connection.check_conditional_puts()
            self._put_head(Head())
            self.load()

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
            except InvalidDataError:
                # `gc` may have deleted a segment.
                if (newer := self.connection.get(_MARKER)) == marker:
                    raise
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

    def _head_after(self, change: Change, is_whole: bool) -> Head:
        head = self.history.head
        segments, changes = list(head.segments), list(head.changes)
        if is_whole:
            # A writer whose answer was lost may still be looking for its commit.
            segments, changes = [], list(map(Change, self.history.tokens[-_TOKENS_KEPT:]))
        elif changes and self._marker:
            changes[-1] = replace(changes[-1], time_ns=self._marker.time_ns)
        changes.append(change)
        if is_whole or len(msgspec.msgpack.encode(changes)) > _MOST_BYTES_IN_HEAD:
            level, peers = 0, _SEGMENTS_JOINED - 1
            while [each for _, each in segments[-peers:]] == [level] * peers:
                changes = [
                    *chain.from_iterable(self._segments[name] for name, _ in segments[-peers:]),
                    *changes,
                ]
                level += 1
                del segments[-peers:]
            # The empty change makes the segment's name new, and the one in the head will take its time.
            sealed = seal([*changes, Change(os.urandom(8))])
            self.connection.put(f"{CATALOG}/{(name := short_digest(sealed).hex())}", sealed)
            self._keep(name, sealed)
            # A whole history is never joined with what follows it.
            segments, changes = [*segments, (name, _SEGMENTS_JOINED if is_whole else level)], [Change()]
        last_entry = max([head.last_entry, *(entry.number for entry in change.entries)])
        return Head(head.commits + 1, head.epoch + is_whole, last_entry, segments, changes)
