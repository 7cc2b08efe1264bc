"""What a source of file system events must do."""

from typing import NamedTuple, Protocol


class Events(NamedTuple):
    changed: set[bytes]
    """Folders in which something has happened."""
    replaced: set[bytes]
    """Paths that may no longer lead to the folder that they led to."""


class Backend(Protocol):
    """Its methods raise a MachineError if it cannot go on."""

    def descriptors(self) -> list[int]:
        """Those that become readable when there are events to drain."""

    def watch(self, folder: bytes) -> bool:
        """Watches a folder whose parent is already watched. False if its changes would go unseen."""

    def unwatch(self, folder: bytes) -> None: ...

    def drain(self) -> Events | None:
        """All that happened before this call and after the last. None if some of it is unknown."""

    def close(self) -> None: ...
