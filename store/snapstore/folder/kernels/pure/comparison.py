"""Compares the entries of two folders by their bytes."""

import os
import stat
import struct
from contextlib import suppress

from snapstore.folder.kernels.pure.files import names_in, open_folder
from snapstore.folder.roots import closing_fd

UNPROVEN, EQUAL, FOLDERS, TOO_LARGE = range(4)
INODE = struct.Struct("<QQ")
"""A device and an inode."""

_PIECE_BYTES = 128 << 10
_READING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def names_batch(root: int, folders: tuple[bytes, ...], /) -> list[bytes | None]:
    """The names in each folder, in byte order and each ended by NUL. None if it cannot be listed."""
    return [_joined_names(root, path) for path in folders]


def compare_batch(
    old: int, new: int, folders: tuple[bytes, ...], names: tuple[bytes, ...], avoided: bytes, largest: int, /
) -> bytes:
    """A verdict on each of the NUL-ended `names` of each folder, as found below the two roots.

    EQUAL is for links with one target, and for files with the same bytes and the same owner's execute bit.
    FOLDERS is for two folders. TOO_LARGE is for files that are alike so far, but over `largest` bytes.
    All else is UNPROVEN, as is any failure, and each INODE in `avoided`, which is never opened.
    """
    inodes, verdicts = set(INODE.iter_unpack(avoided)), bytearray()
    for path, joined in zip(folders, names, strict=True):
        listed = joined.split(b"\0")[:-1]
        try:
            with closing_fd(open_folder(old, path)) as one, closing_fd(open_folder(new, path)) as other:
                verdicts.extend([_verdict_on(one, other, name, inodes, largest) for name in listed])
        except OSError:
            verdicts.extend([UNPROVEN] * len(listed))
    return bytes(verdicts)


def same_bytes(old: int, new: int, name: bytes, size: int, offsets: range) -> bool:
    """Whether the pieces at `offsets` are equal in two folders' files, and fit a file of `size` bytes."""
    with (
        closing_fd(os.open(name, _READING, dir_fd=old)) as one,
        closing_fd(os.open(name, _READING, dir_fd=new)) as other,
    ):
        for offset in offsets:
            expected = min(size - offset, offsets.step)
            # Asking for more than is left shows a file that has grown. pread fails on a FIFO.
            asked = min(expected + 1, offsets.step)
            piece = os.pread(one, asked, offset)
            if len(piece) != expected or piece != os.pread(other, asked, offset):
                return False
    return True


def piece_offsets(size: int) -> range:
    return range(0, size + 1, _PIECE_BYTES)


def _joined_names(root: int, path: bytes) -> bytes | None:
    with suppress(OSError), closing_fd(open_folder(root, path)) as folder:
        return b"".join(name + b"\0" for name in names_in(folder))
    return None


def _verdict_on(old: int, new: int, name: bytes, avoided: set[tuple[int, ...]], largest: int) -> int:
    try:
        one, other = os.lstat(name, dir_fd=old), os.lstat(name, dir_fd=new)
        unlike = one.st_mode ^ other.st_mode
        if stat.S_IFMT(unlike) or avoided & {(one.st_dev, one.st_ino), (other.st_dev, other.st_ino)}:
            return UNPROVEN
        if stat.S_ISDIR(one.st_mode):
            return FOLDERS
        if stat.S_ISLNK(one.st_mode):
            return EQUAL if os.readlink(name, dir_fd=old) == os.readlink(name, dir_fd=new) else UNPROVEN
        if not stat.S_ISREG(one.st_mode) or unlike & stat.S_IXUSR or one.st_size != other.st_size:
            return UNPROVEN
        if one.st_size > largest:
            return TOO_LARGE
        return EQUAL if same_bytes(old, new, name, one.st_size, piece_offsets(one.st_size)) else UNPROVEN
    except OSError:
        return UNPROVEN
