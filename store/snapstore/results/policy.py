"""What a project's policy allows, and whether a real sandbox holds to it."""

from msgspec import Struct

from snapstore.sandbox.policy.model import LayerName


class PolicyValue(Struct, frozen=True):
    """One value, or one item of a list. `source` is the file that set it, or the flag."""

    key: str
    value: str | bool | tuple[str, ...]
    layer: LayerName
    source: str | None


class Opening(Struct, frozen=True):
    """Something that a project's own files let a command do, such as "read /data"."""

    what: str
    source: str


class PolicyReport(Struct, frozen=True):
    provider: str
    summary: str
    command: tuple[str, ...]
    """The agent's, if one was chosen."""
    values: tuple[PolicyValue, ...]
    warnings: tuple[str, ...]
    untrusted: tuple[Opening, ...]
    """No command starts until `Project.trust` has been given this report."""
    refusal: str | None
    """Why no command could start even then."""
    digest: str
    """Of the project's own files."""
