"""The system calls that differ between Linux and macOS.

The macOS branches follow Apple's manual pages and headers. They are tested only against stand-ins.
"""

import errno
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from collections.abc import Callable
    from ctypes import CDLL

IS_MACOS: bool = sys.platform == "darwin"
_BYTES_WORTH_A_C_CALL = 4096

# ENOTSUP and EOPNOTSUPP are one number on Linux, and two on macOS.
_UNSUPPORTED = frozenset({errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY})

_NETWORK_FILE_SYSTEMS = frozenset(
    {"9p", "afs", "ceph", "cifs", "lustre", "nfs", "nfs4", "smb3"}
    | {"fuse.gcsfuse", "fuse.glusterfs", "fuse.rclone", "fuse.s3fs", "fuse.sshfs"}
)

# From Linux's headers.
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2

# From the headers of macOS.
_RENAME_SWAP, _RENAME_EXCL = 2, 4
_F_FULLFSYNC = 51
_SYNC_VOLUME_FULLSYNC, _SYNC_VOLUME_WAIT = 1, 2
_MNT_LOCAL = 0x1000
_SIGINFO_INTS, _SIGINFO_CODE, _SIGINFO_STATUS = 32, 2, 5
_STATFS_BYTES, _STATFS_FLAGS, _STATFS_TYPE_NAME = 2168, slice(64, 68), slice(72, 88)


@cache
def libc() -> "CDLL":
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


@cache
def containment_test() -> "Callable[[bytes, bytes], object]":
    """`needle in block`, as `test(block, needle)`. On Linux, `memmem` takes half of Python's time for it."""
    if IS_MACOS:
        return bytes.__contains__
    import ctypes

    memmem = ctypes.PyDLL(None).memmem
    memmem.argtypes, memmem.restype = [ctypes.c_char_p, ctypes.c_size_t] * 2, ctypes.c_void_p
    return lambda block, needle: (
        needle in block
        if len(block) < _BYTES_WORTH_A_C_CALL
        else memmem(block, len(block), needle, len(needle))
    )


def last_error() -> OSError:
    """The error of this thread's last call into `libc`."""
    import ctypes

    number = ctypes.get_errno()
    return OSError(number, os.strerror(number))


def call_libc(name: str, *arguments: object) -> int:
    """Calls a function that fails with -1. A function that the system lacks fails with ENOSYS."""
    function: Callable[..., int] | None = getattr(libc(), name, None)
    if function is None:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    if (result := function(*arguments)) < 0:
        raise last_error()
    return result


def _call_if_supported(name: str, *arguments: object) -> bool:
    try:
        call_libc(name, *arguments)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def flush(fd: int) -> None:
    """Returns once the file's content would survive a power cut."""
    # On macOS, fsync stops at the drive's cache. But SMB and FUSE disks offer nothing stronger.
    if not (IS_MACOS and _call_if_supported("fcntl", fd, _F_FULLFSYNC)):
        os.fsync(fd)


def flush_file_system(fd: int) -> None:
    """Flushes the whole file system that holds `fd`, which is much faster than thousands of single files."""
    if not IS_MACOS:
        if not _call_if_supported("syncfs", fd):
            os.sync()
    # This function returns its error number, rather than -1.
    elif number := libc().fsync_volume_np(fd, _SYNC_VOLUME_FULLSYNC | _SYNC_VOLUME_WAIT):
        if number not in _UNSUPPORTED:
            raise OSError(number, os.strerror(number))
        os.sync()
        flush(fd)


def exchange(folder: int, name: bytes, other: bytes) -> bool:
    """Swaps two names atomically. Returns False, with nothing done, if the file system cannot."""
    function, flag = ("renameatx_np", _RENAME_SWAP) if IS_MACOS else ("renameat2", _RENAME_EXCHANGE)
    return _call_if_supported(function, folder, name, folder, other, flag)


def rename_new(from_folder: int, from_name: bytes, to_folder: int, to_name: bytes) -> None:
    """Renames, or raises FileExistsError if the new name is taken."""
    function, flag = ("renameatx_np", _RENAME_EXCL) if IS_MACOS else ("renameat2", _RENAME_NOREPLACE)
    if _call_if_supported(function, from_folder, from_name, to_folder, to_name, flag):
        return
    try:
        os.link(from_name, to_name, src_dir_fd=from_folder, dst_dir_fd=to_folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _UNSUPPORTED | {errno.EPERM}:
            raise
        # The race that remains without hard links: a file made between these two calls is overwritten.
        if os.access(to_name, os.F_OK, dir_fd=to_folder):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST)) from None
        os.rename(from_name, to_name, src_dir_fd=from_folder, dst_dir_fd=to_folder)
    else:
        os.unlink(from_name, dir_fd=from_folder)


