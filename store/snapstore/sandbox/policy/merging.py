"""Merges the layers and the flags into one policy. It is pure: it reads no file and no variable."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar, get_args

from msgspec import structs

from snapstore.notices import Notice, notice
from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.model import (
    Grant,
    Layers,
    Network,
    Origin,
    Policy,
    SettingsLayer,
    Sourced,
    WorkspacePolicy,
    is_within,
)
from snapstore.sandbox.policy.schema import (
    Agent,
    NetworkMode,
    NetworkSettings,
    ProviderName,
    SandboxOptions,
    SandboxType,
    WorkspaceSettings,
)

T = TypeVar("T")

TYPES_BY_STRICTNESS: tuple[SandboxType, ...] = get_args(SandboxType)

_FLAGS = {"network.mode": "--network", "home_copy": "--home-copy"}
_WORKSPACE_KEYS = ("dev", "deps", "git", "tracked", "with", "setup", "copy")
_ALLOW_HOST = Origin("flags", key="--allow-host")


class _Level(NamedTuple):
    """One source of settings. It has the shape of an agent's table, which has every field."""

    values: Agent
    layer: SettingsLayer | None
    table: str = ""

    def origin(self, key: str) -> Origin:
        if self.layer is None:
            return Origin("flags", key=_FLAGS.get(key, f"--{key}"))
        if self.table == "sandbox" and key in _WORKSPACE_KEYS:
            return self.layer.in_settings(f"workspace.{key}")
        is_top_level = self.table == "sandbox" and key.startswith("network.")
        return self.layer.in_settings(key if is_top_level else f"{self.table}.{key}")


def merge(layers: Layers, options: SandboxOptions, flag_paths: tuple[Grant, ...] = ()) -> Policy:
    """`flag_paths` are `options.read_only`, resolved."""
    return _Merge(layers, options).policy(flag_paths)


def _settings_level(layer: SettingsLayer) -> _Level:
    sandbox = layer.settings.sandbox
    values = Agent(
        provider=sandbox.provider,
        image=sandbox.image,
        network=layer.settings.network,
        isolation=sandbox.isolation,
        env=sandbox.env,
        home_copy=sandbox.home_copy,
        **structs.asdict(layer.settings.workspace),
    )
    return _Level(values, layer, "sandbox")


