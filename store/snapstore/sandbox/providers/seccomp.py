"""The system-call filters: what Landlock's version lacks, and what it never covers."""

import errno
import os
import socket
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from snapstore.sandbox.policy.model import Network
from snapstore.sandbox.providers.rulesets import SCOPES_ABI, TRUNCATE_ABI, UNIX_SOCKETS_ABI
from snapstore.sandbox.supervisor import metadata

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
"""By which number a filter knows each."""

# On those two machines. Arm has only the calls that take a folder's descriptor.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "truncate": (76, 45),
    "link": (86, None),
    "linkat": (265, 37),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "rmdir": (84, None),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "file_setattr": (469, 469),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "fsmount": (432, 432),
    "ioctl": (16, 29),
    "fcntl": (72, 25),
    "prlimit64": (302, 261),
    "io_uring_setup": (425, 425),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "listen": (50, 201),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "pidfd_send_signal": (424, 424),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "shmget": (29, 194),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "mq_open": (240, 180),
    "semget": (64, 190),
    "semop": (65, 193),
    "semctl": (66, 191),
    "semtimedop": (220, 192),
    "msgget": (68, 186),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "mq_unlink": (241, 181),
}
# The kernel's keys and System V's objects belong to the user, and have no path that Landlock could see.
_SHARED_WITH_THE_USER = (
    "add_key request_key keyctl shmget shmat shmctl semget semop semctl semtimedop "
    "msgget msgsnd msgrcv msgctl mq_open mq_unlink"
)
_ALLOW, _ASK, _ERROR = 0x7FFF0000, 0x7FC00000, 0x50000
_REFUSE, _ABSENT = _ERROR | errno.EACCES, _ERROR | errno.ENOSYS
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_X32_CALLS, _ALL_BITS, _SOCKET_KIND, _HERE = 0x40000000, 0xFFFFFFFF, 0xF, -100 & 0xFFFFFFFF
_TYPE_INTO_TERMINAL, _CONSOLE, _OPEN_PEER, _OWNER_REQUESTS = 0x5412, 0x541C, 0x5441, (0x8901, 0x8902)
_SET_OWNER, _SET_OWNER_EX, _FAST_OPEN, _NETLINK = 8, 15, 0x20000000, 16
_REMOVE_FOLDER = 0x200
# They set a file's flags, project, generation or fs-verity, even if it is open only for reading.
_FILE_ATTRIBUTE_REQUESTS = (0x40086602, 0x401C5820, 0x40087602, 0x40086604, 0x40806685)


class _Is(NamedTuple):
    """A test of the lower half of an argument, which is all that the kernel reads of an `int`."""

    argument: int
    value: int
    mask: int = _ALL_BITS
    is_upper_half: bool = False


class _Rule(NamedTuple):
    call: str
    action: int
    tests: tuple[_Is, ...] = ()


def _rule(call: str, action: int, *tests: _Is) -> _Rule:
    return _Rule(call, action, tests)


def _numbers() -> dict[str, int]:
    column = list(MACHINES).index(os.uname().machine)
    return {name: number for name, row in _NUMBERS.items() if (number := row[column]) is not None}


def call_names() -> dict[int, str]:
    return {number: name for name, number in _numbers().items()}


def confining(abi: int, network: Network, *, has_semaphores: bool) -> bytes:
    rules = [*_always(), *_metadata(), *_sockets(abi, network), *(_semaphores() if has_semaphores else ())]
    rules += _truncation() if abi < TRUNCATE_ABI else ()
    rules += _signals() if abi < SCOPES_ABI else ()
    return _compiled([*rules, *_private_devices()], other_machines=_ABSENT)


def asking_for(*, internet_sockets: bool, folder_removals: bool) -> bytes:
    """For bubblewrap. Sockets other than those for TCP and UDP are made in the sandbox's own network."""
    rules = []
    if internet_sockets:
        kinds = ((socket.SOCK_STREAM, socket.IPPROTO_TCP), (socket.SOCK_DGRAM, socket.IPPROTO_UDP))
        rules += [
            _rule("socket", _ASK, _Is(0, family), _Is(1, kind, _SOCKET_KIND), _Is(2, protocol))
            for family in (socket.AF_INET, socket.AF_INET6)
            for kind, usual in kinds
            for protocol in (0, usual)
        ]
    if folder_removals:
        rules += [_rule("rmdir", _ASK), _rule("unlinkat", _ASK, _Is(2, _REMOVE_FOLDER))]
    return _compiled(rules, other_machines=_ALLOW)


def _always() -> Iterator[_Rule]:
    # io_uring makes sockets without the calls that are filtered here.
    yield _rule("io_uring_setup", _ABSENT)
    yield from (_rule(call, _ABSENT) for call in _SHARED_WITH_THE_USER.split())
    yield from (_rule("ioctl", _REFUSE, _Is(1, request)) for request in (_TYPE_INTO_TERMINAL, _CONSOLE))
    # A low limit on its time would end another process as surely as a signal.
    yield _rule("prlimit64", _ALLOW, _Is(0, 0))
    yield _rule("prlimit64", _ALLOW, _Is(2, 0), _Is(2, 0, is_upper_half=True))
    yield _rule("prlimit64", _ERROR | errno.EPERM)


