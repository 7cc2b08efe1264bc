"""Remembers which folders are watched, and when each last changed.

It knows no ignore rules. Scans tell it which folders they enter, so it never watches an ignored one.
"""

import os
from collections.abc import Callable, Iterable
from itertools import takewhile

from snapstore.folder.scan.watch_summary import Token
from snapstore.folder.watch.backend import Backend
from snapstore.folder.watch.messages import Changes
from snapstore.objects import paths

_MOST_UNWATCHED_CHANGES = 50_000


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
