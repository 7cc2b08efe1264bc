"""Reads an archive of either kind, tar or zip."""

import io
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, closing
from typing import IO

from snapstore.errors import InputError, os_errors
from snapstore.objects.trees import Kind
from snapstore.remedies import use
from snapstore.transfer import bundles
from snapstore.transfer.tar import tar_reader
from snapstore.transfer.tar.member import Files, Member, one_by_one

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")

_ENDINGS = (".tar", ".tgz", ".txz", ".tbz2", ".tzst", ".zip", ".whl")


def members(file: IO[bytes], name: str) -> Iterator[Member]:
    return one_by_one(_batches(file, name, 0, exact=False, ahead=False))


def batches(
    file: IO[bytes], name: str, strip_components: int, *, exact: bool = False
) -> AbstractContextManager[Iterator[Member | Files]]:
    """For a caller that reads the whole archive."""
    # Only a file on disk is read ahead: a caller's own stream may be bound to the caller's thread.
    ahead = isinstance(getattr(file, "raw", file), io.FileIO)
    return closing(_batches(file, name, strip_components, exact=exact, ahead=ahead))


def _batches(
    file: IO[bytes], name: str, strip_components: int, *, exact: bool, ahead: bool
) -> Generator[Member | Files, None, None]:
    """`file` must be seekable, since a zip file lists its members at its end."""
    head = file.read(len(bundles.MAGIC))
    file.seek(-len(head), io.SEEK_CUR)
    if head == bundles.MAGIC:
        raise InputError(
            "bad_tar", f"{name} is a bundle, not a tar", use("import_tree", "stores its tree", name)
        )
    if not head.startswith(ZIP_MAGIC):
        yield from tar_reader.batches(file, name, strip_components, with_root=exact, ahead=ahead)
        return
    from snapstore.transfer.tar import zip_reader

    found = zip_reader.members(file, name, strip_components)
    yield from map(_with_a_mode, found) if exact else found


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