def _metadata() -> Iterator[_Rule]:
    """Landlock checks none of these."""
    yield from (_rule(call, _ASK) for call in metadata.CALLS)
    # Programs fall back on the older calls.
    yield from (_rule(call, _ABSENT) for call in ("setxattrat", "removexattrat", "file_setattr"))
    for request in _FILE_ATTRIBUTE_REQUESTS:
        yield _rule("ioctl", _ERROR | errno.EOPNOTSUPP, _Is(1, request))
    # In a detached mount, a file has another path than its real one, by which the supervisor judges it.
    yield from (_rule(call, _ERROR | errno.EPERM) for call in ("open_tree", "open_tree_attr", "fsmount"))


def _sockets(abi: int, network: Network) -> Iterator[_Rule]:
    is_proxied = not (network.is_open or network.is_blocked)
    if abi < UNIX_SOCKETS_ABI:
        # One of a pair for datagrams could still send to any other socket.
        yield _rule("socketpair", _ALLOW, _Is(1, socket.SOCK_STREAM, _SOCKET_KIND))
        yield _rule("socketpair", _ALLOW, _Is(1, socket.SOCK_SEQPACKET, _SOCKET_KIND))
        yield _rule("socketpair", _REFUSE)
    elif not is_proxied:
        yield _rule("socket", _ALLOW, _Is(0, socket.AF_UNIX))
    # It lists the machine's interfaces, which the C library asks for before it looks a name up.
    yield _rule("socket", _ALLOW, _Is(0, _NETLINK), _Is(2, 0))
    if network.is_open:
        yield from (_rule("socket", _ALLOW, _Is(0, family)) for family in (socket.AF_INET, socket.AF_INET6))
    if is_proxied:
        yield _rule("socket", _ASK, _Is(0, socket.AF_INET), _Is(1, socket.SOCK_STREAM, _SOCKET_KIND))
        yield _rule("socket", _ERROR | errno.EAFNOSUPPORT, _Is(0, socket.AF_INET6))
        # The socket is connected to the proxy already, so this succeeds and does nothing.
        yield _rule("connect", _ERROR | 0)
        yield _rule("listen", _REFUSE)
        for call, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
            yield _rule(call, _REFUSE, _Is(flags, _FAST_OPEN, _FAST_OPEN))
    yield _rule("socket", _REFUSE)


def _truncation() -> Iterator[_Rule]:
    """Landlock would check these only for reading, or not at all."""
    yield from (_rule("truncate", _REFUSE), _rule("openat2", _ABSENT))
    for call, flags in (("open", 1), ("openat", 2)):
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            yield _rule(call, _REFUSE, _Is(flags, mode | os.O_TRUNC, os.O_ACCMODE | os.O_TRUNC))


def _signals() -> Iterator[_Rule]:
    yield from (
        _rule(call, _ASK) for call in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
    )
    yield _rule("pidfd_send_signal", _ABSENT)
    # A file's owner gets SIGIO.
    yield _rule("fcntl", _ASK, _Is(1, _SET_OWNER))
    yield _rule("fcntl", _REFUSE, _Is(1, _SET_OWNER_EX))
    yield from (_rule("ioctl", _REFUSE, _Is(1, request)) for request in _OWNER_REQUESTS)


def _semaphores() -> Iterator[_Rule]:
    """The C library names and removes one with these. A filter cannot see that a path is not in /dev/shm."""
    yield from (_rule("link", _ASK), _rule("unlink", _ASK))
    if "link" not in _numbers():
        yield from (_rule("linkat", _ASK, _Is(0, _HERE)), _rule("unlinkat", _ASK, _Is(0, _HERE), _Is(2, 0)))


def _private_devices() -> Iterator[_Rule]:
    """The calls with which the C library opens a semaphore or a terminal."""
    for call, flags in (("open", 1), ("openat", 2)):
        yield _rule(call, _ASK, _Is(flags, os.O_RDWR, os.O_ACCMODE))
    # The caller then opens the terminal by its name.
    yield _rule("ioctl", _ERROR | errno.EPERM, _Is(1, _OPEN_PEER))


def _compiled(rules: Iterable[_Rule], *, other_machines: int) -> bytes:
    """The first rule that matches decides, and what none matches is allowed."""
    numbers = _numbers()
    program = [
        *((_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, MACHINES[os.uname().machine]), (_RETURN, 0, 0, other_machines)),
        *((_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), (_RETURN, 0, 0, other_machines)),
    ]
    for call, action, tests in (rule for rule in rules if rule.call in numbers):
        words = [(16 + 8 * test.argument + 4 * test.is_upper_half, test.mask, test.value) for test in tests]
        block = [(_RETURN, 0, 0, action)]
        for offset, mask, value in reversed([(0, _ALL_BITS, numbers[call]), *words]):
            block = [(_LOAD, 0, 0, offset), (_AND, 0, 0, mask), (_IF_EQUAL, 0, len(block), value), *block]
        program += block
    return b"".join(struct.pack("HBBI", *step) for step in [*program, (_RETURN, 0, 0, _ALLOW)])
