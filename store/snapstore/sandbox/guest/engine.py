"""The interface of a provider whose sandboxes are guests, with their own disk."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import IO, NamedTuple, Protocol

from msgspec import Struct

from snapstore.errors import InputError, MachineError
from snapstore.remedies import use
from snapstore.sandbox.policy.model import Policy, Sourced
from snapstore.sandbox.providers.interface import Provider

OUR_LABEL = "snapstore"
WORKSPACE_LABEL = "snapstore.slot"
PROJECT_LABEL = "snapstore.project"
NETWORK_LABEL = "snapstore.network"


class Blueprint(Struct, frozen=True):
    """The image and network of a sandbox. Only a run that asks for the same can reuse it."""

    image: str | None
    network: str
    ranges: tuple[str, ...] = ()


class Listed(NamedTuple):
    id: str
    state: str
    image: str | None
    labels: dict[str, str]
    created: datetime | None
    started: datetime | None


class Engine(Provider, Protocol):
    """Creates and reaches guests. An `address` is the engine's own name for one of them."""

    def blueprint(self, policy: Policy) -> Blueprint: ...

    def address_for(self, workspace_id: str) -> str:
        """An address at which `delete` finds that workspace's sandbox, even if `create` is cut short."""

    def create(self, workspace_id: str, blueprint: Blueprint, labels: dict[str, str]) -> tuple[str, str]:
        """Returns the address and the id of a sandbox that has started."""

    def wake(self, address: str) -> None:
        """Starts it if it has been stopped. Raises `gone` if there is no such sandbox."""

    def park(self, address: str) -> None:
        """Tells the engine that the sandbox is idle, and waits in the pool."""

    def delete(self, address: str) -> None:
        """Deletes the sandbox, if it still exists."""

    def shell(
        self, address: str, script: str, arguments: Sequence[str], stdin: Iterable[bytes]
    ) -> AbstractContextManager[IO[bytes]]:
        """Gives the script's output. Raises when the block ends if the script failed."""

    def signal(self, address: str, number: int) -> None:
        """Sends a signal to the command and to all that it started."""

    def listed(self, timeout: float) -> list[Listed]:
        """Every sandbox with our label."""


def gone(sandbox: str) -> InputError:
    message = f"the sandbox {sandbox} no longer exists"
    return InputError("sandbox_gone", message, use("stop", "gives up on the sandbox", force=True))


def script_failed(errors: bytes) -> MachineError:
    said = "; ".join(errors.decode(errors="replace").strip().splitlines()[:3])[:400]
    message = f"a transfer failed in the sandbox: {said or 'it said nothing'}"
    hint = "the image needs `sh`, `tar` and `find`, and its user must be able to read the workspace"
    return MachineError("transfer_failed", message, hint)


def needs_of_this_machine(policy: Policy) -> Iterator[Sourced[str]]:
    """The parts of `policy` that need this machine's disk, and so cannot work in a guest."""
    if not policy.writes_workspace:
        yield Sourced("a read-only workspace", policy.type.origin)
    for grant in (*policy.read_only, *policy.writable):
        yield Sourced("access to a path of this machine", grant.origin)
    if policy.no_temporary_writes.value:
        yield Sourced("a ban on temporary files", policy.no_temporary_writes.origin)
    if policy.build_cache.value:
        yield Sourced("a shared build cache", policy.build_cache.origin)
    if policy.network.hosts is not None:
        yield Sourced("a list of hosts", policy.network.hosts.origin)
