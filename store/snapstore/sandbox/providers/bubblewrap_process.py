"""Starts bubblewrap, connects its terminal and its proxy, and sees it to its end."""

import os
import re
import select
import shutil
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from typing import IO

from snapstore.errors import MachineError
from snapstore.sandbox.process.isolated import IsolatedCommand, could_not_run
from snapstore.sandbox.process.processes import ProcessTree, birth_of
from snapstore.sandbox.process.supervision import POLL_SECONDS, start
from snapstore.sandbox.providers import overlays
from snapstore.sandbox.providers.host_network import Starter
from snapstore.sandbox.providers.interface import Ended, Job

_SYSTEM_PATH = "/usr/bin:/bin"


def run(program: str, options: list[str], job: Job, starter: Starter) -> Ended:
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
        proxy = None
        if tree and not job.policy.network.is_blocked and (gates := job.policy.network.gates):
            from snapstore.sandbox.network.namespace import SandboxNetwork
            from snapstore.sandbox.network.proxy import Proxy

            network = stack.enter_context(closing(SandboxNetwork(tree.root)))
            proxy = stack.enter_context(closing(Proxy(gates, network.new_socket)))
        if tree:
            job.started(tree.root)
            sandbox.hold.close()
        code = isolated.wait(sandbox.poll, tree)
        if sandbox.failed_to_start:
            raise could_not_run(launch, "the sandbox could not run it")
        return Ended(code, proxy.refused if proxy else ())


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

    def poll(self) -> int | None:
        poller = select.poll()
        poller.register(self._status, select.POLLIN)
        has_ended = poller.poll(POLL_SECONDS * 1000) and not self._read_reports()
        return self._process.wait() if has_ended else None

    def _read_reports(self) -> bool:
        piece = self._status.read(4096)
        self._reports += piece
        return bool(piece)

    @property
    def failed_to_start(self) -> bool:
        """bubblewrap reports an exit code only of a command that it ran. Its own failures are exit 1."""
        return b'"exit-code"' not in self._reports and self._process.returncode == 1

    def close(self) -> None:
        if self._tree:
            self._tree.end()
        self._process.kill()
        self._process.wait()
        self._files.close()


def _pipe(closes_reader: ExitStack, closes_writer: ExitStack) -> tuple[IO[bytes], IO[bytes]]:
    reader, writer = os.pipe()
    return (
        closes_reader.enter_context(open(reader, "rb", buffering=0)),
        closes_writer.enter_context(open(writer, "wb", buffering=0)),
    )
