"""From the files and the flags to a policy with a provider that enforces it, or a refusal."""

import os
from typing import TYPE_CHECKING, NamedTuple

from msgspec import structs

from snapstore import platforms
from snapstore.agents import AGENTS
from snapstore.errors import InputError, MachineError
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable
from snapstore.remedies import Remedy, use_option
from snapstore.sandbox import typed_files
from snapstore.sandbox.agents import settings
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.merging import merge
from snapstore.sandbox.policy.model import Grant, Layers, Origin, Policy, Sourced, is_within
from snapstore.sandbox.policy.openings import openings, workspace_openings
from snapstore.sandbox.policy.schema import ProviderName, SandboxOptions
from snapstore.sandbox.providers.interface import Provider

if TYPE_CHECKING:
    from snapstore.sandbox.guest.engine import Engine

GUEST_PROVIDERS = ("docker", "daytona")

_ONLY_BY_THE_USER = {
    "daytona": ("a cloud provider", "sends the project there"),
    "local": ("to run without isolation", "does that, and another provider overrides the setting"),
}
_FLAGS = {
    "allow_hosts": "--allow-host",
    "read_only": "--ro",
    "env": "--env",
    "home_copy": "--home-copy",
    "with": "--with",
}


class Resolution(NamedTuple):
    policy: Policy
    """After `resolve` it names its provider, and `home_copy` holds existing paths, relative to the home."""
    openings: list[Sourced[str]]
    project_digest: bytes
    refusal: InputError | None = None
    """Why no command can start, if no provider was named and none works."""

    @property
    def provider_name(self) -> ProviderName:
        assert self.policy.provider is not None
        return self.policy.provider.value

    @property
    def is_guest(self) -> bool:
        return self.provider_name in GUEST_PROVIDERS

    @property
    def provider(self) -> Provider:
        return provider_named(self.provider_name)


def provider_named(name: str) -> Provider:
    if name == "local":
        from snapstore.sandbox.providers.local import Local

        return Local()
    if name == "bwrap":
        from snapstore.sandbox.providers.bubblewrap import Bubblewrap

        return Bubblewrap()
    if name == "landlock":
        from snapstore.sandbox.providers.landlock import Landlock

        return Landlock()
    if name == "seatbelt":
        from snapstore.sandbox.providers.seatbelt import Seatbelt

        return Seatbelt()
    return engine_named(name)


def engine_named(name: str) -> "Engine":
    if name == "docker":
        from snapstore.sandbox.providers.docker import Docker

        return Docker()
    if name == "daytona":
        from snapstore.sandbox.providers.daytona import Daytona

        return Daytona()
    raise InputError("newer_format", f"this version has no provider {name}", "upgrade snapstore")


def disabled_providers(places: Places) -> set[str]:
    """The providers that any layer disables. A project's settings can only add to them."""
    policy, without = _with_and_without_project(loading.load(places, []), SandboxOptions())
    return {*policy.disabled, *without.disabled}


def checked(options: SandboxOptions) -> SandboxOptions:
    """Validates and normalises the options, since msgspec does not check a struct that code builds."""
    given = {field.encode_name: _plain(getattr(options, field.name)) for field in structs.fields(options)}
    decoder = typed_files.Decoder("the sandbox options", kind="usage", flags=_FLAGS)
    return decoder.decode(given, SandboxOptions)


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return value


def overlaid(options: SandboxOptions, later: SandboxOptions) -> SandboxOptions:
    """Lays later options over earlier ones: lists are joined, and other values are replaced."""
    fields = structs.asdict(checked(options))
    if later.dev is not None:
        fields.update(deps=None, git=None)
    for name, value in structs.asdict(checked(later)).items():
        if value is not None:
            fields[name] = list(dict.fromkeys(fields[name] + value)) if isinstance(value, list) else value
    return SandboxOptions(**fields)


def without_missing_paths(options: SandboxOptions, project: str) -> SandboxOptions:
    """For options that were typed for an earlier command, whose paths may have gone since."""

    def existing(paths: list[str], start: str) -> list[str]:
        return [path for path in paths if os.path.exists(os.path.join(start, os.path.expanduser(path)))]

    read_only, home_copy = existing(options.read_only, project), existing(options.home_copy, loading.home())
    return structs.replace(options, read_only=read_only, home_copy=home_copy)


def resolve_workspace(places: Places, options: SandboxOptions) -> Resolution:
    """For a workspace that has no command yet. It names no provider, and the project can only tighten it."""
    layers = loading.load(places, [])
    policy, without = _with_and_without_project(layers, options)
    isolation = without.isolation if without.isolation.value == "fresh" else policy.isolation
    opened = list(workspace_openings(policy.workspace, without.workspace))
    return Resolution(policy._replace(isolation=isolation), opened, layers.project.digest)


def command_of(places: Places, options: SandboxOptions) -> list[str]:
    """The agent's command. Raises if the options name an agent or an environment that does not exist."""
    layers = loading.load(places, [])
    _check_names(layers, options)
    command = merge(layers, options).command
    return command.value if command else []


