"""A tar file as a ref."""

import os

from msgspec import Struct


class TarFile(Struct, frozen=True):
    """A plain path of a tar file is a ref too. This one can also drop leading folders, or select a part."""

    path: str | os.PathLike[str]
    strip_components: int = 0
    sub_path: str = ""

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path) + (f":{self.sub_path}" if self.sub_path else "")
