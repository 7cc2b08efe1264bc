"""What passes from a node to the driver while a request is served, and how long either waits for the other.

A frame is one byte that gives its kind, and then its content. This module is the same in every version, since
a node must be able to say that it has another.
"""

PLACED = b"P"
"""The first frame, with the id of the node."""
ALIVE = b"A"
LOG = b"L"
ANSWER = b"D"
"""The last frame, with a pickle. Whoever can send one can run code on the cluster anyway."""
FAILED = b"X"
"""The last frame, with the cause as text."""

LAST = (ANSWER, FAILED)

HEARTBEAT_SECONDS = 1
LEASE_SECONDS = 15
"""A node ends its command when the driver has taken no frame for this long."""
SILENCE_SECONDS = 22
"""The driver then gives the node up. By now even a command that ignores SIGTERM has been killed."""

EXIT_WITHOUT_LEASE = 75


def failed(cause: str) -> bytes:
    return FAILED + cause.encode(errors="replace")
