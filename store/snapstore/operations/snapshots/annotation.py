"""The message, tag and labels that a caller gives a new log entry."""

from collections.abc import Mapping

from msgspec import Struct

from snapstore.history import naming


class Annotation(Struct, frozen=True):
    message: str
    tag: str | None
    labels: Mapping[str, str] | None
    force: bool = False
    """Moves the tag if it already exists."""

    def __post_init__(self) -> None:
        naming.check_text(self.message, "message")
        naming.check_labels(self.labels)
        if self.tag is not None:
            naming.check_name(self.tag, "tag")
