"""What a provider adds if its sandboxes have their own disk."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from typing import IO, NamedTuple, Protocol

from msgspec import Struct

from snapstore.errors import InputError, MachineError
from snapstore.sandbox.policy.model import Policy, Sourced
from snapstore.sandbox.providers.interface import Provider

OUR_LABEL = "snapstore"
WORKSPACE_LABEL = "snapstore.slot"
PROJECT_LABEL = "snapstore.project"
NETWORK_LABEL = "snapstore.network"


class Blueprint(Struct, frozen=True):
    """What is fixed when a sandbox is made. Only an equal one can reuse it."""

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
    """An `address` is the engine's own text for one sandbox."""

    def blueprint(self, policy: Policy) -> Blueprint: ...

    def address_for(self, workspace_id: str) -> str:
        """One under which `delete` would find that workspace's sandbox, even if `create` is cut short."""

    def create(self, workspace_id: str, blueprint: Blueprint, labels: dict[str, str]) -> tuple[str, str]:
        """Returns the address and the id of a sandbox that has started."""

    def wake(self, address: str) -> None:
        """Starts it if it has been stopped. Raises `gone` if there is no such sandbox."""

    def park(self, address: str) -> None:
        """It joins the pool."""

    def delete(self, address: str) -> None:
        """It is no error if it is gone already."""

    def shell(
        self, address: str, script: str, arguments: Sequence[str], stdin: Iterable[bytes]
    ) -> AbstractContextManager[IO[bytes]]:
        """Gives the script's output. Raises when the block ends if the script failed."""

    def signal(self, address: str, number: int) -> None:
        """To the command and all that it started."""

    def listed(self, timeout: float) -> list[Listed]:
        """Every sandbox with our label."""


def gone(sandbox: str) -> InputError:
    return InputError(
        "sandbox_gone", f"the sandbox {sandbox} no longer exists", "`snap stop --force` gives up on it"
    )


def script_failed(errors: bytes) -> MachineError:
    said = "; ".join(errors.decode(errors="replace").strip().splitlines()[:3])[:400]
    hint = "the image needs `sh`, `tar` and `find`, and its user must be able to read the workspace"
    return MachineError(
        "transfer_failed", f"a transfer failed in the sandbox: {said or 'it said nothing'}", hint
    )


def needs_of_this_machine(policy: Policy) -> Iterator[Sourced[str]]:
    """What no sandbox can do that shares no disk with the host."""
    if policy.type.value == "workspace_readonly":
        yield Sourced("a read-only workspace", policy.type.origin)
    for grant in (*policy.read_only, *policy.writable):
        yield Sourced("access to a path of this machine", grant.origin)
    if policy.no_temporary_writes.value:
        yield Sourced("a ban on temporary files", policy.no_temporary_writes.origin)
    if policy.build_cache.value:
        yield Sourced("a shared build cache", policy.build_cache.origin)
    if policy.network.hosts is not None:
        yield Sourced("a list of hosts", policy.network.hosts.origin)
