"""What a remote needs of the place where it lies, and the one that is a plain folder."""

import fcntl
import os
from contextlib import suppress
from typing import NamedTuple, Protocol
from urllib.parse import unquote, urlsplit

from snapstore.errors import InputError
from snapstore.objects import disk
from snapstore.objects.locks import holding


class Fetched(NamedTuple):
    content: bytes
    version: object
    """For `put_if`."""


class Storage(Protocol):
    """Each call is one request, and a put is seen whole or not at all. Any thread may call."""

    def get(self, key: str, most: int) -> Fetched | None:
        """Of a larger object it gives no more than `most` bytes."""

    def get_range(self, key: str, start: int, size: int) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        """Only if the object still has that version or, with None, does not exist."""

    def sizes(self, folder: str) -> dict[str, int]:
        """Of the objects in `folder`, by name."""


def open_storage(url: str, endpoint: str | None, timeout: float) -> Storage:
    forms = "a remote is s3://BUCKET/PREFIX or file:///PATH"
    try:
        parts = urlsplit(url)
    except ValueError:
        raise InputError("usage", "the remote's address is not a URL", forms) from None
    if "@" in parts.netloc or parts.query or parts.fragment:
        # The URL is not repeated, since it may hold a secret.
        hint = "credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        raise InputError("usage", "a remote's URL has no user, password, `?` or `#`", hint)
    if parts.scheme == "file" and parts.netloc in ("", "localhost") and parts.path.startswith("/"):
        if "\0" not in (path := unquote(parts.path, errors="surrogateescape")):
            return FolderStorage(path)
    elif parts.scheme == "s3" and parts.netloc:
        from snapstore.transfer.remotes.s3 import S3Storage

        return S3Storage(parts.netloc, parts.path.strip("/"), endpoint, timeout)
    raise InputError("usage", f"{url} is not a remote", forms)


class FolderStorage:
    def __init__(self, root: str) -> None:
        self._root = root

    def get(self, key: str, most: int) -> Fetched | None:
        content = self.get_range(key, 0, most)
        return None if content is None else Fetched(content, content)

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        with suppress(FileNotFoundError), open(os.path.join(self._root, key), "rb") as file:
            file.seek(start)
            return file.read(max(0, min(size, os.fstat(file.fileno()).st_size - start)))
        return None

    def put(self, key: str, content: bytes) -> None:
        path = os.path.join(self._root, key)
        folder = os.path.dirname(path)
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
            disk.flush_path(os.path.dirname(folder))
        unfinished = os.path.join(folder, f".{os.urandom(8).hex()}.part")
        try:
            with open(unfinished, "xb") as file:
                file.write(content)
            disk.flush_path(unfinished)
            os.replace(unfinished, path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(unfinished)
        disk.flush_path(folder)

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        os.makedirs(self._root, exist_ok=True)
        with holding(os.open(os.path.join(self._root, "lock"), os.O_RDWR | os.O_CREAT, 0o666), fcntl.LOCK_EX):
            if self.get_range(key, 0, 1 << 20) != version:
                return False
            self.put(key, content)
        return True

    def sizes(self, folder: str) -> dict[str, int]:
        with suppress(FileNotFoundError), os.scandir(os.path.join(self._root, folder)) as entries:
            return {entry.name: entry.stat().st_size for entry in entries if not entry.name.startswith(".")}
        return {}
