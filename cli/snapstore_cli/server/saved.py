"""What outlasts a server: small records in the store's folder, which all of its servers share."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import msgspec

from snapstore import DamageError, MachineError, Store

T = TypeVar("T")

_UNFINISHED = "unfinished"


class Saved(Generic[T]):
    """One file for each record. Nothing is cached, so that a change counts at once in every server."""

    def __init__(self, store: Store, name: str, kind: type[T]) -> None:
        self._folder, self._kind = store.path / "server" / name, kind

    @contextmanager
    def _os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"cannot use {self._folder}: {error.strerror}"
            raise MachineError("io", message, "fix the cause, and try again") from None

    def get(self, key: str) -> T | None:
        path = self._folder / f"{key}.json"
        try:
            with self._os_errors(), suppress(FileNotFoundError):
                return msgspec.json.decode(path.read_bytes(), type=self._kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            message = f"{path} cannot be read ({error})"
            raise DamageError("damaged", message, "put it back from a backup, or delete it") from None
        return None

    def all(self) -> dict[str, T]:
        files: list[str] = []
        with self._os_errors(), suppress(FileNotFoundError):
            files = sorted(os.listdir(self._folder))
        keys = (name.removesuffix(".json") for name in files if name.endswith(".json"))
        return {key: record for key in keys if (record := self.get(key)) is not None}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold it to `put` or `delete`. At its end, the changes are on the disk."""
        with self._os_errors():
            if not self._folder.is_dir():
                for folder in (self._folder.parent, self._folder):
                    folder.mkdir(0o700, exist_ok=True)
                    with _opened(folder.parent) as above:
                        os.fsync(above)
            with _opened(self._folder) as fd:
                fcntl.flock(fd, fcntl.LOCK_EX)
                yield
                os.fsync(fd)

    def put(self, key: str, record: T) -> None:
        with open(self._folder / _UNFINISHED, "wb") as file:
            file.write(msgspec.json.encode(record))
            file.flush()
            os.fsync(file)
        os.rename(self._folder / _UNFINISHED, self._folder / f"{key}.json")

    def delete(self, key: str) -> None:
        (self._folder / f"{key}.json").unlink()


@contextmanager
def _opened(folder: os.PathLike[str]) -> Iterator[int]:
    fd = os.open(folder, os.O_RDONLY)
    try:
        yield fd
    finally:
        os.close(fd)
