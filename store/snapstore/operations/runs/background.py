"""Runs a command and finishes its run in a process that outlives the caller.

That is a new interpreter, since the database cannot be used after a fork. It reads an `Order` from its
standard input, and answers on its standard output: an empty line once the command runs, or an error.
"""

import json
import os
import pickle
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

from snapstore.errors import InputError, MachineError, SnapstoreError, os_errors, packed, unpacked
from snapstore.history.runs import RunRef
from snapstore.objects import disk
from snapstore.objects.object_store import ObjectStore
from snapstore.operations.runs import attendance, execute, workflow
from snapstore.operations.runs.workflow import Finishing
from snapstore.results.writes import ConflictError
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import Launch, shell_code
from snapstore.session import Session
from snapstore.work import Monitor

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
    "from snapstore.operations.runs.background import main; main()"
)
_REFUSED, _CONFLICT, _INCOMPLETE, _FAILED = 2, 3, 4, 6


class Order(NamedTuple):
    store: str
    jobs: int
    ref: RunRef
    launch: Launch
    options: SandboxOptions
    finishing: Finishing


def start(order: Order) -> None:
    """Returns once the command runs."""
    with os_errors():
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    assert process.stdin is not None and process.stdout is not None
    threading.Thread(target=process.wait, daemon=True).start()
    try:
        with suppress(BrokenPipeError), process.stdin:
            process.stdin.write(pickle.dumps(sys.path) + pickle.dumps(order))
        with process.stdout:
            answer = process.stdout.readline()
    except BaseException:
        process.terminate()
        raise
    if not answer:
        raise MachineError(
            "run_killed", "the background process ended before the command started", "try again"
        )
    if answer.strip():
        raise unpacked(json.loads(answer))


def main() -> None:
    order: Order = pickle.load(sys.stdin.buffer)
    answers = os.dup(1)
    os.dup2(2, 1)

    def answer(line: str = "") -> None:
        with suppress(OSError):
            disk.write_all(answers, line.encode() + b"\n")

    try:
        session = Session(ObjectStore(order.store, create=False), order.jobs, order.ref.project)
        with attendance.attending(session, order.ref, log=True) as attended:
            assert attended.log is not None
            streams = subprocess.DEVNULL, attended.log, attended.log
            launch = order.launch._replace(streams=streams, foreground=True, on_start=answer)
            try:
                attended.exit_code = _work(session, order._replace(launch=launch), attended.log)
            except SnapstoreError as error:
                disk.write_all(attended.log, _line(error))
                attended.exit_code = _FAILED
                raise
    except SnapstoreError as error:
        answer(json.dumps(packed(error)))


def _work(session: Session, order: Order, log: int) -> int:
    """Returns the exit code that `snap run` would have."""
    ended = execute.execute(session, order.ref, order.launch, order.options)
    if ended.stopped:
        return ended.exit_code or shell_code(-signal.SIGTERM)
    try:
        finished = workflow.finish(session, order.ref, order.finishing, Monitor())
    except SnapstoreError as error:
        disk.write_all(log, _line(error))
        own = (
            _CONFLICT
            if isinstance(error, ConflictError)
            else _REFUSED
            if isinstance(error, InputError)
            else _FAILED
        )
        return ended.exit_code or own
    is_complete = finished.copied.complete and (finished.applied is None or finished.applied.complete)
    return ended.exit_code or (0 if is_complete else _INCOMPLETE)


def _line(error: SnapstoreError) -> bytes:
    return f"error: {error.message}\n".encode(errors="backslashreplace")
