"""What a project's sandbox policy allows, and where each setting comes from."""

from msgspec import Struct

from snapstore.notices import Notice, WithNotices
from snapstore.sandbox.policy.model import LayerName


class PolicyValue(Struct, frozen=True):
    """One setting, or one item of a list setting. `source` is the file or the flag that set it."""

    key: str
    value: str | bool | tuple[str, ...]
    layer: LayerName
    source: str | None


class Opening(Struct, frozen=True):
    """Access that the project's own settings give a command, such as "read /data". It needs trust."""

    what: str
    source: str


class PolicyReport(WithNotices, frozen=True):
    """The policy that a command would run under, after all settings and flags are merged."""

    provider: str
    summary: str
    command: tuple[str, ...]
    """The command of the chosen agent, if any."""
    values: tuple[PolicyValue, ...]
    notices: tuple[Notice, ...]
    untrusted: tuple[Opening, ...]
    """Access that the user has yet to allow. No command starts until `Project.trust` gets this report."""
    refusal: str | None
    """Why no command could start even with that trust. None if one could."""
    digest: str
    """A hash of the project's own settings files. Trust lasts only while it stays the same."""
    not_stopped: tuple[str, ...] = ()
    """What a command can still do under this provider and policy, each as a phrase."""