def resolve(places: Places, options: SandboxOptions, workspace: bytes | None = None) -> Resolution:
    """A run's `workspace` may hold other settings for its agent than the project, as from another branch."""
    notices: list[Notice] = []
    layers = loading.load(places, notices)
    _check_names(layers, options)
    flag_paths = tuple(loading.grants(options.read_only, Origin("flags", key="--ro"), places, notices))
    policy, without = _with_and_without_project(layers, options, *flag_paths)
    chosen, users_own = policy.provider, without.provider and without.provider.value
    if chosen and chosen.value in _ONLY_BY_THE_USER and users_own != chosen.value:
        what, effect = _ONLY_BY_THE_USER[chosen.value]
        message = f"a project's own files cannot choose {what}, as {chosen.origin} does"
        raise InputError("untrusted", message, use_option(effect, provider=chosen.value))
    opened = openings(policy, without)
    if policy.agent:
        opened += settings.project_openings(policy.agent, places.project)
    if policy.agent and workspace:
        found = settings.project_openings(policy.agent, os.fsdecode(workspace), is_workspace=True)
        opened = list(dict.fromkeys([*opened, *found]))
    home_copy = _existing_copies(policy, places, notices)
    provider, refusal = (policy.provider, None) if policy.provider else default_provider(policy)
    if options.image and provider.value not in GUEST_PROVIDERS:
        if options.provider is None:
            message = f"the provider {provider.value} cannot use the image {printable(options.image)}"
            raise InputError("usage", message, use_option("runs the command in it", provider="docker"))
        notices.append(notice("setting_ignored", f"--image is ignored under the provider {provider.value}"))
    policy = policy._replace(provider=provider, home_copy=home_copy, notices=(*notices, *policy.notices))
    return Resolution(policy, opened, layers.project.digest, refusal)


def check_usable(resolution: Resolution, *, dry_run: bool = False) -> None:
    """Raises if the provider is disabled or cannot enforce the policy. A dry run counts as `local`."""
    policy, name = resolution.policy, resolution.provider_name
    if resolution.refusal is not None:
        raise resolution.refusal
    switched: ProviderName = "local" if dry_run else name
    if origin := policy.disabled.get(switched):
        hint = (
            "a dry run counts as the provider local; enable that provider to allow it"
            if switched != name
            else use_option("chooses another", provider=...)
        )
        raise InputError("provider_disabled", f"the provider {switched} is disabled by {origin}", hint)
    for what, origin in resolution.provider.unenforceable(policy):
        message = f"the provider {name} cannot enforce {what}, which {origin} asks for"
        hint = "change that setting"
        raise InputError("unenforceable", message, hint, use_option("chooses another provider", provider=...))


def _with_and_without_project(layers: Layers, options: SandboxOptions, *paths: Grant) -> list[Policy]:
    return [merge(each, options, paths) for each in (layers, layers._replace(project=Layers().project))]


def _check_names(layers: Layers, options: SandboxOptions) -> None:
    agents = {*AGENTS, *(name for layer in layers for name in layer.settings.agents)}
    environments = {name for layer in layers for name in layer.settings.environments}
    wanted = [("agent", options.agent, agents, ""), ("environment", options.environment, environments, "")]
    for layer in layers:
        if (agent := layer.settings.agents.get(options.agent or "")) is not None:
            origin = layer.in_settings(f"agents.{options.agent}.environment")
            wanted.append(("environment", agent.environment, environments, f", which {origin} names"))
    for kind, name, known, remark in wanted:
        if name is not None and name not in known:
            define = f"define it as [{kind}s.{printable(name)}] in {loading.user_folder()}/settings.toml"
            hints = [typed_files.nearest(name, sorted(known))] if known else []
            hints += [define] if known <= AGENTS.keys() else []
            raise InputError("usage", f"there is no {kind} {printable(name)}{remark}", *hints)


def _existing_copies(policy: Policy, places: Places, notices: list[Notice]) -> tuple[Sourced[str], ...]:
    home, copies = loading.home(), {}
    for path, origin in policy.home_copy:
        source = os.path.normpath(os.path.join(home, os.path.expanduser(path)))
        if source == home or not is_within(source, home) or is_within(os.path.realpath(source), places.store):
            message = f"{origin}: {printable(path)} is not a part of your home that can be copied"
            remedy = use_option("lets the sandbox read a path elsewhere", read_only=...)
            raise InputError("usage", message, "name a path below `~`", remedy)
        if os.path.isfile(source) or os.path.isdir(source):
            copies[os.path.relpath(source, home)] = origin
        else:
            loading.note_missing(path, origin, notices)
    return tuple(Sourced(*item) for item in copies.items())


def default_provider(policy: Policy) -> tuple[Sourced[ProviderName], InputError | None]:
    """The first that works here. If none does, also the error that says how to get one."""
    is_users_choice = policy.type.value == "insecure_none" and policy.type.origin.layer != "project"
    if (
        is_users_choice
        and "local" not in policy.disabled
        and not any(provider_named("local").unenforceable(policy))
    ):
        return Sourced("local", policy.type.origin), None
    candidates: tuple[ProviderName, ...] = ("seatbelt",) if platforms.IS_MACOS else ("bwrap", "landlock")
    causes, ways = [], list[Remedy | str]()
    for name in candidates:
        if origin := policy.disabled.get(name):
            causes.append(f"{name} is disabled by {origin}")
            continue
        try:
            provider_named(name).check_working()
        except MachineError as error:
            causes.append(error.message)
            ways += error.remedies
            continue
        if (lacking := next(provider_named(name).unenforceable(policy), None)) is None or not causes:
            return Sourced(name), None
        causes.append(f"{name} cannot enforce {lacking.value}, which {lacking.origin} asks for")
    ways.append(use_option("isolates the command in a container", provider="docker", image=...))
    if "local" not in policy.disabled and not any(provider_named("local").unenforceable(policy)):
        ways.append(use_option("runs it on a copy, with all of your rights", provider="local"))
    message = f"nothing here can isolate the command: {'; '.join(causes)}"
    return Sourced(candidates[0]), InputError("unenforceable", message, *ways)
