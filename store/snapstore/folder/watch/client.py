"""Asks a watcher. Any failure, and any slow answer, counts as no answer."""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec import DecodeError, msgpack

from snapstore.errors import SnapstoreError
from snapstore.folder.scan.watch_summary import Token
from snapstore.folder.watch import messages
from snapstore.folder.watch.messages import Changes, Cover, Describe, Description, Since

_PATIENCE_SECONDS = 0.5
_SECONDS_TO_COVER_A_FOLDER = 0.0005


class WatcherClient:
    def __init__(self, socket_path: str, root: bytes) -> None:
        self._socket_path = socket_path
        self._root = root

    def changes_since(self, token: Token | None) -> Changes | None:
        answer: Changes | None = self._ask(Since(self._root, messages.mount_namespace(), token), Changes)
        return answer

    def cover(self, folders: list[bytes]) -> bool:
        return not folders or bool(self._ask(Cover(folders), bool, len(folders) * _SECONDS_TO_COVER_A_FOLDER))

    def describe(self, patience: float = 0) -> Description | None:
        answer: Description | None = self._ask(Describe(), Description, patience)
        return answer

    def is_listening(self) -> bool:
        """True also of a watcher that is too busy to answer, or suspended."""
        with socket.socket(socket.AF_UNIX) as connection, suppress(OSError, SnapstoreError):
            connection.setblocking(False)
            with messages.short_address(self._socket_path) as address:
                return connection.connect_ex(address) in (0, errno.EAGAIN)
        return False

    def stop(self) -> None:
        """A watcher ends once its socket is gone, so one that cannot answer now ends when it wakes."""
        self._ask(Describe(), Description, once_connected=self._remove_socket)
        self._remove_socket()

    def _remove_socket(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._socket_path)

    def _ask(
        self,
        question: Since | Cover | Describe,
        answer_type: Any,
        more_seconds: float = 0,
        once_connected: Callable[[], None] = lambda: None,
    ) -> Any:
        with suppress(OSError, SnapstoreError, DecodeError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_SECONDS + more_seconds)
            with messages.short_address(self._socket_path) as address:
                connection.connect(address)
            once_connected()
            connection.sendall(msgpack.encode(question), getattr(socket, "MSG_NOSIGNAL", 0))
            connection.shutdown(socket.SHUT_WR)
            return msgpack.decode(messages.read_all(connection), type=answer_type | None)
        return None
