"""Takes the supervisor into a running bubblewrap sandbox, with no more rights than its first command has."""

import _signal  # type: ignore[import-not-found]
import errno
import os

from . import kernel

_SET_DUMPABLE, _DROP_FROM_BOUNDING_SET, _AMBIENT, _RAISE = 4, 24, 47, 2
_MOST_CAPABILITIES = 64


def join(namespaces: list[int], capabilities: list[int]) -> None:
    """Nothing may be imported afterwards, since it would come from files that the sandbox controls."""
    for fd in namespaces:
        kernel.checked(kernel.libc.setns(fd, 0))
        os.close(fd)
    for capability in set(range(_MOST_CAPABILITIES)).difference(capabilities):
        try:
            kernel.prctl(_DROP_FROM_BOUNDING_SET, capability)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
    kernel.prctl(kernel.SET_NO_NEW_PRIVILEGES, 1)
    kernel.drop_capabilities(except_for=sum(1 << number for number in capabilities), inheritable=True)
    for capability in capabilities:
        kernel.prctl(_AMBIENT, _RAISE, capability)
    # The sandbox sees our children. Until their exec, it must not reach their memory or their descriptors.
    kernel.prctl(_SET_DUMPABLE, 0)
    _keep_alive()


def _keep_alive() -> None:
    """The sandbox's first process ends with its last child, so it gets an orphan that lasts as long as we."""
    reader, _ = os.pipe()
    if parent := os.fork():
        os.close(reader)
        os.waitpid(parent, 0)
        return
    try:
        _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        if os.fork() == 0:
            os.dup2(reader, 0)
            os.closerange(1, os.sysconf("SC_OPEN_MAX"))
            os.read(0, 1)
    finally:
        os._exit(0)
