"""Merges the layers and the flags into one policy. It is pure: it reads no file and no variable."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeVar, get_args

from msgspec import Struct, structs

from snapstore.agents import AGENTS
from snapstore.notices import Notice, notice
from snapstore.sandbox.policy import schema
from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.model import (
    Grant,
    Layers,
    Network,
    Origin,
    Policy,
    Sourced,
    WorkspacePolicy,
    is_within,
)
from snapstore.sandbox.policy.schema import NetworkMode, ProviderName, SandboxOptions, SandboxType

T = TypeVar("T")

TYPES_BY_STRICTNESS: tuple[SandboxType, ...] = get_args(SandboxType)

_ALLOW_HOST = Origin("flags", key="--allow-host")

_Level = dict[str, Sourced[Any]]
"""What one source of settings gives, by the last part of each key."""


def merge(layers: Layers, options: SandboxOptions, flag_paths: tuple[Grant, ...] = ()) -> Policy:
    """`flag_paths` are `options.read_only`, resolved."""
    return _Merge(layers, options).policy(flag_paths)


def _level(table: Struct, origin: Origin) -> _Level:
    level: _Level = {}
    for name, value in zip(table.__struct_encode_fields__, structs.astuple(table), strict=True):
        key = "--" + name.replace("_", "-") if origin.layer == "flags" else f"{origin.key}.{name}".lstrip(".")
        if isinstance(value, schema.NetworkSettings):
            level |= _level(value, origin._replace(key=key))
        elif value is not None:
            level["mode" if key == "--network" else name] = Sourced(value, origin._replace(key=key))
    return level


def _levels(layers: Layers, options: SandboxOptions) -> list[_Level]:
    """Lowest priority first. The administrator's settings are defaults here; `_Merge` enforces limits."""

    def named(group: str, name: str | None) -> list[_Level]:
        tables = ((layer, getattr(layer.settings, group).get(name)) for layer in layers)
        return [_level(table, layer.in_settings(f"{group}.{name}")) for layer, table in tables if table]

    settings = [
        _level(layer.settings.sandbox, layer.in_settings("sandbox"))
        | _level(layer.settings.network, layer.in_settings("network"))
        | _level(layer.settings.workspace, layer.in_settings("workspace"))
        for layer in (layers.administrator, layers.user, layers.project)
    ]
    highest = [*named("agents", options.agent), _level(options, Origin("flags"))]
    names = [level["environment"].value for level in highest if "environment" in level]
    # These have keys of their own, and the administrator's comes last.
    sandbox_files = [_level(layer.sandbox, layer.in_sandbox_file("")) for layer in layers]
    environments = named("environments", next(filter(None, reversed(names)), ""))
    return [settings[0], _preset(options.agent), *settings[1:], *environments, *highest, *sandbox_files]


def _preset(name: str | None) -> _Level:
    """A built-in agent's settings give way to all that the user has written."""
    if name is None or name not in AGENTS:
        return {}
    preset, origin = AGENTS[name].preset, Origin("built-in", key=f"--agent {name}")
    variables = [*preset.key_variables, *preset.passed_variables]
    values = {"command": [preset.program], "dev": True, "env": variables}
    return {key: Sourced(value, origin) for key, value in values.items()}


