"""The only process of the driver that talks to Ray: `ray_process ADDRESS FD`.

Ray prints, takes over signals and ends its process when it loses the head. None of that may happen to the
caller's. Each call arrives as a socket of its own, and closing that cancels it. When its input closes, as it
does when the driver dies, this process ends, and Ray ends its tasks.
"""

import os
import pickle
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

import ray

import snapstore
from snapstore.tasks.cluster import frames
from snapstore.tasks.cluster.relay import relay


def _cause(error: BaseException) -> str:
    text = str(error).strip()
    if "ModuleNotFoundError: No module named 'snapstore" in text:
        return f"it does not have snapstore {snapstore.__version__}"
    if isinstance(error, ray.exceptions.WorkerCrashedError):
        return "Ray's worker died"
    lines = text.splitlines() or [""]
    return f"{type(error).__name__}: {lines[-1 if isinstance(error, ray.exceptions.RayTaskError) else 0]}"


def _nodes() -> list[tuple[str, str, str, int]]:
    every: list[dict[str, Any]] = ray.nodes()  # type: ignore[no-untyped-call]
    return [
        (
            node["NodeID"],
            node["NodeManagerHostname"],
            node["NodeManagerAddress"],
            int(node["Resources"].get("CPU", 0)),
        )
        for node in every
        if node["Alive"]
    ]


def _stream(task: Any, connection: Connection, nodes: list[str], cpus: int, request: bytes) -> None:
    # The scheduler decides about another try. And a node that is ahead by one frame waits for us.
    options = {"max_retries": 0, "_generator_backpressure_num_objects": 1}
    selector = {"ray.io/node-id": f"in({','.join(nodes)})"}
    stream = task.options(num_cpus=cpus, label_selector=selector, **options).remote(
        snapstore.__version__, request
    )
    is_answered, has_reacted = threading.Event(), threading.Event()

    def cancel_on_close() -> None:
        with suppress(EOFError, OSError):
            while connection.recv_bytes():
                has_reacted.set()
        has_reacted.set()
        if not is_answered.is_set():
            ray.cancel(stream, force=True)

    threading.Thread(target=cancel_on_close, daemon=True).start()
    try:
        for reference in stream:
            if (frame := ray.get(reference)).startswith(frames.LAST):
                is_answered.set()
            connection.send_bytes(frame)
            if frame.startswith(frames.PLACED):
                # A call that the driver gives up while it is being placed must not start its command.
                has_reacted.wait()
                connection.send_bytes(frames.ALIVE)
    except (BrokenPipeError, ConnectionResetError):
        ray.cancel(stream, force=True)
        # Ray no longer holds back a stream that we have dropped, which would renew its lease for ever.
        ray.wait([stream.completed()])


def _serve(task: Any, connection: Connection) -> None:
    try:
        if (call := connection.recv()) is None:
            connection.send_bytes(frames.ANSWER + pickle.dumps(_nodes()))
        else:
            _stream(task, connection, *call)
    except Exception as error:
        with suppress(OSError):
            connection.send_bytes(frames.failed(_cause(error)))


def _connected(address: str, control: socket.socket) -> Any:
    ray.init(address=address, log_to_driver=False, configure_logging=False)
    control.send(frames.ANSWER)
    return ray.remote(relay)


def _end_with_driver() -> None:
    """Also while Ray is still trying to connect."""
    with suppress(OSError):
        os.read(0, 1)
    os._exit(0)


def main() -> None:
    control = socket.socket(fileno=int(sys.argv[2]))
    threading.Thread(target=_end_with_driver, daemon=True).start()
    try:
        task = _connected(sys.argv[1], control)
    except Exception as error:
        control.send(frames.failed(_cause(error.__cause__ or error)))
        return
    while received := socket.recv_fds(control, 1, 1)[1]:
        threading.Thread(target=_serve, args=(task, Connection(received[0])), daemon=True).start()


if __name__ == "__main__":
    main()
