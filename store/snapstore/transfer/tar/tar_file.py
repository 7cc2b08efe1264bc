"""A tar file as a ref."""

import os

from msgspec import Struct


class TarFile(Struct, frozen=True):
    """A plain path of a tar or zip file is a ref too. This can also drop leading folders, or pick a part."""

    path: str | os.PathLike[str]
    strip_components: int = 0
    sub_path: str = ""
    may_strip_top: bool = False
    """In a diff of two such archives that each hold one folder, under two names: compare the folders."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path) + (f":{self.sub_path}" if self.sub_path else "")
