"""Changes modes, owners, times and extended attributes for the command, since Landlock does not check these.

No such call goes on to the kernel, which would look its path up again. The file is opened once here, and that
descriptor is both checked and changed. A file that is moved in between can only have been moved by a process
outside, since Landlock lets the command move none out of the folders that it may write.
"""

import errno
import os
import stat
import struct

from . import kernel
from .kernel import Call

# The positions of a call's descriptor, path and flags. What to set follows the first two.
CALLS: dict[str, tuple[int | None, int | None, int | None]] = {
    **dict.fromkeys(("chmod", "chown", "utime", "utimes", "setxattr", "removexattr"), (None, 0, None)),
    **dict.fromkeys(("lchown", "lsetxattr", "lremovexattr"), (None, 0, None)),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), (0, None, None)),
    **dict.fromkeys(("fchmodat", "futimesat"), (0, 1, None)),
    **dict.fromkeys(("fchmodat2", "utimensat"), (0, 1, 3)),
    "fchownat": (0, 1, 4),
}
_HERE, _NO_FOLLOW, _EMPTY_PATH = -100, 0x100, 0x1000
_PATH_BYTES, _NAME_BYTES, _VALUE_BYTES = 4096, 256, 65536
_TIMES = struct.Struct("4q")


def change(call: Call, name: str, writable: set[bytes]) -> int:
    """`writable` has real paths, and covers all that is below them."""
    fd_at, path_at, flags_at = CALLS[name]
    flags = _NO_FOLLOW * name.startswith("l") if flags_at is None else call.integer(flags_at)
    if flags & ~(_NO_FOLLOW | _EMPTY_PATH):
        raise OSError(errno.EINVAL, "unknown flags")
    start = _HERE if fd_at is None else call.integer(fd_at)
    if path_at is None or ("utime" in name and start != _HERE and not call.arguments[path_at]):
        fd = _held_by(call, start)
    else:
        fd = _looked_up(call, start, call.text(path_at, _PATH_BYTES), flags)
    try:
        call.check_waiting()
        # This leads to the very file, even if that is a symbolic link.
        file, first = b"/proc/self/fd/%d" % fd, (path_at or 0) + 1
        path = os.readlink(file)
        if _is_writable(fd, path, writable):
            _carry_out(call, name, file, first)
        elif not (path == b"/dev/null" and "utime" in name and not call.arguments[first]):
            # Scripts touch their log file, which may be that one.
            raise OSError(errno.EACCES, "it is outside the sandbox")
    finally:
        os.close(fd)
    return 0


def _held_by(call: Call, fd: int) -> int:
    try:
        return os.open(f"/proc/{call.pid}/fd/{fd}", os.O_PATH)
    except FileNotFoundError:
        raise OSError(errno.EBADF, "it is not open") from None


def _looked_up(call: Call, start: int, path: bytes, flags: int) -> int:
    if not path and not flags & _EMPTY_PATH:
        raise OSError(errno.ENOENT, "the path is empty")
    follows = not flags & _NO_FOLLOW
    # The C library names descriptors in this way, and here `self` would be the supervisor.
    for own in (b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/", b"/proc/%d/fd/" % call.pid):
        if path.startswith(own):
            number, slash, rest = path.removeprefix(own).partition(b"/")
            if number.isdigit() and (slash or follows):
                start, path = int(number), b"./" + rest if slash else b""
    if path.startswith(b"/"):
        return kernel.open_path(_HERE, path, follows=follows)
    folder = os.open(f"/proc/{call.pid}/cwd", os.O_PATH) if start == _HERE else _held_by(call, start)
    if not path:
        return folder
    try:
        return kernel.open_path(folder, path, follows=follows)
    finally:
        os.close(folder)


def _is_writable(fd: int, path: bytes, writable: set[bytes]) -> bool:
    """The filter refuses the calls that make a detached mount, in which `path` would begin elsewhere."""
    if path.startswith((b"pipe:", b"socket:")):
        return True
    part = path
    while part:
        if part in writable:
            return True
        part = part.rpartition(b"/")[0]
    # A file without a name, as from memfd_create, is nobody else's concern.
    return b"/" in writable or (path.endswith(b" (deleted)") and os.fstat(fd).st_nlink == 0)


def _carry_out(call: Call, name: str, file: bytes, first: int) -> None:
    if "chmod" in name:
        # Before Linux 6.6, some file systems would change the link's mode and still report an error.
        if stat.S_ISLNK(os.stat(file).st_mode):
            raise OSError(errno.EOPNOTSUPP, "a link has no mode")
        os.chmod(file, stat.S_IMODE(call.arguments[first] & 0xFFFF))
    elif "chown" in name:
        kernel.checked(kernel.libc.chown(file, call.integer(first), call.integer(first + 1)))
    elif "utime" in name:
        kernel.checked(kernel.libc.utimensat(_HERE, file, _times(call, name, first), 0))
    elif "remove" in name:
        os.removexattr(file, call.text(first, _NAME_BYTES, errno.ERANGE))
    elif (size := call.arguments[first + 2]) > _VALUE_BYTES:
        raise OSError(errno.E2BIG, "the value is too long")
    else:
        attribute = call.text(first, _NAME_BYTES, errno.ERANGE)
        os.setxattr(file, attribute, call.data(first + 1, size), call.integer(first + 3))


def _times(call: Call, name: str, position: int) -> bytes | None:
    """As `utimensat` takes them. None means now."""
    if not call.arguments[position]:
        return None
    if name == "utime":
        accessed, modified = struct.unpack("2q", call.data(position, 16))
        return _TIMES.pack(accessed, 0, modified, 0)
    given = call.data(position, _TIMES.size)
    if name == "utimensat":
        return given
    accessed, accessed_micros, modified, modified_micros = _TIMES.unpack(given)
    if not (0 <= accessed_micros < 10**6 and 0 <= modified_micros < 10**6):
        raise OSError(errno.EINVAL, "it is no part of a second")
    return _TIMES.pack(accessed, accessed_micros * 1000, modified, modified_micros * 1000)
