"""Sockets in a sandbox's network namespace, passed over a unix socket from a helper that has entered it."""

import os
import socket
import subprocess
import sys
import threading

from snapstore.errors import MachineError
from snapstore.remedies import use_option

_HELPER = os.path.join(os.path.dirname(__file__), "namespace_sockets.py")


class SandboxNetwork:
    """The helper runs outside the sandbox, which therefore needs no program of ours."""

    def __init__(self, pid: int) -> None:
        self._lock = threading.Lock()
        self._channel, theirs = socket.socketpair()
        with theirs:
            self._helper = subprocess.Popen(
                [sys.executable, "-I", "-S", _HELPER, str(pid)],
                stdin=theirs.fileno(),
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
        try:
            self.new_socket(socket.AF_INET).close()
        except OSError:
            self._channel.close()
            cause = os.fsdecode(self._helper.communicate()[1]).strip().rpartition("\n")[2]
            message = f"cannot start the sandbox's proxy: {cause}"
            remedy = use_option("needs no proxy", network="block")
            raise MachineError("provider_down", message, remedy) from None

    def new_socket(self, family: socket.AddressFamily) -> socket.socket:
        with self._lock:
            self._channel.send(bytes([family]))
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            raise ConnectionError("the sandbox's network gave no socket")
        os.set_inheritable(descriptors[0], False)
        return socket.socket(fileno=descriptors[0])

    def close(self) -> None:
        with self._lock:
            self._channel.close()
        self._helper.kill()
        self._helper.communicate()
