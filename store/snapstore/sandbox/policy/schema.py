"""What `settings.toml`, `sandbox.json` and the flags can say. None means that a layer is silent."""

import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, TypeAlias

from msgspec import Struct, field

from snapstore import quantities
from snapstore.errors import InputError
from snapstore.objects.paths import MAX_PATH_BYTES
from snapstore.sandbox.policy import hosts
from snapstore.sandbox.typed_files import checked_by

ProviderName: TypeAlias = Literal["local", "bwrap", "landlock", "seatbelt", "docker", "daytona"]
Isolation: TypeAlias = Literal["reuse", "fresh"]
CopyChoice: TypeAlias = Literal["auto", "plain", "reflink", "overlay"]
NetworkMode: TypeAlias = Literal["allow_all", "block", "cidr_allow_list"]
SandboxType: TypeAlias = Literal["workspace_readonly", "workspace_readwrite", "insecure_none"]


def _variable(text: str) -> str:
    if not re.match(r"[A-Za-z_][A-Za-z0-9_]*(=|\Z)", text):
        raise ValueError("give NAME or NAME=VALUE")
    return text


def _path(text: str) -> str:
    if not text.strip() or len(text) > MAX_PATH_BYTES:
        raise ValueError(f"give a path, within the limit of {MAX_PATH_BYTES:,} bytes")
    return text


def _image(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.:/@+-]{0,500}", text.strip(), re.ASCII):
        raise ValueError("give the name of an image, such as python:3.12")
    return text.strip()


def _readable_by(parse: Callable[[str], object]) -> Callable[[str], str]:
    def check(text: str) -> str:
        try:
            parse(text)
        except InputError as error:
            raise ValueError(error.hint) from None
        return text

    return check


Size: TypeAlias = Annotated[str, checked_by(_readable_by(quantities.parse_size))]
Age: TypeAlias = Annotated[str, checked_by(_readable_by(partial(quantities.parse_duration, needs_unit=True)))]
Host: TypeAlias = Annotated[str, checked_by(hosts.usual_entry)]
Range: TypeAlias = Annotated[str, checked_by(hosts.usual_range)]
Variable: TypeAlias = Annotated[str, checked_by(_variable)]
PathText: TypeAlias = Annotated[str, checked_by(_path)]
Image: TypeAlias = Annotated[str, checked_by(_image)]


class NetworkSettings(Struct, frozen=True):
    mode: NetworkMode | None = None
    allow: list[Range] | None = None


class EnvironmentSettings(Struct, frozen=True):
    provider: ProviderName | None = None
    image: Image | None = None
    network: NetworkSettings = NetworkSettings()


class WorkspaceSettings(Struct, frozen=True):
    dev: bool | None = None
    deps: bool | None = None
    git: bool | None = None
    tracked: bool | None = None
    with_paths: list[PathText] = field(default_factory=list, name="with")
    setup: str | None = None
    copy: CopyChoice | None = None


class Agent(WorkspaceSettings, frozen=True):
    provider: ProviderName | None = None
    image: Image | None = None
    network: NetworkSettings = NetworkSettings()
    command: list[str] | None = None
    environment: str | None = None
    isolation: Isolation | None = None
    env: list[Variable] = []
    home_copy: list[PathText] = []


class ProviderSwitch(Struct, frozen=True):
    enabled: bool | None = None


class SandboxSettings(Struct, frozen=True):
    provider: ProviderName | None = None
    image: Image | None = None
    isolation: Isolation | None = None
    env: list[Variable] = []
    home_copy: list[PathText] = []
    providers: dict[ProviderName, ProviderSwitch] = {}


class CheckpointSettings(Struct, frozen=True):
    max_size: Size = "2G"
    max_age: Age = "30d"


class Settings(Struct, frozen=True):
    sandbox: SandboxSettings = SandboxSettings()
    network: NetworkSettings = NetworkSettings()
    workspace: WorkspaceSettings = WorkspaceSettings()
    environments: dict[str, EnvironmentSettings] = {}
    agents: dict[str, Agent] = {}
    checkpoints: CheckpointSettings = CheckpointSettings()


class NetworkPolicy(Struct, frozen=True):
    default: Literal["allow", "deny"] | None = None
    allow: list[Host] | None = None
    deny: list[Host] = []


class SandboxFile(Struct, frozen=True, rename="camel"):
    type: SandboxType | None = None
    additional_readonly_paths: list[PathText] = []
    additional_readwrite_paths: list[PathText] | None = None
    disable_tmp_write: bool | None = None
    enable_shared_build_cache: bool | None = None
    network_policy: NetworkPolicy | None = None


class SandboxOptions(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the flags of `snap run` say. It outranks all settings but the administrator's.

    A path in `read_only` is absolute, below `~`, or relative to the project. `env` holds NAME or NAME=VALUE.
    The fields from `dev` on shape a new workspace, as the arguments of `Project.copy_in` do.
    """

    provider: ProviderName | None = None
    isolation: Isolation | None = None
    environment: str | None = None
    agent: str | None = None
    image: Image | None = None
    network: NetworkMode | None = None
    allow_hosts: list[Host] = []
    read_only: list[PathText] = []
    env: list[Variable] = []
    home_copy: list[PathText] = []
    allow_project_paths: bool | None = None
    dev: bool | None = None
    deps: bool | None = None
    git: bool | None = None
    tracked: bool | None = None
    with_paths: list[PathText] = field(default_factory=list, name="with")
    setup: str | None = None
    copy: CopyChoice | None = None