def _levels(layers: Layers, options: SandboxOptions) -> list[_Level]:
    """Lowest priority first. The administrator's settings are defaults here; `_Merge` enforces limits."""
    agents = [
        _Level(layer.settings.agents[options.agent], layer, f"agents.{options.agent}")
        for layer in layers
        if options.agent in layer.settings.agents
    ]
    named = [level.values.environment for level in agents] + [options.environment]
    environment_name = next(filter(None, reversed(named)), None)
    environments = [
        _Level(Agent(**structs.asdict(found)), layer, f"environments.{environment_name}")
        for layer in layers
        if (found := layer.settings.environments.get(environment_name or "")) is not None
    ]
    flags = Agent(
        provider=options.provider,
        image=options.image,
        network=NetworkSettings(options.network),
        isolation=options.isolation,
        env=options.env,
        home_copy=options.home_copy,
        **{name: getattr(options, name) for name in WorkspaceSettings.__struct_fields__},
    )
    settings = map(_settings_level, (layers.administrator, layers.user, layers.project))
    return [*settings, *environments, *agents, _Level(flags, None)]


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
        provider = self._chosen(
            "provider", lambda level: level.provider, binding=lambda name: name != "local"
        )
        isolation = self._chosen("isolation", lambda level: level.isolation, binding=lambda v: v == "fresh")
        # Of two grants for one path the writable one counts, unless the other was typed just now.
        typed = {grant.real for grant in flag_paths}
        writable = tuple(grant for grant in self._writable(sandbox_type) if grant.real not in typed)
        read_only = [grant for layer in self._layers for grant in layer.read_only] + list(flag_paths)
        writable_places = {grant[:2] for grant in writable}
        return Policy(
            provider=provider,
            disabled=dict(self._disabled()),
            isolation=isolation or Sourced("reuse"),
            image=self._chosen("image", lambda level: level.image),
            command=self._chosen("command", lambda level: level.command),
            type=sandbox_type,
            required_isolation=self._required_isolation(),
            read_only=tuple(grant for grant in read_only if grant[:2] not in writable_places),
            writable=writable,
            no_temporary_writes=self._no_temporary_writes(),
            build_cache=self._build_cache(),
            network=self._network(),
            env=self._united("env", lambda level: level.env),
            home_copy=self._united("home_copy", lambda level: level.home_copy),
            workspace=self._workspace(),
            notices=tuple(self._notices),
        )

    def _chosen(
        self, key: str, field: Callable[[Agent], T | None], binding: Callable[[T], bool] = lambda _: False
    ) -> Sourced[T] | None:
        """The highest level's value, unless the administrator's is one that is `binding`."""
        given = [
            Sourced(value, level.origin(key))
            for level in self._levels
            if (value := field(level.values)) is not None
        ]
        if not given:
            return None
        is_bound = field(self._levels[0].values) is not None and binding(given[0].value)
        return self._overruled(given[-1], given[0]) if is_bound else given[-1]

    def _overruled(self, chosen: Sourced[T], ceiling: Sourced[T]) -> Sourced[T]:
        if chosen.value != ceiling.value and chosen.origin.layer != "built-in":
            message = f"{chosen.origin} is overruled by {ceiling.origin}"
            self._notices.append(notice("setting_overruled", message))
        return ceiling

    def _united(self, key: str, field: Callable[[Agent], list[str]]) -> tuple[Sourced[str], ...]:
        return tuple(
            Sourced(item, level.origin(key)) for level in self._levels for item in field(level.values)
        )

    def _workspace(self) -> WorkspacePolicy:
        git = self._switch("git", "dev") or Sourced(False)
        return WorkspacePolicy(
            deps=self._switch("deps", "dev") or Sourced(False),
            git=git,
            tracked=self._switch("tracked") or git,
            with_paths=self._united("with", lambda level: level.with_paths),
            setup=self._chosen("setup", lambda level: level.setup) or Sourced(""),
            copy=self._chosen("copy", lambda level: level.copy) or Sourced("auto"),
        )

    def _switch(self, *keys: str) -> Sourced[bool] | None:
        """Within a level, the first of `keys` that is given counts. The administrator's "off" stands."""
        given = [
            (level, Sourced(value, level.origin(key)))
            for level in self._levels
            for key in reversed(keys)
            if (value := getattr(level.values, key)) is not None
        ]
        ceilings = [switch for level, switch in given if level is self._levels[0]]
        if ceilings and not ceilings[-1].value:
            return self._overruled(given[-1][1], ceilings[-1])
        return given[-1][1] if given else None

    def _disabled(self) -> Iterator[tuple[ProviderName, Origin]]:
        for name in get_args(ProviderName):
            # The administrator's "off" stands; otherwise the highest layer that speaks decides.
            for layer in reversed(self._layers):
                switch = layer.settings.sandbox.providers.get(name)
                if switch is not None and switch.enabled is False:
                    yield name, layer.in_settings(f"sandbox.providers.{name}.enabled")
                    break
                if switch is not None and switch.enabled and layer is not self._administrator:
                    break

    def _type(self) -> Sourced[SandboxType]:
        chosen: Sourced[SandboxType] = Sourced("workspace_readwrite")
        for layer in self._layers:
            if layer.sandbox.type is None:
                continue
            given = Sourced(layer.sandbox.type, layer.in_sandbox_file("type"))
            if layer is not self._administrator:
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
        switch = administrator.settings.sandbox.providers.get("local")
        if switch is not None and switch.enabled is False:
            return administrator.in_settings("sandbox.providers.local.enabled")
        return None

    def _writable(self, sandbox_type: Sourced[SandboxType]) -> Iterator[Grant]:
        administrator = self._administrator
        has_ceiling = administrator.sandbox.additional_readwrite_paths is not None
        for grant in (grant for layer in self._layers for grant in layer.writable):
            if sandbox_type.value == "workspace_readonly":
                self._notices.append(
                    notice(
                        "setting_ignored",
                        f"{grant.origin} is ignored, since {sandbox_type.origin} makes the sandbox read-only",
                    )
                )
            elif has_ceiling and not any(is_within(grant.real, top.real) for top in administrator.writable):
                ceiling = administrator.in_sandbox_file("additionalReadwritePaths")
                self._notices.append(notice("setting_overruled", f"{grant.origin} is overruled by {ceiling}"))
            else:
                yield grant

    def _no_temporary_writes(self) -> Sourced[bool]:
        for layer in reversed(self._layers):
            if layer.sandbox.disable_tmp_write:
                return Sourced(True, layer.in_sandbox_file("disableTmpWrite"))
        return Sourced(False)

    def _build_cache(self) -> Sourced[bool]:
        for layer in reversed(self._layers):
            if (enabled := layer.sandbox.enable_shared_build_cache) is not None:
                return Sourced(enabled, layer.in_sandbox_file("enableSharedBuildCache"))
        return Sourced(False)

    def _network(self) -> Network:
        mode: Sourced[NetworkMode] = self._chosen(
            "network.mode", lambda level: level.network.mode, binding=lambda mode: mode == "block"
        ) or Sourced("allow_all")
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
        if ceiling.mode == "cidr_allow_list":
            origin = self._administrator.in_settings("network.allow")
            allow = self._listed("network.allow", ceiling.allow, origin)
            yield Sourced(Gate(allow, is_final=True), self._administrator.in_settings("network.mode"))
        chosen = self._chosen("network.allow", lambda level: level.network.allow)
        is_the_ceiling = ceiling.mode == "cidr_allow_list" and (
            chosen is None or chosen.origin == self._administrator.in_settings("network.allow")
        )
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
        origin = deciding[-1].in_sandbox_file("networkPolicy") if deciding else _ALLOW_HOST
        allows_by_default = bool(speaking) and not denying
        self._listed("networkPolicy.default", ["allow" if allows_by_default else "deny"], origin)

        ceiling = self._administrator.sandbox.network_policy
        is_final = ceiling is not None and (ceiling.allow is not None or ceiling.default == "deny")
        allow: tuple[str, ...] = ()
        deny: tuple[str, ...] = ()
        for layer, rules in speaking:
            deny += self._listed(
                "networkPolicy.deny", rules.deny, layer.in_sandbox_file("networkPolicy.deny")
            )
            allow += self._allowed(rules.allow, layer.in_sandbox_file("networkPolicy.allow"), is_final)
        allow += self._allowed(self._options.allow_hosts, _ALLOW_HOST, is_final)
        return Sourced(Gate(allow, deny, allows_by_default, is_final), origin)

    def _allowed(
        self, entries: list[str] | None, origin: Origin, only_administrator: bool
    ) -> tuple[str, ...]:
        if entries and only_administrator and origin.layer != "administrator":
            ceiling = self._administrator.in_sandbox_file("networkPolicy")
            self._notices.append(notice("setting_overruled", f"{origin} is overruled by {ceiling}"))
            return ()
        return self._listed("networkPolicy.allow", entries, origin)

    def _listed(self, key: str, entries: list[str] | None, origin: Origin) -> tuple[str, ...]:
        self._entries += [(key, Sourced(entry, origin)) for entry in entries or ()]
        return tuple(entries or ())
