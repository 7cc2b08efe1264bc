"""The Linux system calls that confine a thread, and that answer the calls which its filter passes on."""

import ctypes
import errno
import fcntl
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

libc = ctypes.CDLL(None, use_errno=True)

SET_PARENT_DEATH_SIGNAL, SET_CHILD_SUBREAPER, SET_NO_NEW_PRIVILEGES = 1, 36, 38

_OPENAT2, _LANDLOCK_RESTRICT_SELF = 437, 446
_NO_MAGIC_LINKS, _IN_ROOT = 2, 16
_SECCOMP = {"x86_64": 317, "aarch64": 277}
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
_CAPABILITY_VERSION, TRACE_CAPABILITY = 0x20080522, 1 << 19
_RECEIVE, _SEND, _IS_VALID, _ADD_FD = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103
_SET_FLAGS, _SAME_CPU = 0x40082104, 1
_CALL = struct.Struct("QIIiIQ6Q")
_CONTINUE = 1


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def syscall(*arguments: int | bytes | None) -> int:
    return checked(
        libc.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    )


def prctl(option: int, value: int, second: int = 0) -> None:
    checked(libc.prctl(option, *map(ctypes.c_ulong, (value, second, 0, 0))))


def drop_capabilities(except_for: int = 0, *, inheritable: bool = False) -> None:
    """With no new privileges, not even root gets them back at an exec."""
    header, held = struct.pack("Ii", _CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    checked(libc.capget(header, held))
    kept = held[0] & except_for
    checked(libc.capset(header, struct.pack("6I", kept, kept, kept * inheritable, 0, 0, 0)))


def open_path(folder: int, path: bytes, *, follows: bool) -> int:
    """With O_PATH. It does not follow the links in /proc to what a process has open."""
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC | os.O_NOFOLLOW * (not follows), 0, _NO_MAGIC_LINKS)
    return syscall(_OPENAT2, folder, path, how, len(how))


def open_in_root(root: int, path: bytes) -> int:
    """With O_PATH, as a process would whose root is that folder."""
    how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _NO_MAGIC_LINKS | _IN_ROOT)
    return syscall(_OPENAT2, root, path, how, len(how))


def restrict(ruleset: int) -> None:
    """Like a filter, it holds for the calling thread and for the processes that it starts."""
    prctl(SET_NO_NEW_PRIVILEGES, 1)
    syscall(_LANDLOCK_RESTRICT_SELF, ruleset, 0)


def add_filter(program: bytes, *, listens: bool) -> int:
    """With `listens`, returns the descriptor for `answer_one`."""
    prctl(SET_NO_NEW_PRIVILEGES, 1)
    held = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(held))
    # Since Linux 5.19, a signal need not interrupt a call that is being answered.
    flags = _NEW_LISTENER | _WAIT_KILLABLE * (linux_version() >= (5, 19))
    return syscall(_SECCOMP[os.uname().machine], _SET_FILTER, flags * listens, described)


def hand_over_directly(listener: int) -> None:
    """Has a caller wake the thread that answers on its own CPU, which is quicker."""
    if linux_version() >= (6, 6):
        libc.ioctl(listener, ctypes.c_ulong(_SET_FLAGS), ctypes.c_ulong(_SAME_CPU))


def linux_version() -> tuple[int, ...]:
    return tuple(int(part.partition("-")[0]) for part in os.uname().release.split(".")[:2])


class Call:
    """A system call that waits for its answer."""

    def __init__(self, listener: int, packed: bytes) -> None:
        self._listener = listener
        fields: tuple[int, ...] = _CALL.unpack(packed)
        self.id, self.pid, _, self.number = fields[:4]
        self.arguments = fields[6:]

    def integer(self, position: int) -> int:
        return ctypes.c_int(self.arguments[position]).value

    def check_waiting(self) -> None:
        """If it still waits, then what has been opened by its process id is the caller's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self.id))

    def text(self, position: int, most: int, too_long: int = errno.ENAMETOOLONG) -> bytes:
        """The caller can still change it, so it must not decide that a call may continue."""
        text, end, _ = self._read(position, most).partition(b"\0")
        if not end:
            raise OSError(too_long if len(text) == most else errno.EFAULT, "it has no end")
        return text

    def data(self, position: int, size: int) -> bytes:
        if len(data := self._read(position, size)) < size:
            raise OSError(errno.EFAULT, "it is not in the caller's memory")
        return data

    def _read(self, position: int, most: int) -> bytes:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            self.check_waiting()
            return os.pread(memory, most, self.arguments[position])
        except (OSError, OverflowError):
            return b""
        finally:
            os.close(memory)

    def give(self, fd: int, flags: int) -> int:
        """Moves `fd` to the caller, and returns its number there. Of `flags`, it heeds O_CLOEXEC."""
        try:
            request = bytearray(struct.pack("QIIII", self.id, 0, fd, 0, flags & os.O_CLOEXEC))
            return int(fcntl.ioctl(self._listener, _ADD_FD, request))
        finally:
            os.close(fd)


def answer_one(listener: int, answer: "Callable[[Call], int | None]") -> bool:
    """`answer` gives the call's result, raises its error, or returns None to let the kernel carry it out.

    Returns whether a caller got an answer.
    """
    packed = bytearray(_CALL.size)
    try:
        fcntl.ioctl(listener, _RECEIVE, packed)
        call = Call(listener, bytes(packed))
        try:
            result, error = answer(call), 0
        except OSError as failure:
            result, error = 0, failure.errno or 1
        fcntl.ioctl(
            listener, _SEND, struct.pack("QqiI", call.id, result or 0, -error, _CONTINUE * (result is None))
        )
    except (FileNotFoundError, InterruptedError):
        # The caller has been killed or interrupted meanwhile.
        return False
    return True
