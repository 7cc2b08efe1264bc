"""Finds the files that look like secrets in what `.worktreeinclude` lists."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from snapstore.compare.tree_diff import Difference
from snapstore.objects import paths
from snapstore.objects.trees import Kind, TreeEntry
from snapstore.sandbox import secrets


def search(folder: bytes, listed: Iterable[bytes], lent_anyway: Iterable[bytes]) -> dict[bytes, str]:
    """Each with the reason. A link counts as the file that it leads to."""
    passed_over = frozenset(lent_anyway)

    def files(path: bytes, *, is_listed: bool = False) -> Iterator[Difference]:
        if paths.is_within(path, passed_over):
            return
        whole_path = os.path.join(folder, path)
        with suppress(OSError):
            found = os.stat(whole_path)
            if stat.S_ISREG(found.st_mode):
                yield Difference(path, None, TreeEntry(paths.split(path)[1], Kind.FILE, b"", found.st_size))
            elif stat.S_ISDIR(found.st_mode) and (is_listed or not os.path.islink(whole_path)):
                for name in os.listdir(whole_path):
                    yield from files(paths.join(path, name))

    def content(path: bytes) -> bytes:
        with suppress(OSError), open(os.path.join(folder, path), "rb") as file:
            return file.read()
        return b""

    every_file = (item for path in listed for item in files(path, is_listed=True))
    return secrets.updated_secrets({}, every_file, lambda batch: [content(path) for path, _ in batch])
