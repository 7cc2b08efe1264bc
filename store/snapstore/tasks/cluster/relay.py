"""The Ray task, on a node: passes one request to a `node_process`, and yields that one's frames.

Ray ends a worker with no warning when its driver or its head is gone. The work is done in a process of its
own, which then still ends the command and cleans up.
"""

from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe
from subprocess import DEVNULL, Popen

import snapstore
from snapstore.helper_process import start_module
from snapstore.tasks.cluster import frames

_idle: list[tuple["Popen[bytes]", Connection]] = []
"""Ray keeps a worker for the driver's next task, and this saves that task the start of Python."""


def relay(version: str, request: bytes) -> Iterator[bytes]:
    """Each `yield` returns once the driver has taken the frame, which is what renews the lease."""
    import ray

    yield frames.PLACED + ray.get_runtime_context().get_node_id().encode()
    if version != snapstore.__version__:
        yield frames.failed(f"it has snapstore {snapstore.__version__}, and the driver has {version}")
        return
    # The driver takes this one only if it still wants the request served.
    yield frames.ALIVE
    process, connection = _node_process()
    frame = frames.ALIVE
    try:
        connection.send_bytes(request)
        while True:
            frame = connection.recv_bytes() if connection.poll(frames.HEARTBEAT_SECONDS) else frames.ALIVE
            if frame.startswith(frames.LAST):
                break
            yield frame
            connection.send_bytes(b"")
    except (EOFError, OSError):
        frame = frames.failed(f"its snap process ended with the code {process.wait()}")
        if process.returncode == frames.EXIT_WITHOUT_LEASE:
            frame = frames.failed(f"it did not hear from the driver for {frames.LEASE_SECONDS} s")
    finally:
        if frame.startswith(frames.ANSWER):
            _idle.append((process, connection))
        else:
            connection.close()
    yield frame


def _node_process() -> tuple["Popen[bytes]", Connection]:
    if _idle and (kept := _idle.pop())[0].poll() is None:
        return kept
    ours, theirs = Pipe()
    with theirs:
        module, fd = "snapstore.tasks.cluster.node_process", theirs.fileno()
        return start_module(module, str(fd), stdin=DEVNULL, pass_fds=[fd]), ours
