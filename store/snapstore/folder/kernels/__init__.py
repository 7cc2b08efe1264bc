"""Chooses between the native kernels and their pure twins."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

KERNELS: Literal["native", "pure"]

try:
    if os.environ.get("SNAPSTORE_PURE", "0") not in ("", "0"):
        raise ImportError("SNAPSTORE_PURE is set")
    from snapstore.folder.kernels._native import (
        check_batch,
        clone_batch,
        create_batch,
        index_names,
        open_folder,
        read_batch,
        stat_batch,
    )

    KERNELS = "native"
except ImportError:
    from snapstore.folder.kernels.pure import (
        check_batch,
        clone_batch,
        create_batch,
        index_names,
        open_folder,
        read_batch,
        stat_batch,
    )

    KERNELS = "pure"

__all__ = [
    "KERNELS",
    "check_batch",
    "clone_batch",
    "create_batch",
    "folder_below",
    "index_names",
    "read_batch",
    "stat_batch",
]


@contextmanager
def folder_below(root: int, path: bytes) -> Iterator[int]:
    fd = open_folder(root, path)
    try:
        yield fd
    finally:
        os.close(fd)
