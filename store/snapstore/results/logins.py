"""The logins that the built-in agents have for their runs."""

from datetime import datetime

from msgspec import Struct


class Login(Struct, frozen=True):
    """What the runs of one built-in agent would log in with. It holds no secret."""

    agent: str
    changed: datetime | None
    """When the agent's own login was made or last renewed. None if it has none."""
    keys: tuple[str, ...]
    """The variables that hold a key for it, and that are set in this process."""
