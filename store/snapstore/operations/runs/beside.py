"""A second command in the sandbox of a run whose command is running."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

from msgspec import structs

from snapstore.errors import InputError, MachineError
from snapstore.history import runs
from snapstore.history.runs import RunRef
from snapstore.operations.runs import policies
from snapstore.remedies import flag_of, use
from snapstore.results.runs import Execution
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process import second_commands
from snapstore.sandbox.process.second_commands import Host, Request
from snapstore.sandbox.process.supervision import POLL_SECONDS, Launch
from snapstore.sandbox.providers.interface import Job
from snapstore.session import Session

_OF_THE_TERMINAL = ("TERM", "COLORTERM")
_SECONDS_TO_OPEN = 2


def hosting(session: Session, ref: RunRef) -> Host:
    """For the process that holds the run's command lock."""

    def is_stopping() -> bool:
        process = session.load_run(ref).process
        return process is not None and process.stop_requested

    on_wait = session.objects.lock.announcing(f"the other commands in run {ref.name} to end")
    return Host(runs.socket_path(session.objects.layout, ref.project, ref.name), is_stopping, on_wait)


def shared(job: Job, host: Host, options: SandboxOptions, prepare: Callable[[Launch], Launch]) -> Job:
    """`options` are those of the first command. `prepare` does for a second what was done for that."""
    policy = job.policy
    provider = policy.provider and policy.provider.value
    present = structs.replace(options, provider=provider, network=policy.network.mode.value)

    def run_checked(run_second: Callable[[Launch], int], request: Request, launch: Launch) -> int:
        before = resolution.checked(present)
        asked = resolution.overlaid(before, policies.decode_options(request.options))
        for name, value in structs.asdict(asked).items():
            if value != getattr(before, name):
                raise _unchangeable(job.run, name)
        return run_second(prepare(launch))

    def sharing(run_second: Callable[[Launch], int]) -> AbstractContextManager[None]:
        return host.open(job.launch, partial(run_checked, run_second))

    return job._replace(launch=host.watching(job.launch), sharing=sharing)


def _unchangeable(run: str, option: str) -> InputError:
    message = f"run {run} is running, and {flag_of(option)[0]} would change its sandbox"
    return InputError("running", message, "leave that out", use("wait", "waits for the run to end", run=run))


def execute_if_running(
    session: Session, ref: RunRef, launch: Launch, more: SandboxOptions
) -> Execution | None:
    """None if there is no command to run beside."""
    place = session.objects.layout, ref.project, ref.name
    if not runs.is_running(*place):
        return None
    variables = {name: os.environ[name] for name in _OF_THE_TERMINAL if name in os.environ}
    launch = launch._replace(variables=variables | dict(launch.variables))
    on_wait = session.objects.lock.announcing(f"run {ref.name}, which is being set up or is suspended")
    deadline = time.monotonic() + _SECONDS_TO_OPEN
    while runs.is_running(*place) and time.monotonic() < deadline:
        # The socket goes by name, so a handle on an earlier run of that name must not get as far as it.
        session.load_run(ref)
        if launch.publish:
            raise _unchangeable(ref.name, "publish")
        options = policies.encode_options(resolution.checked(more))
        try:
            reply = second_commands.ask(runs.socket_path(*place), launch, options, on_wait)
        except EOFError:
            message = f"the snap process that held the sandbox of run {ref.name} was killed"
            remedy = use("stop", "stages the work of both commands", run=ref.name)
            raise MachineError("sandbox_lost", message, remedy) from None
        if reply:
            return Execution(reply.exit_code, reply.was_cut_off, beside=True)
        time.sleep(POLL_SECONDS)
    # To start now would get in the way of the copy-out that follows the first command.
    message = f"run {ref.name} is ending, or cannot take a second command"
    raise InputError("running", message, use("wait", "waits for its end", run=ref.name))
