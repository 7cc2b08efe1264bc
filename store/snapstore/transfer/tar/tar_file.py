"""`TarFile`: the public way to name an archive as a ref, with options."""

import os

from msgspec import Struct


class TarFile(Struct, frozen=True):
    """A tar or zip file as a ref. A plain path works too; use this class for its options."""

    path: str | os.PathLike[str]
    strip_components: int = 0
    """How many leading folders to drop from each path, as in `tar --strip-components`."""
    sub_path: str = ""
    """Use only this path within the archive."""
    may_strip_top: bool = False
    """If both archives of a diff set it and hold just `v1/` and `v2/`, say, compares those folders."""

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def __str__(self) -> str:
        return os.fspath(self.path) + (f":{self.sub_path}" if self.sub_path else "")
