"""The provider `daytona`: a cloud sandbox, through the SDK of the same name."""

import base64
import os
import select
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

from snapstore.errors import MachineError
from snapstore.objects import disk
from snapstore.remedies import use
from snapstore.sandbox.guest import engine
from snapstore.sandbox.guest.engine import Blueprint, Listed
from snapstore.sandbox.policy import hosts
from snapstore.sandbox.policy.model import Policy, Sourced
from snapstore.sandbox.process.pty_relay import owns_terminal
from snapstore.sandbox.process.supervision import Launch, Supervision, cannot_start
from snapstore.sandbox.providers.interface import Ended, Job, network_summary

# At its time limit, a run's sandbox is only stopped, since its disk may hold work. An idle one is deleted.
_IN_USE = {"timeout_seconds": 12 * 3600, "on_timeout": "stop"}
_IDLE = {"timeout_seconds": 15 * 60, "on_timeout": "delete"}
_START_SECONDS = 300
_PULL_SECONDS = 30 * 60
_POLL_SECONDS = 0.1
_OUTAGE_SECONDS = 120
_LONGEST_RETRY_PAUSE_SECONDS = 2.0
_GAP_NOTICE = (
    b"\nsnapstore: some output may be missing here, because Daytona discarded it before it was read\n"
)
_IMAGE_LABEL = "snapstore.image"
_COMMAND_TAG = "snapstore"
_BY_LABEL = "slot "
_SIGNALS = (signal.SIGTERM, signal.SIGKILL, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_REDIRECTED = 'input=$1 output=$2 script=$3; shift 3; exec sh -c "$script" sh "$@" <"$input" >"$output"'
_REMOVE = 'rm -f "$@" || find "$@" -delete'
_CREDENTIALS = ("DAYTONA_API_KEY", "DAYTONA_JWT_TOKEN")


def _sdk() -> Any:
    if not any(map(os.environ.get, _CREDENTIALS)):
        message = "DAYTONA_API_KEY is not set"
        raise MachineError("provider_down", message, "set it to a key of your Daytona account")
    try:
        import daytona.v2
    except ImportError:
        hint = "install snapstore with its extra: `pip install '.[daytona]'`"
        raise MachineError("missing_extra", "the Daytona SDK, version 2, is not installed", hint) from None
    return daytona


@cache
def _connection(*_settings: str | None) -> Any:
    """The SDK reads its settings from the environment. The arguments only key the cache."""
    return _sdk().Daytona()


@contextmanager
def _service() -> Iterator[Any]:
    errors = _sdk().v2.DaytonaError
    try:
        yield _connection(*map(os.environ.get, (*_CREDENTIALS, "DAYTONA_V2_API_URL"))).v2
    except errors as error:
        is_refused = error.status_code in (401, 403)
        hint = "check DAYTONA_API_KEY and its permissions" if is_refused else "try again"
        raise MachineError("provider_down", f"Daytona failed: {error}", hint) from None


def _pull(service: Any, image: str) -> str:
    """Imports `image` from its registry, and returns its id. Left unnamed, it expires once it is unused."""
    try:
        return str(service.images.pull(image, timeout=_PULL_SECONDS).id)
    except _sdk().v2.DaytonaError as error:
        hint = "check the image's name; a private registry needs credentials in your Daytona account"
        raise MachineError("provider_down", f"Daytona cannot pull {image}: {error}", hint) from None


def _is_transient(error: Any) -> bool:
    """Whether a failed read is worth repeating. These are the failures that the SDK's own waits retry."""
    errors = _sdk().v2
    if isinstance(error, (errors.ConnectionError, errors.ClientTimeoutError)):
        return True
    status = error.status_code or 0
    return (status == 429 and error.code != "LIMIT_EXCEEDED") or (status >= 500 and status != 501)


def _ranges(policy: Policy) -> list[str]:
    """The intersection of the allow lists. If two ranges overlap, the narrower lies within the other."""
    lists = [list(filter(None, map(hosts.as_range, gate.value.allow))) for gate in policy.network.ranges]
    common = lists[0] if lists else []
    for ranges in lists[1:]:
        common = [max(a, b, key=lambda r: r.prefixlen) for a in common for b in ranges if a.overlaps(b)]
    return sorted(set(map(str, common)))


class Daytona:
    def __init__(self) -> None:
        self._handles: dict[str, Any] = {}

    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        yield from engine.needs_of_this_machine(policy)
        for key, (entry, origin) in policy.network.entries:
            allowed = hosts.as_range(entry)
            if key == "network.allow" and (allowed is None or allowed.version != 4):
                yield Sourced(f"the entry {entry}, as it takes only IPv4 ranges", origin)

    def why_unpublishable(self, policy: Policy) -> str | None:
        return "its sandboxes are on other machines"

    def check_working(self) -> None:
        _sdk()

    def summary(self, policy: Policy) -> str:
        image = f" from {policy.image.value}" if policy.image else ""
        return f"the project is sent to a cloud sandbox{image}, {network_summary(policy)}"

    def blueprint(self, policy: Policy) -> Blueprint:
        image = policy.image.value if policy.image else None
        return Blueprint(image, policy.network.mode.value, tuple(_ranges(policy)))

    def address_for(self, workspace_id: str) -> str:
        return _BY_LABEL + workspace_id

    def create(self, workspace_id: str, blueprint: Blueprint, labels: dict[str, str]) -> tuple[str, str]:
        image = blueprint.image
        options = {"labels": labels, "persistent": True, "lifecycle_policy": _IN_USE}
        if blueprint.network != "allow_all":
            options["network_policy"] = {"block_all": True, "allow_cidrs": list(blueprint.ranges)}
        with _service() as service:
            try:
                sandbox = service.create(image, idempotency_key=workspace_id, **options)
            except _sdk().v2.NotFoundError as error:
                if image is None or error.code != "IMAGE_NOT_FOUND":
                    raise
                # A pulled image has no name at Daytona, so a label keeps it for the inventory.
                options["labels"] = {**labels, _IMAGE_LABEL: image}
                pulled = _pull(service, image)
                sandbox = service.create(pulled, idempotency_key=f"{workspace_id}-pulled", **options)
            # `create` may return before the start.
            if sandbox.state != "started":
                sandbox.wait(timeout=_START_SECONDS)
        self._handles[sandbox.id] = sandbox
        return sandbox.id, sandbox.id

    @contextmanager
    def _sandbox(self, address: str) -> Iterator[Any]:
        with _service() as service:
            if address not in self._handles:
                try:
                    self._handles[address] = service.get(address)
                except _sdk().v2.NotFoundError:
                    raise engine.gone(address) from None
            yield self._handles[address]

    def wake(self, address: str) -> None:
        self._handles.pop(address, None)
        with self._sandbox(address) as sandbox:
            if sandbox.state in ("destroying", "destroyed"):
                raise engine.gone(address)
            if sandbox.state in ("stopping", "pausing"):
                sandbox.wait(until=("stopped", "paused"), timeout=_START_SECONDS)
            if sandbox.state in ("stopped", "paused"):
                sandbox.start(timeout=_START_SECONDS)
            elif sandbox.state != "started":
                sandbox.wait(timeout=_START_SECONDS)
            sandbox.update_lifecycle_policy(**_IN_USE)

    def park(self, address: str) -> None:
        with self._sandbox(address) as sandbox:
            sandbox.update_lifecycle_policy(**_IDLE)

    def delete(self, address: str) -> None:
        with _service() as service:
            ids = [address]
            if address.startswith(_BY_LABEL):
                labels = {engine.WORKSPACE_LABEL: address.removeprefix(_BY_LABEL)}
                ids = [sandbox.id for sandbox in service.search_iter(labels=labels)]
            for id in ids:
                with suppress(_sdk().v2.NotFoundError):
                    service.delete(id)

    @contextmanager
    def shell(
        self, address: str, script: str, arguments: Sequence[str], stdin: Iterable[bytes]
    ) -> Iterator[IO[bytes]]:
        """The SDK moves whole files, so both streams pass through a temporary file on each side."""
        remote_in, remote_out = (f"/tmp/snapstore-{os.urandom(6).hex()}" for _ in range(2))
        with tempfile.TemporaryDirectory(prefix="snapstore-") as folder:
            local = os.path.join(folder, "stream")
            with open(local, "wb") as file:
                file.writelines(stdin)
            with self._sandbox(address) as sandbox:
                try:
                    sandbox.fs.upload_file(local, remote_in)
                    done = sandbox.exec(
                        argv=["sh", "-c", _REDIRECTED, "sh", remote_in, remote_out, script, *arguments]
                    )
                    if done.exit_code != 0:
                        raise engine.script_failed(done.stderr.encode(errors="replace"))
                    sandbox.fs.download_file(remote_out, local)
                finally:
                    with suppress(_sdk().v2.DaytonaError):
                        sandbox.exec(argv=["sh", "-c", _REMOVE, "sh", remote_in, remote_out])
            with open(local, "rb") as output:
                yield output

    def signal(self, address: str, number: int) -> None:
        with self._sandbox(address) as sandbox:
            for process in sandbox.process.list(state="running", tag=_COMMAND_TAG).items:
                with suppress(_sdk().v2.NotFoundError, _sdk().v2.ConflictError):
                    sandbox.process.connect(process.id).kill(signal=signal.Signals(number).name[3:])

    def execute(self, job: Job) -> Ended:
        address, variables = job.paths.address, job.guest_variables()
        try:
            with job.sharing(
                lambda second: self._run(address, second, job.variables_beside(variables, second))
            ):
                return Ended(self._run(address, job.launch, variables, job.started))
        finally:
            with suppress(MachineError):
                self.signal(address, signal.SIGKILL)

    def _run(
        self,
        address: str,
        launch: Launch,
        variables: dict[str, str],
        started: Callable[[None], None] = lambda _: None,
    ) -> int:
        try:
            "".join([*launch.command, *variables.values()]).encode()
        except UnicodeEncodeError:
            cause = "Daytona takes only UTF-8 arguments and variables"
            raise cannot_start(launch.command[0], cause, "put the command in a script") from None
        with Supervision(launch) as supervision:
            with self._sandbox(address) as sandbox:
                handle = sandbox.process.start(
                    argv=list(launch.command),
                    cwd=variables["PWD"],
                    env=variables,
                    stdin="open",
                    tag=_COMMAND_TAG,
                )
            started(None)

            def send(number: int) -> None:
                if number in _SIGNALS:
                    with _service(), suppress(_sdk().v2.NotFoundError, _sdk().v2.ConflictError):
                        handle.kill(signal=signal.Signals(number).name[3:])

            try:
                with _service():
                    return supervision.wait(_Streams(handle, launch.descriptors()).poll, send)
            except MachineError as error:
                ways = ("the sandbox is kept", use("stop", "fetches the changes that the command made"))
                raise MachineError("sandbox_lost", error.message, *ways) from None

    def listed(self, timeout: float) -> list[Listed]:
        with _service() as service:
            found = list(service.search_iter(labels={engine.OUR_LABEL: "true"}))
        return [_listed(sandbox) for sandbox in found if sandbox.state != "destroyed"]


def _listed(sandbox: Any) -> Listed:
    labels = dict(sandbox.labels or {})
    image = labels.pop(_IMAGE_LABEL, None) or (sandbox.image and sandbox.image.name)
    return Listed(sandbox.id, sandbox.state, image, labels, sandbox.created_at, sandbox.started_at)


class _Streams:
    """Carries a process's input and output. There is no terminal: typed lines arrive as from a pipe."""

    def __init__(self, handle: Any, descriptors: list[int]) -> None:
        self._handle = handle
        self._cursor: str | None = None
        self._failing_since: float | None = None
        self._stdin: int | None = descriptors[0]
        stdout, stderr = descriptors[1:]
        self._outputs = {"stdout": stdout, "stderr": stdout if stderr == subprocess.STDOUT else stderr}
        if self._stdin < 0 or (os.isatty(self._stdin) and not owns_terminal(self._stdin, self._stdin)):
            self._close_input()

    def _close_input(self) -> None:
        self._stdin = None
        with suppress(_sdk().v2.ConflictError):
            self._handle.close_stdin()

    def _pass_input_on(self) -> bool:
        if self._stdin is None or not select.select([self._stdin], [], [], 0)[0]:
            return False
        try:
            if piece := os.read(self._stdin, 1 << 16):
                self._handle.write_stdin(piece)
                return True
        except (OSError, _sdk().v2.ConflictError):
            pass  # The terminal has hung up, or the process has ended.
        self._close_input()
        return False

    def _write(self, channel: str, data: bytes) -> None:
        if (fd := self._outputs.get(channel, -1)) >= 0:
            with suppress(OSError):
                disk.write_all(fd, data)

    def _pass_output_on(self, *, pause_if_idle: bool) -> bool:
        """Copies one page of the log. Returns whether the log has ended."""
        try:
            page = self._handle.logs(cursor=self._cursor, encoding="base64")
        except _sdk().v2.ConflictError as error:
            # By its code, since the SDK's finer classes also depend on which part of Daytona answered.
            if error.code != "CURSOR_EXPIRED":
                raise
            time.sleep(_POLL_SECONDS)
            if self._cursor:
                # Daytona discards the oldest output first, so all that it still has is new to us.
                self._cursor = None
                return False
            self._write("stderr", _GAP_NOTICE)
            self._cursor = error.first_available_cursor
            return not self._cursor
        if page.truncated_head and not self._cursor:
            self._write("stderr", _GAP_NOTICE)
        self._cursor = page.next_cursor
        for frame in page.items:
            self._write(frame.channel, base64.b64decode(frame.data))
        if pause_if_idle and not (page.items or page.eof):
            time.sleep(_POLL_SECONDS)
        return bool(page.eof)

    def poll(self) -> int | None:
        # Input is never sent again, since a write that seemed to fail may have arrived.
        was_typed = self._pass_input_on()
        try:
            ended = self._handle.wait() if self._pass_output_on(pause_if_idle=not was_typed) else None
        except _sdk().v2.DaytonaError as error:
            # The next poll is the retry, so that signals and the time limit are still attended to.
            self._failing_since = self._failing_since or time.monotonic()
            outage = time.monotonic() - self._failing_since
            if not _is_transient(error) or outage >= _OUTAGE_SECONDS:
                raise
            time.sleep(min(_POLL_SECONDS + outage, _LONGEST_RETRY_PAUSE_SECONDS))
            return None
        self._failing_since = None
        if ended is None:
            return None
        if ended.signal and f"SIG{ended.signal}" in signal.Signals.__members__:
            return -signal.Signals[f"SIG{ended.signal}"]
        if ended.exit_code is None:
            raise MachineError("sandbox_lost", f"Daytona lost the command ({ended.reason})", "")
        return int(ended.exit_code)
