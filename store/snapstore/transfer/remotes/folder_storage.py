"""A plain folder as a remote's storage."""

import fcntl
import os
from contextlib import suppress

from snapstore.objects import disk
from snapstore.objects.locks import holding
from snapstore.transfer.remotes.remote import Fetched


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
