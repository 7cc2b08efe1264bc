"""A small program that makes sockets in a sandbox's network namespace: namespace_sockets.py PID

Its standard input is a unix socket. For each byte that arrives there it sends back one TCP socket, whose
family that byte gives. It is a process of its own since one with threads cannot join a user namespace, and
it imports next to nothing since the sandbox waits for it.
"""

import _socket
import ctypes
import fcntl
import os
import sys

_NS_GET_USERNS = 0xB701


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    network = os.open(f"/proc/{int(sys.argv[1])}/ns/net", os.O_RDONLY)
    for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network):
        if libc.setns(namespace, 0) != 0:
            sys.exit(f"cannot enter the sandbox's network: {os.strerror(ctypes.get_errno())}")
    channel = _socket.socket(fileno=0)
    while family := channel.recv(1):
        try:
            made = _socket.socket(family[0])
        except OSError:
            channel.send(family)
            continue
        descriptor = made.fileno().to_bytes(4, sys.byteorder)
        channel.sendmsg([family], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
        made.close()


if __name__ == "__main__":
    main()
