"""Starts the command in a session of its own, confined, and outlives all of its processes.

Its arguments are two descriptors: a file with the `Plan`, and a socket to snap. It starts once snap has sent
a byte there, and ends everything if snap closes it. It sends one NUL when the command has started, or else
the reason why not; and later a NUL with each connection for the proxy.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import _thread
import ctypes
import errno
import fcntl
import marshal
import os
import select
import sys
import termios

from . import descendants, kernel, namespaces
from .broker import Broker, receive_fd, send_fd

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_IS_LINUX = sys.platform == "linux"
_SIGNAL_BASE = 128
# A signal can make a call fail with EINTR until a thread has received it. So one waits while another answers.
_ANSWERING_THREADS = 2


class Plan:
    """It travels as the dictionary of these attributes."""

    command: list[bytes]
    folder: bytes
    variables: dict[bytes, bytes]
    namespaces: list[int] | None = None
    """Those of a running sandbox, in which the command is to start."""
    capabilities: list[int]
    """Those that it keeps there."""
    ruleset: int | None = None
    """Landlock's. The rest is about the filter that goes with it."""
    filter: bytes = b""
    call_names: dict[int, str]
    writable: list[bytes]
    shared_memory: bytes = b""


def main() -> None:
    plan, channel = Plan(), _socket.socket(fileno=int(sys.argv[2]))
    with open(int(sys.argv[1]), "rb") as file:
        vars(plan).update(marshal.load(file))
    os.set_inheritable(channel.fileno(), False)
    if _IS_LINUX:
        kernel.prctl(kernel.SET_CHILD_SUBREAPER, 1)
    if not channel.recv(1):
        return
    if plan.namespaces:
        try:
            namespaces.join(plan.namespaces, plan.capabilities)
        except OSError as error:
            channel.sendall(f"the sandbox cannot be entered: {error.strerror}".encode())
            os._exit(1)
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    _signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (_signal.SIGCHLD, _signal.SIGTERM):
        _signal.signal(number, lambda *_: None)
    ours, theirs = _socket.socketpair()
    if (command := os.fork()) == 0:
        _become_command(plan, theirs)
    try:
        theirs.close()
        listener = receive_fd(ours)
        # The exec closes the other end.
        channel.sendall(ours.recv(1000) or b"\0")
        if listener is not None:
            _start_broker(listener, Broker(plan.call_names, plan.writable, plan.shared_memory, channel))
        _wait(command, signals, channel)
    finally:
        code = _end_all(command)
    os._exit(code)


def _become_command(plan: Plan, report: _socket.socket) -> None:
    has_begun_report = False
    try:
        os.setsid()
        for terminal in [fd for fd in range(3) if os.isatty(fd)][:1]:
            fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        try:
            os.chdir(plan.folder)
        except OSError:
            report.send(b"\0the sandbox has no folder " + plan.folder[-900:])
            return
        os.environb.clear()
        os.environb.update(plan.variables)
        # Python has set these to be ignored, and the command would inherit that.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        listener = None if plan.ruleset is None else _confine(plan, plan.ruleset)
        report.send(b"\0") if listener is None else send_fd(report, listener)
        has_begun_report = True
        arguments = (ctypes.c_char_p * (len(plan.command) + 1))(*plan.command)
        kernel.checked(kernel.libc.execvp(plan.command[0], arguments))
    except BaseException as error:
        cause = getattr(error, "strerror", None) or repr(error)
        report.send(cause.encode() if has_begun_report else b"\0it could not be confined: " + cause.encode())
    finally:
        os._exit(1)


def _confine(plan: Plan, ruleset: int) -> int:
    kernel.prctl(kernel.SET_PARENT_DEATH_SIGNAL, _signal.SIGKILL)
    kernel.restrict(ruleset)
    os.close(ruleset)
    kernel.drop_capabilities()
    try:
        return kernel.add_filter(plan.filter, listens=True)
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
        # A process can have only one listener.
        raise OSError(
            errno.EBUSY, "a sandbox around snap, or WSL, already answers its system calls"
        ) from None


def _start_broker(listener: int, broker: Broker) -> None:
    # It acts with the command's rights. Root's can still read the calls of a process that forbids tracing.
    kernel.drop_capabilities(except_for=kernel.TRACE_CAPABILITY)
    kernel.hand_over_directly(listener)
    for _ in range(_ANSWERING_THREADS):
        _thread.start_new_thread(_answer_all, (listener, broker))


def _answer_all(listener: int, broker: Broker) -> None:
    """Until no process has the filter any longer."""
    # An answer that a signal interrupted would be lost.
    _signal.pthread_sigmask(_signal.SIG_BLOCK, (_signal.SIGCHLD, _signal.SIGTERM))
    ended = select.poll()
    ended.register(listener, select.POLLHUP)
    try:
        while kernel.answer_one(listener, broker.answer) or not any(
            events & select.POLLHUP for _, events in ended.poll(0)
        ):
            pass
    except BaseException:
        # The caller would wait for ever.
        sys.excepthook(*sys.exc_info())
        os.kill(os.getpid(), _signal.SIGTERM)


def _wait(command: int, signals: int, channel: _socket.socket) -> None:
    """Returns once the command has ended or must end. It stays unreaped, so that its id stays its own."""
    poller = select.poll()
    for fd in (signals, channel.fileno()):
        poller.register(fd, select.POLLIN)
    while True:
        for fd, _ in poller.poll():
            if fd != signals or _signal.SIGTERM in os.read(signals, 1 << 16) or _has_ended(command):
                return


def _has_ended(command: int) -> bool:
    """It reaps the orphans that have ended."""
    while (pid := _next_ended()) not in (0, command):
        os.waitpid(pid, 0)
    return pid == command


def _next_ended() -> int:
    # macOS has no `os.waitid` before Python 3.13.
    found = (ctypes.c_int * 32)()
    kernel.checked(kernel.libc.waitid(os.P_ALL, 0, found, os.WEXITED | os.WNOHANG | os.WNOWAIT))
    return int(found[4 if _IS_LINUX else 3])


def _end_all(command: int) -> int:
    """Returns the command's exit code. It signals only unreaped children, whose ids cannot be reused."""
    for kill in (os.killpg, os.kill):
        _kill(kill, command)
    code = os.waitstatus_to_exitcode(os.waitpid(command, 0)[1])
    while True:
        try:
            _next_ended()
        except ChildProcessError:
            return code if code >= 0 else _SIGNAL_BASE - code
        # Their own children then come to this process.
        children = descendants.children(os.getpid())
        for child in children:
            _kill(os.kill, child)
        for child in children:
            os.waitpid(child, 0)


def _kill(kill: "Callable[[int, int], None]", pid: int) -> None:
    try:
        kill(pid, _signal.SIGKILL)
    except (ProcessLookupError, PermissionError):
        return
