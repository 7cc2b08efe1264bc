"""Changes the metadata of its own files, in each way and with bad arguments, and prints each result."""

import ctypes
import errno
import os
import struct
import time

libc = ctypes.CDLL(None, use_errno=True)
HERE, NO_FOLLOW, EMPTY_PATH, OMIT = -100, 0x100, 0x1000, (1 << 30) - 2
os.makedirs(deep := "/".join(["d" * 200] * 5))
fd, folder = os.open("file", os.O_CREAT | os.O_WRONLY), os.open(".", os.O_PATH)
os.symlink("file", "link")
os.symlink("loop", "loop")


def state(path):
    status = os.lstat(path)
    attributes = {name: os.getxattr(path, name) for name in os.listxattr(path) if name.startswith("user.")}
    is_recent = abs(status.st_mtime - time.time()) < 3600
    return oct(status.st_mode), "now" if is_recent else status.st_mtime_ns, attributes


def attempt(function, *arguments):
    result = getattr(libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    outcome = errno.errorcode[ctypes.get_errno()] if result else "done"
    print(function, outcome, *map(state, ("file", "link")), os.stat(deep).st_mode)


def times(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


for mode, path in enumerate(
    [
        *(b"file", b"link", deep.encode(), os.path.abspath(b"file"), b"/dev/fd/%d" % fd),
        *(b"/proc/self/fd/%d/link" % folder, b"", b"missing", b"file/", b"loop", b"a/" * 3000, None, -1),
    ]
):
    attempt("chmod", path, 0o700 + mode)
for descriptor in (fd, 999, HERE, os.pipe()[0], libc.memfd_create(b"own", 0)):
    attempt("fchmod", descriptor, 0o600)
attempt("fchmodat", folder, b"file", 0o640, NO_FOLLOW)
attempt("fchmodat", folder, b"link", 0o600, NO_FOLLOW)
attempt("fchmodat", fd, b"file", 0o600, 0)
attempt("fchmodat", 999, os.path.abspath(b"file"), 0o4755, 0)
attempt("lchown", b"link", -1, -1)
attempt("chown", b"link", os.getuid(), -1)
attempt("fchown", fd, -1, os.getgid())
attempt("fchownat", fd, b"", -1, -1, EMPTY_PATH)
attempt("fchownat", HERE, b"file", -1, -1, 1)
attempt("utimensat", HERE, b"link", times(1, 2, 3, 4), 0)
attempt("utimensat", HERE, b"link", times(1, 2, 5, 6), NO_FOLLOW)
attempt("futimens", fd, times(1, 2, 9, OMIT))
attempt("futimens", fd, times(1, 2, 9, -1))
attempt("futimens", fd, 8)
attempt("futimens", fd, None)
if os.uname().machine == "x86_64":
    attempt("syscall", 132, b"file", times(10, 11))
    attempt("syscall", 235, b"file", times(1, 2, 12, 13))
    attempt("syscall", 235, b"file", times(1, 2, 12, 1 << 62))
    attempt("syscall", 261, fd, None, times(1, 2, 14, 15))
attempt("setxattr", b"link", b"user.a", b"a\0b", 3, 0)
attempt("setxattr", b"file", b"user.a", b"c", 1, os.XATTR_CREATE)
attempt("lsetxattr", b"link", b"user.a", b"c", 1, 0)
attempt("fsetxattr", fd, b"user.b", None, 0, 0)
attempt("fsetxattr", fd, b"user.b", None, 1, 0)
attempt("fsetxattr", fd, b"user.b", b"", 1 << 40, 0)
attempt("fsetxattr", fd, b"user." + b"b" * 300, b"", 0, 0)
attempt("lremovexattr", b"link", b"user.a")
attempt("removexattr", b"link", b"user.a")
attempt("fremovexattr", fd, b"user.b")
attempt("fremovexattr", fd, b"user.b")
os.unlink("file")
os.fchmod(fd, 0o600)
