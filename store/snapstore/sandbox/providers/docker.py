"""The provider `docker`: a container, through the `docker` or the `podman` client."""

import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import IO, Any

from snapstore.errors import InputError, MachineError
from snapstore.remedies import use_option
from snapstore.sandbox.guest import engine
from snapstore.sandbox.guest.engine import Blueprint, Listed
from snapstore.sandbox.policy.model import BUILT_IN, Policy, Sourced
from snapstore.sandbox.process.pty_relay import owns_terminal
from snapstore.sandbox.process.supervision import POLL_SECONDS, Launch, Supervision, start
from snapstore.sandbox.providers.interface import Ended, Job, network_summary

_CLIENTS = ("docker", "podman")
_PATIENCE_SECONDS = 60
# Process 1 of the container. A shell reaps orphans only while it waits for a child, so a child blocks on the
# input, and is replaced whenever a signal ends it.
_INIT = "while (read -r line); [ $? -gt 128 ]; do :; done 2>/dev/null"
# The variable by which the processes of a second command are told from the others.
_MARK, _UNMARKED = "SNAPSTORE_SECOND_COMMAND", "none"
# SIGNAL INIT [MARK]. Signals each process that does not run INIT, but only if process 1 does, which shows
# that these are the container's own processes. A kill goes on until no new process has been forked.
# With a MARK, it signals only the processes that have it.
_SIGNAL = """
signal=$1 init=$2 mark=$3 seen=' '
is_meant() {
  [ -z "$mark" ] && return
  while line=; IFS= read -r line || [ -n "$line" ]; do
    case $line in
      *SNAPSTORE_SECOND_COMMAND="$mark"*) return 0;;
      *SNAPSTORE_SECOND_COMMAND=*) return 1;;
    esac
  done <"/proc/$1/environ"
  [ "$mark" = none ]
}
is_init() { line=; IFS= read -r line <"/proc/$1/cmdline"; case $line in *"$init"*) ;; *) false;; esac; }
is_init 1 || { echo "the container shares its processes with others" >&2; exit 1; }
while set --; do
  for path in /proc/[1-9]*; do
    pid=${path#/proc/}
    case $seen in *" $pid "*) continue;; esac
    seen="$seen$pid "
    is_init "$pid" || ! is_meant "$pid" || set -- "$@" "$pid"
  done
  [ $# = 0 ] || kill -"$signal" "$@"
  [ $# != 0 ] && [ "$signal" = KILL ] || exit 0
done 2>/dev/null
"""
# Podman copies these into a new container from its environment, and Docker from ~/.docker/config.json,
# passwords included. Setting them to nothing is the one way to prevent that which every client knows.
_PROXY_VARIABLES = [
    spelled(f"{scheme}_proxy")
    for scheme in ("http", "https", "ftp", "all", "no")
    for spelled in (str.lower, str.upper)
]
# Variables that would change how the client itself behaves.
_STEERS_THE_CLIENT = re.compile(
    r"HOME|PATH|PWD|TMPDIR|(DOCKER|CONTAINERS?|PODMAN|XDG|LD|SSH|SSL)_.*|.*_PROXY", re.I
)
_NO_SUCH_CONTAINER = re.compile(r"no such (container|object)|no container with", re.IGNORECASE)

_client_by_setting: dict[tuple[str | None, ...], str] = {}


def _down(problem: str) -> MachineError:
    hint = "check that `docker ps` or `podman ps` works; SNAPSTORE_DOCKER names the client to use"
    return MachineError("provider_down", problem, hint)