class FileSystem(NamedTuple):
    type: str
    """The kernel's name for it, such as `ext4` or `apfs`. Empty if the kernel does not say."""
    is_network: bool


def file_system(path: str | bytes) -> FileSystem:
    """The one that holds `path`."""
    if IS_MACOS:
        return _macos_file_system(os.fsencode(path))
    device = os.stat(path).st_dev
    wanted = f"{os.major(device)}:{os.minor(device)}".encode()
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        for line in mounts:
            fields = line.split()
            if fields[2] == wanted:
                name = os.fsdecode(fields[fields.index(b"-") + 1])
                return FileSystem(name, name in _NETWORK_FILE_SYSTEMS)
    return FileSystem("", False)


def _macos_file_system(path: bytes) -> FileSystem:
    import ctypes

    answer = ctypes.create_string_buffer(_STATFS_BYTES)
    # On Intel Macs, the plain name belongs to an older function with another structure.
    call_libc("statfs$INODE64" if hasattr(libc(), "statfs$INODE64") else "statfs", path, answer)
    flags = int.from_bytes(answer.raw[_STATFS_FLAGS], sys.byteorder)
    return FileSystem(os.fsdecode(answer.raw[_STATFS_TYPE_NAME].partition(b"\0")[0]), not flags & _MNT_LOCAL)


def folded(path: bytes | str) -> str:
    """The same for all spellings that a disk may take for one: `App` and `app`, or either form of `é`."""
    if (text := os.fsdecode(path)).isascii():
        return text.lower()
    import unicodedata

    # Composed, so that `?` in a folded glob still matches `é`.
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def _may_be_folded(folder: bytes, name: bytes) -> bool:
    """False if `name` is the only spelling that reaches that entry of `folder`. It costs one `lstat`."""
    if not name.isascii():
        return True
    return name != name.swapcase() and os.path.lexists(os.path.join(folder, name.swapcase()))


def may_have_other_spellings(path: bytes) -> bool:
    folder, name = os.path.split(path)
    while name and not _may_be_folded(folder, name):
        folder, name = os.path.split(folder)
    return bool(name)


def as_spelled_on_disk(path: bytes) -> bytes:
    """Spells each name in the real path `path` as its folder lists it, which `realpath` does not do."""
    spelled = b"/"
    for name in filter(None, path.split(b"/")):
        spelled = os.path.join(spelled, _listed_name(spelled, name))
    return spelled


def _listed_name(folder: bytes, name: bytes) -> bytes:
    if _may_be_folded(folder, name) and os.path.lexists(os.path.join(folder, name)):
        with suppress(OSError):
            if name not in (listed := os.listdir(folder)):
                wanted = folded(name)
                return next((other for other in listed if folded(other) == wanted), name)
    return name


def birth_time_ns(path: bytes) -> int:
    """When the file was made, which a rename does not change. 0 where the file system does not say."""
    if sys.platform == "darwin":
        return int(os.lstat(path).st_birthtime * 1e9)
    import ctypes

    current_folder, no_follow, birth_time, its_offset = -100, 0x100, 0x800, 80
    status = ctypes.create_string_buffer(256)
    if not _call_if_supported("statx", current_folder, path, no_follow, birth_time, status):
        return 0
    (known,) = struct.unpack_from("I", status)
    seconds, nanoseconds = struct.unpack_from("qI", status, its_offset)
    return int(seconds * 10**9 + nanoseconds) if known & birth_time else 0


def has_proc() -> bool:
    """Whether /proc is mounted. macOS has none."""
    return os.path.exists("/proc/self/stat")


@cache
def boot_id() -> str:
    """Changes whenever the machine starts. Empty if the system does not say."""
    if IS_MACOS:
        import subprocess

        return subprocess.getoutput("/usr/sbin/sysctl -n kern.bootsessionuuid 2>/dev/null")
    with suppress(OSError), open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
    return ""


def waitid(pid: int, options: int) -> tuple[int, int]:
    """How a child has changed, such as `os.CLD_EXITED`, and its code or signal. Zeros if it has not."""
    if hasattr(os, "waitid"):
        found = os.waitid(os.P_PID, pid, options)
        return (found.si_code, found.si_status) if found else (0, 0)
    import ctypes

    # On macOS, Python has that function only from 3.13.
    info = (ctypes.c_int * _SIGINFO_INTS)()
    while True:
        with suppress(InterruptedError):
            call_libc("waitid", os.P_PID, pid, info, options)
            return info[_SIGINFO_CODE], info[_SIGINFO_STATUS]
