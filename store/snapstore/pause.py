"""Named points at which a test can edit the disk, fail a call or kill the process."""

from collections.abc import Callable

hook: Callable[[str], None] | None = None


def point(name: str) -> None:
    if hook is not None:
        hook(name)
