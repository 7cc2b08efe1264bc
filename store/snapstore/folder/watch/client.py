"""Asks a watcher. Any failure, any slow answer, and nil, count as no answer."""

import errno
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from msgspec import DecodeError, msgpack

from snapstore.errors import SnapstoreError
from snapstore.folder.scan.cache_records import Token
from snapstore.folder.watch import messages
from snapstore.folder.watch.messages import Changes, Cover, Describe, Description, Since

_Answer = TypeVar("_Answer")
_PATIENCE_SECONDS = 0.5
_SECONDS_TO_COVER_A_FOLDER = 0.0005


class WatcherClient:
    def __init__(self, socket_path: str, root: bytes) -> None:
        self._socket_path = socket_path
        self._root = root

    def changes_since(self, token: Token | None) -> Changes | None:
        return self._ask(Since(self._root, messages.mount_namespace(), token), Changes)

    def cover(self, folders: list[bytes]) -> bool:
        return not folders or bool(self._ask(Cover(folders), bool, len(folders) * _SECONDS_TO_COVER_A_FOLDER))

    def describe(self, patience: float = 0) -> Description | None:
        return self._ask(Describe(), Description, patience)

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
        answer_type: type[_Answer],
        more_seconds: float = 0,
        once_connected: Callable[[], None] = lambda: None,
    ) -> _Answer | None:
        with suppress(OSError, SnapstoreError, DecodeError), socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_SECONDS + more_seconds)
            with messages.short_address(self._socket_path) as address:
                connection.connect(address)
            once_connected()
            connection.sendall(msgpack.encode(question), getattr(socket, "MSG_NOSIGNAL", 0))
            connection.shutdown(socket.SHUT_WR)
            return msgpack.decode(messages.read_all(connection), type=answer_type)
        return None
