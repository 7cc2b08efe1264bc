"""Starts bubblewrap, connects its terminal and its proxy, and sees it to its end."""

import os
import re
import select
import shutil
import signal
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import IO, TYPE_CHECKING

from snapstore.errors import MachineError
from snapstore.sandbox.process.isolated import IsolatedCommand, could_not_run
from snapstore.sandbox.process.processes import ProcessTree, birth_of
from snapstore.sandbox.process.supervision import POLL_SECONDS, TIMED_OUT, Launch, Starter, shell_code, start
from snapstore.sandbox.providers import overlays
from snapstore.sandbox.providers.interface import Ended, Job
from snapstore.sandbox.supervisor import descendants

if TYPE_CHECKING:
    from snapstore.sandbox.network.proxy import Proxy

_SYSTEM_PATH = "/usr/bin:/bin"


def run(
    program: str,
    options: list[str],
    variables: dict[str, str],
    capabilities: list[int],
    job: Job,
    starter: Starter,
) -> Ended:
    """`options` give the first command those `variables` and `capabilities`. A second gets them from here."""
    launch = job.launch
    with ExitStack() as stack:
        isolated = stack.enter_context(IsolatedCommand(launch))
        command = list(launch.command)
        # Only the command gets the terminal as its own, so that Ctrl-C does not end bubblewrap too.
        if isolated.terminal and (setsid := shutil.which("setsid", path=_SYSTEM_PATH)):
            command = [setsid, "-c", *command]
        sandbox = stack.enter_context(
            closing(_Sandbox(program, options, command, isolated.streams, job, starter))
        )
        tree = sandbox.wait_for_init()
        proxy = _connect(job, tree, stack) if tree else None
        if tree:
            job.started(tree.root)
            sandbox.hold.close()
        if launch.on_start and not sandbox.wait_for_command():
            sandbox.wait_for_end(launch)

        def run_second(second: Launch) -> int:
            from snapstore.sandbox.providers import bubblewrap_joining

            if not (tree and sandbox.prolong()):
                raise ProcessLookupError("it has ended")
            own = job.variables_beside(variables, second)
            return bubblewrap_joining.run(second, own, capabilities, tree, starter)

        with job.sharing(run_second), closing(isolated):
            code = isolated.wait(sandbox.poll, tree)
        own_code = sandbox.wait_for_end(launch)
        return Ended(TIMED_OUT if code == TIMED_OUT else own_code, proxy.refused if proxy else ())


def _connect(job: Job, tree: ProcessTree, stack: ExitStack) -> "Proxy | None":
    """Starts the proxy, if the policy needs one, and publishes the ports."""
    network = job.policy.network
    gates, inside = [] if network.is_blocked else network.gates, None
    if gates or (job.publisher and not network.is_open):
        from snapstore.sandbox.network.namespace import SandboxNetwork

        inside = stack.enter_context(closing(SandboxNetwork(tree.root))).new_socket
    if job.publisher:
        job.publisher.serve(inside)
    if not gates:
        return None
    from snapstore.sandbox.network.proxy import Proxy

    return stack.enter_context(closing(Proxy(gates, inside)))


class _Sandbox:
    def __init__(
        self,
        program: str,
        options: list[str],
        command: list[str],
        streams: list[int],
        job: Job,
        starter: Starter,
    ) -> None:
        self._reports = b""
        self._tree: ProcessTree | None = None
        self._command: ProcessTree | None = None
        self._is_prolonged = False
        self._lock = threading.Lock()
        with ExitStack() as for_bubblewrap, ExitStack() as ours:
            mounter, inherited = ours.enter_context(overlays.mounting(job.paths.overlays))
            self._status, status = _pipe(ours, for_bubblewrap)
            hold, self.hold = _pipe(for_bubblewrap, ours)
            # On the command line, the values of variables would show in every user's `ps`.
            listed = for_bubblewrap.enter_context(tempfile.TemporaryFile())
            listed.write(b"".join(os.fsencode(option) + b"\0" for option in options))
            listed.seek(0)
            files = {"--args": listed, "--json-status-fd": status, "--block-fd": hold}
            passed = [word for flag, file in files.items() for word in (flag, str(file.fileno()))]
            words = [*mounter, program, *passed, "--", *command]
            kept = [*inherited, *(file.fileno() for file in files.values())]
            try:
                self._process = starter(
                    partial(start, words, streams, env={}, pass_fds=kept, start_new_session=True)
                )
            except (OSError, ValueError) as error:
                message = f"cannot start {program}: {error}"
                raise MachineError("provider_down", message, "try again") from error
            self._files = ours.pop_all()

    def wait_for_init(self) -> ProcessTree | None:
        """The sandbox's first process then waits until `hold` is closed. None if bubblewrap gave up."""
        while not (found := re.search(rb'"child-pid": *(\d+)\D', self._reports)):
            if not self._read_reports():
                return None
        self._tree = ProcessTree(int(found[1]), birth_of(int(found[1])))
        return self._tree

    def wait_for_command(self) -> ProcessTree | None:
        """Returns once the command's program runs, which shows that the sandbox is complete.

        None if it could not start, or has ended already.
        """
        while self._command is None and self._tree and self._tree.is_alive():
            with suppress(OSError):
                # Later children are orphans. Until its exec, the first is a copy of bubblewrap.
                for pid in sorted(descendants.children(self._tree.root), key=_id_inside)[:1]:
                    if _arguments(pid) not in (b"", _arguments(self._tree.root)):
                        self._command = ProcessTree(pid, birth_of(pid))
            time.sleep(POLL_SECONDS / 10)
        return self._command

    def prolong(self) -> bool:
        """Makes the sandbox outlast its command, until `wait_for_end`. False if it is too late for that."""
        with self._lock:
            if not self._is_prolonged and self.wait_for_command():
                # bubblewrap exits with the command, and takes the sandbox along. Stopped, it cannot.
                self._process.send_signal(signal.SIGSTOP)
                self._is_prolonged = True
            return self._is_prolonged

    def wait_for_end(self, launch: Launch) -> int:
        """Call it once the command has ended. Returns its exit code."""
        self._process.send_signal(signal.SIGCONT)
        while self._read_reports():
            pass
        # bubblewrap reports an exit code only of a command that it ran. Its own failures are exit 1.
        if (code := self._process.wait()) == 1 and b'"exit-code"' not in self._reports:
            raise could_not_run(launch, "the sandbox could not run it")
        return shell_code(code)

    def poll(self) -> int | None:
        """Only `wait_for_end` knows the exit code."""
        if self._is_prolonged and self._command and not self._command.is_alive():
            return 0
        poller = select.poll()
        poller.register(self._status, select.POLLIN)
        has_ended = poller.poll(POLL_SECONDS * 1000) and not self._read_reports()
        return 0 if has_ended else None

    def _read_reports(self) -> bool:
        piece = self._status.read(4096)
        self._reports += piece
        return bool(piece)

    def close(self) -> None:
        if self._tree:
            self._tree.end()
        self._process.kill()
        self._process.wait()
        self._files.close()


def _arguments(pid: int) -> bytes:
    with open(f"/proc/{pid}/cmdline", "rb") as file:
        return file.read()


def _id_inside(pid: int) -> int:
    with open(f"/proc/{pid}/status", "rb") as status:
        return next(int(line.split()[-1]) for line in status if line.startswith(b"NSpid:"))


def _pipe(closes_reader: ExitStack, closes_writer: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return (
        closes_reader.enter_context(open(reader, "rb", buffering=0)),
        closes_writer.enter_context(open(writer, "wb", buffering=0)),
    )