class _Merge:
    def __init__(self, layers: Layers, options: SandboxOptions) -> None:
        self._layers = layers
        self._administrator = layers.administrator
        self._options = options
        self._levels = _levels(layers, options)
        self._notices: list[Notice] = []
        self._entries: list[tuple[str, Sourced[str]]] = []

    def policy(self, flag_paths: tuple[Grant, ...]) -> Policy:
        sandbox_type = self._type()
        provider = self._chosen("provider", binding=lambda name: name != "local")
        isolation = self._chosen("isolation", binding=lambda value: value == "fresh")
        # Of two grants for one path the writable one counts, unless the other was typed just now.
        typed = {grant.real for grant in flag_paths}
        writable = tuple(grant for grant in self._writable(sandbox_type) if grant.real not in typed)
        read_only = [grant for layer in self._layers for grant in layer.read_only] + list(flag_paths)
        writable_places = {grant[:2] for grant in writable}
        bans = [given for given in self._given("disableTmpWrite") if given.value]
        return Policy(
            provider=provider,
            disabled=dict(self._disabled()),
            isolation=isolation or Sourced("reuse"),
            image=self._chosen("image"),
            command=self._chosen("command"),
            type=sandbox_type,
            required_isolation=self._required_isolation(),
            read_only=tuple(grant for grant in read_only if grant[:2] not in writable_places),
            writable=writable,
            no_temporary_writes=bans[-1] if bans else Sourced(False),
            build_cache=self._chosen("enableSharedBuildCache") or Sourced(False),
            network=self._network(),
            env=self._united("env"),
            home_copy=self._united("home_copy"),
            workspace=self._workspace(),
            notices=tuple(self._notices),
            agent=AGENTS.get(self._options.agent or ""),
        )

    def _given(self, *keys: str) -> list[Sourced[Any]]:
        """The last counts most. Within a level, that is the first of `keys`."""
        return [level[key] for level in self._levels for key in reversed(keys) if key in level]

    def _chosen(self, *keys: str, binding: Callable[[Any], bool] = lambda _: False) -> Sourced[Any] | None:
        """The highest level's value, unless the administrator's is one that is `binding`."""
        if not (given := self._given(*keys)):
            return None
        ceiling = next((self._levels[0][key] for key in keys if key in self._levels[0]), None)
        return self._overruled(given[-1], ceiling) if ceiling and binding(ceiling.value) else given[-1]

    def _overruled(self, chosen: Sourced[T], ceiling: Sourced[T]) -> Sourced[T]:
        if chosen.value != ceiling.value and chosen.origin.layer != "built-in":
            self._note_overruled(chosen.origin, ceiling.origin)
        return ceiling

    def _note_overruled(self, origin: Origin, ceiling: Origin) -> None:
        self._notices.append(notice("setting_overruled", f"{origin} is overruled by {ceiling}"))

    def _united(self, key: str) -> tuple[Sourced[str], ...]:
        return tuple(Sourced(item, origin) for items, origin in self._given(key) for item in items)

    def _workspace(self) -> WorkspacePolicy:
        switch = partial(self._chosen, binding=lambda is_on: not is_on)
        git = switch("git", "dev") or Sourced(False)
        return WorkspacePolicy(
            deps=switch("deps", "dev") or Sourced(False),
            git=git,
            tracked=switch("tracked") or git,
            with_paths=self._united("with"),
            setup=self._chosen("setup") or Sourced(""),
            copy=self._chosen("copy") or Sourced("auto"),
        )

    def _disabled(self) -> Iterator[tuple[ProviderName, Origin]]:
        for name in get_args(ProviderName):
            # The administrator's "off" stands; otherwise the highest layer that speaks decides.
            for layer in reversed(self._layers):
                enabled = layer.settings.sandbox.providers.get(name, schema.ProviderSwitch()).enabled
                if enabled is False:
                    yield name, layer.in_settings(f"sandbox.providers.{name}.enabled")
                    break
                if enabled and layer is not self._administrator:
                    break

    def _type(self) -> Sourced[SandboxType]:
        chosen: Sourced[SandboxType] = Sourced("workspace_readwrite")
        for given in self._given("type"):
            if given.origin.layer != "administrator":
                chosen = given
            elif TYPES_BY_STRICTNESS.index(given.value) <= TYPES_BY_STRICTNESS.index(chosen.value):
                chosen = self._overruled(chosen, given)
        return chosen

    def _required_isolation(self) -> Origin | None:
        administrator = self._administrator
        if administrator.sandbox.type not in (None, "insecure_none"):
            return administrator.in_sandbox_file("type")
        if administrator.sandbox.additional_readwrite_paths is not None:
            return administrator.in_sandbox_file("additionalReadwritePaths")
        if administrator.settings.sandbox.provider not in (None, "local"):
            return administrator.in_settings("sandbox.provider")
        disabling = dict(self._disabled()).get("local")
        return disabling if disabling and disabling.layer == "administrator" else None

    def _writable(self, sandbox_type: Sourced[SandboxType]) -> Iterator[Grant]:
        administrator = self._administrator
        has_ceiling = administrator.sandbox.additional_readwrite_paths is not None
        for grant in (grant for layer in self._layers for grant in layer.writable):
            if sandbox_type.value == "workspace_readonly":
                message = (
                    f"{grant.origin} is ignored, since {sandbox_type.origin} makes the sandbox read-only"
                )
                self._notices.append(notice("setting_ignored", message))
            elif has_ceiling and not is_within(grant.real, *(top.real for top in administrator.writable)):
                self._note_overruled(grant.origin, administrator.in_sandbox_file("additionalReadwritePaths"))
            else:
                yield grant

    def _network(self) -> Network:
        mode = self._chosen("mode", binding=lambda value: value == "block") or Sourced("allow_all")
        if mode.value == "block":
            if self._options.allow_hosts:
                message = f"{_ALLOW_HOST} is ignored, since {mode.origin} blocks the network"
                self._notices.append(notice("setting_ignored", message))
            return Network(mode)
        ranges = tuple(self._range_gates(mode))
        if ranges and mode.value == "allow_all":
            mode = self._overruled(mode, Sourced("cidr_allow_list", ranges[0].origin))
        hosts = self._host_gate(flags_have_a_list=any(not gate.value.is_final for gate in ranges))
        return Network(mode, ranges, hosts, tuple(self._entries))

    def _range_gates(self, mode: Sourced[NetworkMode]) -> Iterator[Sourced[Gate]]:
        ceiling = self._administrator.settings.network
        origin = self._administrator.in_settings("network.allow")
        if ceiling.mode == "cidr_allow_list":
            allow = self._listed("network.allow", ceiling.allow, origin)
            yield Sourced(Gate(allow, is_final=True), self._administrator.in_settings("network.mode"))
        chosen = self._chosen("allow")
        is_the_ceiling = ceiling.mode == "cidr_allow_list" and (chosen is None or chosen.origin == origin)
        if chosen is not None and mode.origin.layer == "built-in":
            message = f'{chosen.origin} is ignored without mode = "cidr_allow_list"'
            self._notices.append(notice("setting_ignored", message))
        if mode.value == "cidr_allow_list" and not is_the_ceiling:
            allow = self._listed("network.allow", chosen.value, chosen.origin) if chosen else ()
            allow += self._listed("network.allow", self._options.allow_hosts, _ALLOW_HOST)
            yield Sourced(Gate(allow), mode.origin)

    def _host_gate(self, *, flags_have_a_list: bool) -> Sourced[Gate] | None:
        speaking = [(layer, rules) for layer in self._layers if (rules := layer.sandbox.network_policy)]
        if not speaking and (flags_have_a_list or not self._options.allow_hosts):
            return None
        denying = [layer for layer, rules in speaking if rules.default != "allow"]
        deciding = denying or [layer for layer, _ in speaking]
        if self._options.allow_hosts and not (flags_have_a_list or denying):
            deciding = [layer for layer in deciding if not layer.only_limits]
        origin = deciding[-1].in_sandbox_file("networkPolicy") if deciding else _ALLOW_HOST
        allows_by_default = bool(deciding) and not denying
        self._listed("networkPolicy.default", ["allow" if allows_by_default else "deny"], origin)

        ceiling = self._administrator.sandbox.network_policy
        is_final = ceiling is not None and (ceiling.allow is not None or ceiling.default == "deny")

        def allowed(entries: list[str] | None, source: Origin) -> tuple[str, ...]:
            if entries and is_final and source.layer != "administrator":
                self._note_overruled(source, self._administrator.in_sandbox_file("networkPolicy"))
                return ()
            return self._listed("networkPolicy.allow", entries, source)

        allow: tuple[str, ...] = ()
        deny: tuple[str, ...] = ()
        for layer, rules in speaking:
            key = "networkPolicy.deny"
            deny += self._listed(key, rules.deny, layer.in_sandbox_file(key))
            allow += allowed(rules.allow, layer.in_sandbox_file("networkPolicy.allow"))
        allow += allowed(self._options.allow_hosts, _ALLOW_HOST)
        return Sourced(Gate(allow, deny, allows_by_default, is_final), origin)

    def _listed(self, key: str, entries: list[str] | None, origin: Origin) -> tuple[str, ...]:
        self._entries += [(key, Sourced(entry, origin)) for entry in entries or ()]
        return tuple(entries or ())
