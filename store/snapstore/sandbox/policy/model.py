"""The layers that go into the merge, and the policy that comes out."""

import os
from collections.abc import Iterator
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

from snapstore.agents import Agent
from snapstore.notices import Notice
from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.schema import (
    CopyChoice,
    Isolation,
    NetworkMode,
    ProviderName,
    SandboxFile,
    SandboxType,
    Settings,
)

T = TypeVar("T")

LayerName: TypeAlias = Literal["built-in", "user", "project", "flags", "administrator"]


class Origin(NamedTuple):
    layer: LayerName
    file: str = ""
    key: str = ""

    def __str__(self) -> str:
        return f"{self.key} in {self.file}" if self.file else self.key or "the default"


BUILT_IN = Origin("built-in")


class Sourced(NamedTuple, Generic[T]):
    value: T
    origin: Origin = BUILT_IN


class Grant(NamedTuple):
    """A host path that a sandbox may reach."""

    real: str
    """With no link in it."""
    place: str
    """Where the sandbox finds it: absolute, or relative to the workspace."""
    origin: Origin


class SettingsLayer(NamedTuple):
    name: LayerName
    settings: Settings = Settings()
    sandbox: SandboxFile = SandboxFile()
    settings_file: str = ""
    sandbox_file: str = ""
    read_only: tuple[Grant, ...] = ()
    writable: tuple[Grant, ...] = ()
    """These two are the paths of `sandbox` that exist."""
    digest: bytes = b""
    """Of its two files."""
    only_limits: bool = False
    """`sandbox` was written for another program, so it may not open what would be closed without it."""

    def in_settings(self, key: str) -> Origin:
        return Origin(self.name, self.settings_file, key)

    def in_sandbox_file(self, key: str) -> Origin:
        return Origin(self.name, self.sandbox_file, key)


class Layers(NamedTuple):
    user: SettingsLayer = SettingsLayer("user")
    project: SettingsLayer = SettingsLayer("project")
    administrator: SettingsLayer = SettingsLayer("administrator")


class Network(NamedTuple):
    mode: Sourced[NetworkMode] = Sourced("allow_all")
    ranges: tuple[Sourced[Gate], ...] = ()
    """Of `cidr_allow_list`: the chosen list, and the administrator's."""
    hosts: Sourced[Gate] | None = None
    """Of `networkPolicy`."""
    entries: tuple[tuple[str, Sourced[str]], ...] = ()
    """What the gates were made from, by key, for showing."""

    @property
    def is_blocked(self) -> bool:
        return self.mode.value == "block"

    @property
    def gates(self) -> list[Gate]:
        return [gate.value for gate in (*self.ranges, self.hosts) if gate is not None]

    @property
    def is_open(self) -> bool:
        return not self.is_blocked and not self.gates


class WorkspacePolicy(NamedTuple):
    """What a new workspace gets besides the base. `dev` has become `deps` and `git`."""

    deps: Sourced[bool]
    git: Sourced[bool]
    tracked: Sourced[bool]
    with_paths: tuple[Sourced[str], ...]
    setup: Sourced[str]
    copy: Sourced[CopyChoice]


class Policy(NamedTuple):
    provider: Sourced[ProviderName] | None
    """None if no layer names one."""
    disabled: dict[ProviderName, Origin]
    isolation: Sourced[Isolation]
    image: Sourced[str] | None
    command: Sourced[list[str]] | None
    type: Sourced[SandboxType]
    required_isolation: Origin | None
    """Where the administrator rules an unconfined command out."""
    read_only: tuple[Grant, ...]
    writable: tuple[Grant, ...]
    no_temporary_writes: Sourced[bool]
    build_cache: Sourced[bool]
    network: Network
    env: tuple[Sourced[str], ...]
    home_copy: tuple[Sourced[str], ...]
    workspace: WorkspacePolicy
    notices: tuple[Notice, ...]
    agent: Agent | None = None
    """The built-in agent that was chosen."""

    @property
    def needs_own_home(self) -> bool:
        """Whether even a command that is not isolated must be kept from the originals in the user's home."""
        return bool(self.home_copy or self.agent)

    @property
    def writes_workspace(self) -> bool:
        return self.type.value != "workspace_readonly"


def is_within(path: str, *folders: str) -> bool:
    """Whether it is, or lies in, any of them. All are normalised and absolute."""
    for folder in folders:
        if path.startswith(folder) and (folder[-1:] in "/" or path[len(folder) : len(folder) + 1] in "/"):
            return True
    return False


def folders_above(path: str) -> Iterator[str]:
    """Nearest first, without the root."""
    while (path := os.path.dirname(path)) != "/":
        yield path
