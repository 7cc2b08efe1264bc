"""Remembers which folders are watched, and when each last changed.

It knows no ignore rules. Scans tell it which folders they enter, so it never watches an ignored one.
"""

import os
from collections.abc import Callable, Iterable
from itertools import takewhile
from typing import NamedTuple, Protocol

from snapstore.folder.scan.cache_records import Token
from snapstore.folder.watch.messages import Changes
from snapstore.objects import paths

_MOST_UNWATCHED_CHANGES = 50_000


class Events(NamedTuple):
    changed: set[bytes]
    """Folders in which something has happened."""
    replaced: set[bytes]
    """Paths that may no longer lead to the folder that they led to."""


class Backend(Protocol):
    """A source of file system events. Its methods raise a MachineError if it cannot go on."""

    descriptors: tuple[int, ...] = ()
    """Those that become readable when there are events to drain."""

    def watch(self, folder: bytes) -> bool:
        """Watches a folder whose parent is already watched. False if its changes would go unseen."""

    def unwatch(self, folder: bytes) -> None: ...

    def drain(self) -> Events | None:
        """All that happened before this call and after the last. None if some of it is unknown."""

    def close(self) -> None: ...


class ChangeLog:
    """A folder has either been watched without a break since a token, or is among the changes since then."""

    def __init__(self, new_backend: Callable[[], Backend]) -> None:
        self._new_backend = new_backend
        self._begin()

    def _begin(self) -> None:
        self.backend = self._new_backend()
        self._epoch = os.urandom(8)
        self._clock = 0
        self._changed: dict[bytes, int] = {}
        """In the order of the clock."""
        self.watched: dict[bytes, set[bytes]] = {}
        """Each with its watched subfolders."""
        self.cover([b""])

    def since(self, token: Token | None) -> Changes:
        self.catch_up()
        folders = None
        if token is not None and token.epoch == self._epoch:
            newer = takewhile(lambda item: item[1] >= token.clock, reversed(self._changed.items()))
            folders = [folder for folder, _ in newer]
        self._clock += 1
        return Changes(Token(self._epoch, self._clock), folders)

    def cover(self, folders: Iterable[bytes]) -> None:
        for folder in sorted(set(folders) - self.watched.keys()):
            self._note(folder)
            # Only a watched parent reports that a folder has been replaced.
            siblings = self.watched.get(paths.split(folder)[0]) if folder else set()
            if siblings is not None and b"\0" not in folder and self.backend.watch(folder):
                siblings.add(folder)
                self.watched[folder] = set()

    def catch_up(self) -> None:
        events = self.backend.drain()
        if events is None or len(self._changed) > 2 * len(self.watched) + _MOST_UNWATCHED_CHANGES:
            self.backend.close()
            self._begin()
            return
        for folder in events.changed & self.watched.keys():
            self._note(folder)
        for folder in events.replaced:
            self._unwatch_below(folder)

    def _unwatch_below(self, top: bytes) -> None:
        if top not in self.watched:
            return
        self.watched[paths.split(top)[0]].discard(top)
        pending = [top]
        while pending:
            folder = pending.pop()
            pending += self.watched.pop(folder)
            self.backend.unwatch(folder)
            self._note(folder)

    def _note(self, folder: bytes) -> None:
        self._changed.pop(folder, None)
        self._changed[folder] = self._clock
