"""What a bundle or a push says about its tree."""

from msgspec import Struct

from snapstore.transfer.sealed import Id, Nanoseconds


class Description(Struct, frozen=True, omit_defaults=True):
    message: str = ""
    labels: dict[str, str] = {}
    recorded_ns: Nanoseconds | None = None
    """When the sender recorded the tree, by its own clock."""
    base: Id | None = None
    """The tree that it was made from. Neither side need have that."""
    notes: bytes = b""
    """Its ignore rules and private paths, still encoded."""
