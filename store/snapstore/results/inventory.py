"""The sandboxes that the providers list."""

from datetime import datetime

from msgspec import Struct

from snapstore.errors import InputError, MachineError
from snapstore.remedies import use


class SandboxInfo(Struct, frozen=True):
    """A sandbox, as its provider lists it."""

    provider: str
    id: str
    state: str
    """In the provider's own terms."""
    labels: dict[str, str]
    network: str | None
    """The network mode that it was created with. None if the mode is chosen for each command."""
    allowed_ranges: tuple[str, ...]
    image: str | None
    project: str | None
    run: str | None
    """The run that holds it. None if no run of this store does."""
    created: datetime | None
    started: datetime | None


class ProviderFailure(Struct, frozen=True):
    """A provider that could not list its sandboxes, and why."""

    provider: str
    message: str


class Inventory(Struct, frozen=True):
    """The sandboxes of all providers. The list may be incomplete if there are `failures`."""

    sandboxes: tuple[SandboxInfo, ...]
    failures: tuple[ProviderFailure, ...]

    def find(self, id: str) -> SandboxInfo:
        """Returns the one sandbox with that id, id prefix or run name."""
        matches = [item for item in self.sandboxes if id in (item.id, item.run)]
        matches = matches or [item for item in self.sandboxes if id and item.id.startswith(id)]
        if len(matches) > 1:
            message = f"{len(matches)} sandboxes match {id}"
            raise InputError(
                "ambiguous_sandbox", message, "give the whole id", use("sandboxes", "lists them")
            )
        if not matches and self.failures:
            failed = "; ".join(f"{item.provider}: {item.message}" for item in self.failures)
            message = f"no sandbox matches {id}, but not every provider answered ({failed})"
            hint = "try again, or disable that provider in settings.toml"
            raise MachineError("provider_down", message, hint)
        if not matches:
            raise InputError("unknown_sandbox", f"no sandbox matches {id}", use("sandboxes", "lists them"))
        return matches[0]
