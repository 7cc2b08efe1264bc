"""The scratch project that every contender works on, and what a right copy of it holds."""

import hashlib
import os
import random
from collections.abc import Iterable
from pathlib import Path

from blake3 import blake3

from snapstore import Store
from snapstore_bench.generator import IGNORED_FOLDER
from snapstore_bench.measure import wrong_result

_LARGEST_EDITED = 1 << 20


def _digest(path: str) -> bytes | None:
    if os.path.islink(path):
        return b"link " + os.fsencode(os.readlink(path))
    try:
        with open(path, "rb", buffering=0) as file:
            digest = hashlib.file_digest(file, blake3).digest()  # type: ignore[type-var]
    except OSError:
        return None
    return digest + bytes([os.stat(path).st_mode & 0o100])


def append(folder: Path, paths: Iterable[str], text: str) -> None:
    for path in paths:
        with open(folder / path, "a") as file:
            file.write(text)


class Corpus:
    def __init__(self, folder: Path, store: Store, *, read_all: bool = True) -> None:
        """`read_all` lets it check whole copies, and brings every file into the page cache."""
        self.folder = folder
        self._rng = random.Random(1)
        entries = [entry for entry in store.ls(folder, recursive=True) if entry.kind != "directory"]
        self.files = len(entries)
        self.bytes = sum(entry.size for entry in entries)
        self._digests = self._read(entry.path for entry in entries if read_all)
        # An edit to a dot file could change what is ignored, or be to a protected path.
        self._editable = [
            entry.path
            for entry in entries
            if entry.kind == "file"
            and entry.size < _LARGEST_EDITED
            and "/." not in "/" + entry.path
            and not entry.path.endswith(".code-workspace")
        ]

    def _read(self, paths: Iterable[str]) -> dict[str, bytes | None]:
        return {path: _digest(f"{self.folder}/{path}") for path in paths}

    def choose(self, count: int) -> list[str]:
        paths = self._rng.sample(self._editable, min(count, len(self._editable)))
        self._digests |= self._read(path for path in paths if path not in self._digests)
        return paths

    def edit(self, count: int, twins: Iterable[Path] = ()) -> list[str]:
        """Adds a line in the middle of some files, here and in each twin of the folder."""
        paths, folders = self.choose(count), [self.folder, *twins]
        for path in paths:
            content = (self.folder / path).read_bytes()
            middle = content.find(b"\n", len(content) // 2) + 1
            edited = content[:middle] + b"/* edit %x */\n" % self._rng.getrandbits(32) + content[middle:]
            for folder in folders:
                (folder / path).write_bytes(edited)
        self.changed(paths)
        return paths

    def changed(self, paths: list[str]) -> int:
        """Takes note of the present content of `paths`, and says how many of them differ from before."""
        before = [self._digests[path] for path in paths]
        self._digests |= self._read(paths)
        return sum(digest != self._digests[path] for digest, path in zip(before, paths, strict=True))

    def check_copy(self, copy: Path, who: str) -> None:
        if (copy / IGNORED_FOLDER).exists():
            raise wrong_result(who, "copied the ignored folder")
        self.check_files(copy, who)

    def check_files(self, copy: Path, who: str) -> None:
        for path, digest in self._digests.items():
            if _digest(f"{copy}/{path}") != digest:
                raise wrong_result(who, f"did not reproduce {path}")
