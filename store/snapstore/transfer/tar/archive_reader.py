"""Reads an archive of either kind, tar or zip."""

import io
from collections.abc import Iterator
from typing import IO

from snapstore.errors import InputError, os_errors
from snapstore.objects.trees import Kind
from snapstore.transfer.tar import tar_reader
from snapstore.transfer.tar.member import Member

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")

_ENDINGS = (".tar", ".tgz", ".txz", ".tbz2", ".tzst", ".zip", ".whl")


def members(
    file: IO[bytes], name: str, strip_components: int = 0, *, exact: bool = False
) -> Iterator[Member]:
    """`file` must be seekable, since a zip file lists its members at its end."""
    head = file.read(len(ZIP_MAGIC[0]))
    file.seek(-len(head), io.SEEK_CUR)
    if head not in ZIP_MAGIC:
        return tar_reader.members(file, name, strip_components, with_root=exact)
    from snapstore.transfer.tar import zip_reader

    found = zip_reader.members(file, name, strip_components)
    return map(_with_a_mode, found) if exact else found


def _with_a_mode(member: Member) -> Member:
    """A zip file that was not made on Unix has no modes."""
    return member._replace(mode=member.mode or (0o755 if member.kind is Kind.DIRECTORY else 0o644))


def is_archive(path: str) -> bool:
    """One that only its name shows to be an archive counts too, so that its damage is reported."""
    if path.lower().endswith(_ENDINGS) or ".tar." in path.lower()[-9:]:
        return True
    with os_errors("cannot read", path), open(path, "rb") as file:
        try:
            return next(members(file, path), None) is not None
        except InputError:
            return False