def _call(client: str, *arguments: str, timeout: float | None = _PATIENCE_SECONDS) -> str:
    try:
        done = subprocess.run(
            [client, *arguments], stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except subprocess.TimeoutExpired:
        raise _down(f"`{client} {arguments[0]}` did not answer in time") from None
    except OSError as error:
        raise _down(f"cannot start {client}: {error.strerror}") from None
    if done.returncode != 0:
        lines = [line.strip() for line in os.fsdecode(done.stderr).splitlines() if "--help" not in line]
        cause = next(filter(None, reversed(lines)), done.returncode)
        raise _down(f"`{client} {arguments[0]}` failed: {cause}")
    return os.fsdecode(done.stdout)


def _working_client(timeout: float = _PATIENCE_SECONDS) -> str:
    setting = tuple(map(os.environ.get, ("SNAPSTORE_DOCKER", "PATH", "DOCKER_HOST")))
    if setting in _client_by_setting:
        return _client_by_setting[setting]
    problems, deadline = [], time.monotonic() + timeout
    for client in [setting[0]] if setting[0] else filter(shutil.which, _CLIENTS):
        try:
            _call(client, "ps", "--quiet", "--last", "1", timeout=max(0, deadline - time.monotonic()))
        except MachineError as error:
            problems.append(error.message)
        else:
            return _client_by_setting.setdefault(setting, client)
    raise _down("; ".join(problems) or "neither docker nor podman is installed")


def _split(address: str) -> tuple[str, str]:
    """The address names the client too, since the two do not share their containers."""
    client, _, container = address.rpartition(" ")
    return client, container


def _inspect(address: str, field: str) -> str:
    client, container = _split(address)
    return _call(client, "container", "inspect", "--format", "{{" + field + "}}", container).strip()


class Docker:
    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        yield from engine.needs_of_this_machine(policy)
        if policy.network.mode.value == "cidr_allow_list":
            yield Sourced("the network mode cidr_allow_list", policy.network.mode.origin)

    def why_unpublishable(self, policy: Policy) -> str | None:
        return "a container's ports are fixed when it is made, and snap reuses containers"

    def check_working(self) -> None:
        """Checks nothing: a kept sandbox may use another client, so the first call reports a failure."""

    def summary(self, policy: Policy) -> str:
        image = f" from {policy.image.value}" if policy.image else ""
        return f"a container{image}, with no path of this machine, {network_summary(policy)}"

    def blueprint(self, policy: Policy) -> Blueprint:
        if policy.image is None:
            origin = policy.provider.origin if policy.provider else BUILT_IN
            hint = use_option("names one, as does `image` in settings.toml", image=...)
            raise InputError("usage", f"the provider docker needs an image (it was chosen by {origin})", hint)
        return Blueprint(policy.image.value, policy.network.mode.value)

    def address_for(self, workspace_id: str) -> str:
        return f"{_working_client()} snapstore-{workspace_id}"

    def create(self, workspace_id: str, blueprint: Blueprint, labels: dict[str, str]) -> tuple[str, str]:
        address = self.address_for(workspace_id)
        client, container = _split(address)
        options = ["--detach", "--name", container, "--security-opt", "no-new-privileges"]
        options += ["--interactive", "--entrypoint", "sh", *(f"--env={name}=" for name in _PROXY_VARIABLES)]
        options += ["--network", "none"] if blueprint.network == "block" else []
        options += [f"--label={key}={value}" for key, value in labels.items()]
        # No time limit, since the client may have to pull the image first.
        id = _call(client, "run", *options, blueprint.image or "", "-c", _INIT, timeout=None)
        # Podman can be set to share the machine's processes, and the command could then signal them.
        # No option that both clients accept overrides that setting.
        if (mode := _inspect(address, ".HostConfig.PidMode")) not in ("", "private"):
            message = f"{client} lets its containers see and signal other processes (its PID mode is {mode})"
            raise InputError("unenforceable", message, "remove `pidns` from containers.conf")
        return address, id.strip()

    def wake(self, address: str) -> None:
        client, container = _split(address)
        try:
            state = _inspect(address, ".State.Status")
        except MachineError as error:
            raise engine.gone(container) if _NO_SUCH_CONTAINER.search(error.message) else error from None
        if state != "running":
            _call(client, "unpause" if state == "paused" else "start", container)

    def park(self, address: str) -> None:
        """Leaves the container running, since an idle one costs only a waiting shell."""

    def delete(self, address: str) -> None:
        client, container = _split(address)
        # Podman's `rm --force` would send SIGTERM, which process 1 ignores, and then wait ten seconds.
        with suppress(MachineError):
            _call(client, "kill", container)
        try:
            _call(client, "rm", "--force", "--volumes", container)
        except MachineError as error:
            if not _NO_SUCH_CONTAINER.search(error.message):
                raise

    @contextmanager
    def shell(
        self, address: str, script: str, arguments: Sequence[str], stdin: Iterable[bytes]
    ) -> Iterator[IO[bytes]]:
        client, container = _split(address)
        command = [client, "exec", "--interactive", container, "sh", "-c", script, "sh", *arguments]
        with tempfile.TemporaryFile() as errors:
            streams = subprocess.PIPE, subprocess.PIPE, errors
            with start(command, streams, start_new_session=True) as process:
                assert process.stdin is not None and process.stdout is not None
                try:
                    _feed(process.stdin, iter(stdin))
                    yield process.stdout
                except InputError:
                    # If the script failed, report its error rather than the broken archive that it left.
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(1)
                    if not process.returncode:
                        process.kill()
                        raise
                except BaseException:
                    process.kill()
                    raise
            if process.returncode != 0:
                errors.seek(0)
                raise engine.script_failed(errors.read(1 << 16))

    def signal(self, address: str, number: int, mark: str = "") -> None:
        client, container = _split(address)
        name = signal.Signals(number).name[3:]
        _call(client, "exec", container, "sh", "-c", _SIGNAL, "sh", name, _INIT, mark)

    def execute(self, job: Job) -> Ended:
        address, variables = job.paths.address, job.guest_variables()

        def run_second(launch: Launch) -> int:
            mark = os.urandom(8).hex()
            try:
                return self._run(address, launch, job.variables_beside(variables, launch), mark=mark)
            finally:
                with suppress(MachineError):
                    self.signal(address, signal.SIGKILL, mark)

        try:
            with job.sharing(run_second):
                return Ended(self._run(address, job.launch, variables, started=job.started))
        finally:
            with suppress(MachineError):
                self.signal(address, signal.SIGKILL)

    def _run(
        self,
        address: str,
        launch: Launch,
        variables: dict[str, str],
        *,
        started: Callable[[None], None] = lambda _: None,
        mark: str = "",
    ) -> int:
        """A second command has a `mark`, and a terminal that is not ours."""
        client, container = _split(address)
        streams = launch.descriptors()
        is_in_front = launch.foreground and owns_terminal(streams[0], streams[1])
        is_relayed = bool(mark) and os.isatty(streams[0]) and os.isatty(streams[1])
        variable_options, client_variables = _passing(variables | ({_MARK: mark} if mark else {}))
        options = ["--interactive", "--workdir", variables["PWD"], *variable_options]
        options += ["--tty"] if is_in_front or is_relayed else []
        size = None

        def poll() -> int | None:
            nonlocal size
            if is_relayed and size != (size := os.get_terminal_size(streams[1])):
                process.send_signal(signal.SIGWINCH)
            with suppress(subprocess.TimeoutExpired):
                return process.wait(POLL_SECONDS)
            return None

        def send(number: int) -> None:
            try:
                if number != signal.SIGWINCH and (mark or number != signal.SIGCONT):
                    self.signal(address, number, mark or _UNMARKED)
            except MachineError:
                process.kill()

        with Supervision(launch) as supervision:
            # The client passes no signal on, so the terminal's Ctrl-C must come to this process alone.
            command = [client, "exec", *options, container, *launch.command]
            process = start(command, streams, env=client_variables, start_new_session=not is_in_front)
            try:
                started(None)
                return supervision.wait(poll, send)
            finally:
                process.kill()
                process.wait()

    def listed(self, timeout: float) -> list[Listed]:
        call = partial(_call, _working_client(timeout), timeout=timeout)
        ours = ["ps", "--all", "--quiet", "--no-trunc", "--filter", f"label={engine.OUR_LABEL}"]
        ids = call(*ours).split()
        # Docker and Podman print different JSON for `ps`, but the same for `inspect`.
        try:
            described = call("container", "inspect", *ids) if ids else "[]"
        except MachineError as error:
            if _NO_SUCH_CONTAINER.search(error.message) and ids != call(*ours).split():
                return self.listed(timeout)
            raise
        return list(map(_listed, json.loads(described)))


def _passing(variables: dict[str, str]) -> tuple[list[str], dict[str, str]]:
    """Returns the options of `exec` that set `variables`, and the environment for the client.

    Where it can, a value goes through the client's environment, which other users cannot see in `ps`.
    """
    # The container has both spellings, empty. In Python, an empty `https_proxy` would cancel `HTTPS_PROXY`.
    twins = {name.swapcase(): name for name in _PROXY_VARIABLES if name in variables}
    variables = {twin: variables[name] for twin, name in twins.items()} | variables
    environment = dict(os.environ)
    options = []
    for name, value in variables.items():
        is_twin_of_own = name in twins and name not in os.environ and os.environ.get(twins[name]) == value
        if is_twin_of_own or not _STEERS_THE_CLIENT.fullmatch(name):
            environment[name] = value
        options.append(f"--env={name}" if environment.get(name) == value else f"--env={name}={value}")
    return options, environment


def _feed(pipe: IO[bytes], pieces: Iterator[bytes]) -> None:
    first, second = next(pieces, b""), next(pieces, None)
    if second is None:
        # One piece is a list of names. The script answers while it reads, so both pipes could fill up.
        threading.Thread(target=_write, args=(pipe, [first]), daemon=True).start()
    else:
        # An archive gets no answer. It is read from the store, whose lock only this thread holds.
        _write(pipe, chain([first, second], pieces))


def _write(pipe: IO[bytes], pieces: Iterable[bytes]) -> None:
    # If the script has ended early, its exit code says why.
    with suppress(BrokenPipeError, ValueError), pipe:
        pipe.writelines(pieces)


def _listed(container: dict[str, Any]) -> Listed:
    state, config = container["State"], container["Config"]
    # The year 1 means never.
    created, started = (
        datetime.fromisoformat(text).astimezone(UTC) if text and not text.startswith("0001") else None
        for text in (container.get("Created"), state.get("StartedAt"))
    )
    labels = config["Labels"] or {}
    return Listed(container["Id"], state["Status"], config.get("Image"), labels, created, started)
