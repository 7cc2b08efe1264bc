"""The watcher's process: watcher.py SOCKET ROOT BACKEND IDLE_SECONDS

It never opens the store's database and takes none of its locks. Its output is an error, or nothing once it
is ready. It ends when its socket or its root is gone, or when nobody has asked for that long.
"""

import os
import pickle
import select
import socket
import sys
import time
from contextlib import suppress
from functools import partial

from msgspec import DecodeError, msgpack

from snapstore.errors import SnapstoreError, os_errors
from snapstore.folder.watch import messages
from snapstore.folder.watch.change_log import ChangeLog
from snapstore.folder.watch.inotify import Inotify
from snapstore.folder.watch.messages import Changes, Cover, Describe, Description, Since
from snapstore.folder.watch.watchman import Watchman
from snapstore.objects.database_file import inode_of

_BACKENDS = {"inotify": Inotify, "watchman": Watchman}
_SECONDS_BETWEEN_CHECKS = 30
_SECONDS_FOR_A_CLIENT = 2
# The kernel merges repeated events while they wait, so a build costs us far fewer wake-ups.
_SECONDS_TO_GATHER_EVENTS = 0.02


class _Watcher:
    def __init__(self, socket_path: str, root: bytes, backend: str, idle_seconds: float) -> None:
        self._idle_seconds = idle_seconds
        self._socket_path = socket_path
        self._root = root
        self._backend = backend
        self._log: ChangeLog | None = ChangeLog(partial(_BACKENDS[backend], root))
        self._problem: tuple[str, str] | None = None
        self._listener = socket.socket(socket.AF_UNIX)
        with messages.short_address(socket_path) as address:
            self._listener.bind(address)
        self._listener.listen()
        self._identities = self._present_identities()
        self._deadline = time.monotonic() + self._idle_seconds

    def serve(self) -> None:
        while self._is_wanted() and (remaining := self._deadline - time.monotonic()) > 0:
            sources = [self._listener.fileno(), *(self._log.backend.descriptors if self._log else ())]
            if not select.select(sources, [], [], min(remaining, _SECONDS_BETWEEN_CHECKS))[0]:
                continue
            try:
                if select.select([self._listener], [], [], _SECONDS_TO_GATHER_EVENTS)[0]:
                    self._answer_client()
                elif self._log is not None:
                    self._log.catch_up()
            except SnapstoreError as error:
                self._give_up(error)
        with suppress(OSError):
            if inode_of(self._socket_path) == self._identities[0]:
                os.unlink(self._socket_path)

    def _answer_client(self) -> None:
        with suppress(OSError, DecodeError), self._listener.accept()[0] as connection:
            connection.settimeout(_SECONDS_FOR_A_CLIENT)
            question = msgpack.decode(messages.read_all(connection), type=Since | Cover | Describe)
            if self._is_wanted():
                connection.sendall(msgpack.encode(self._answer(question)))
            else:
                # Whoever has stopped us waits for the connection to end with this process.
                connection.detach()

    def _answer(self, question: Since | Cover | Describe) -> Changes | Description | bool | None:
        log = self._log
        if isinstance(question, Describe):
            folders = len(log.watched) if log else 0
            return Description(os.getpid(), self._backend, self._idle_seconds, folders, self._problem)
        self._deadline = time.monotonic() + self._idle_seconds
        if log is None:
            return None
        if isinstance(question, Cover):
            log.catch_up()
            log.cover(question.folders)
            return True
        is_our_view = (question.root, question.mounts) == (self._root, messages.mount_namespace())
        return log.since(question.token) if is_our_view else None

    def _give_up(self, error: SnapstoreError) -> None:
        """Frees the watches for other programs. The process stays alive only to report the error."""
        log, self._log, self._problem = self._log, None, (error.message, error.command_hint)
        with suppress(OSError):
            if log is not None:
                log.backend.close()

    def _present_identities(self) -> list[tuple[int, int]]:
        return [inode_of(self._socket_path), inode_of(os.fsdecode(self._root))]

    def _is_wanted(self) -> bool:
        with suppress(OSError):
            return self._present_identities() == self._identities
        return False


def main(socket_path: str, root: str, backend: str, idle_seconds: str) -> None:
    # The starter can then wait for its child, and the watcher leaves no zombie there.
    if os.fork():
        os._exit(0)
    os.umask(0o077)
    try:
        with os_errors("cannot watch", root):
            watcher = _Watcher(socket_path, os.fsencode(root), backend, float(idle_seconds))
    except SnapstoreError as error:
        sys.stdout.buffer.write(pickle.dumps(error))
        return
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(nowhere, stream.fileno())
    watcher.serve()


if __name__ == "__main__":
    main(*sys.argv[1:])
