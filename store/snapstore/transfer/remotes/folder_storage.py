"""A plain folder as a remote's storage."""

import fcntl
import os
from contextlib import suppress

from snapstore import pause, platforms
from snapstore.objects import disk
from snapstore.objects.locks import holding
from snapstore.transfer.remotes.storage import UNFINISHED, Fetched, Listed


class FolderStorage:
    def __init__(self, root: str) -> None:
        self._root = root

    def get(self, key: str, most: int) -> Fetched | None:
        with suppress(FileNotFoundError), open(os.path.join(self._root, key), "rb") as file:
            found = os.fstat(file.fileno())
            content = file.read() if found.st_size <= most else b""
            return Fetched(content, content, found.st_mtime_ns)
        return None

    def get_range(self, key: str, start: int, size: int) -> bytes | None:
        with suppress(FileNotFoundError), open(os.path.join(self._root, key), "rb") as file:
            file.seek(start)
            return file.read(max(0, min(size, os.fstat(file.fileno()).st_size - start)))
        return None

    def put(self, key: str, content: bytes) -> None:
        path = os.path.join(self._root, key)
        for folder in (os.path.join(self._root, UNFINISHED), os.path.dirname(path)):
            if not os.path.isdir(folder):
                os.makedirs(folder, exist_ok=True)
                disk.flush_path(os.path.dirname(folder))
        while not self._place(content, path):
            pass
        disk.flush_path(folder)

    def _place(self, content: bytes, path: str) -> bool:
        """False if `gc` has taken the unfinished file for a dead writer's."""
        unfinished = os.path.join(self._root, UNFINISHED, os.urandom(16).hex())
        try:
            with open(unfinished, "xb") as file:
                file.write(content)
                file.flush()
                platforms.flush(file.fileno())
            pause.point("remote.file_written")
            try:
                os.replace(unfinished, path)
            except FileNotFoundError:
                if os.path.exists(unfinished):
                    raise
                return False
        finally:
            with suppress(FileNotFoundError):
                os.unlink(unfinished)
        return True

    def put_if(self, key: str, content: bytes, version: object | None) -> bool:
        os.makedirs(self._root, exist_ok=True)
        with holding(os.open(os.path.join(self._root, "lock"), os.O_RDWR | os.O_CREAT, 0o666), fcntl.LOCK_EX):
            if self.get_range(key, 0, 1 << 20) != version:
                return False
            self.put(key, content)
        return True

    def list(self, folder: str) -> dict[str, Listed]:
        listed = {}
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            os.scandir(os.path.join(self._root, folder)) as entries,
        ):
            for entry in entries:
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        listed[entry.name] = Listed(entry.stat().st_size, entry.stat().st_mtime_ns)
        return listed

    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self._root, key))
