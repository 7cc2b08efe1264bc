from hypothesis import given, settings
from hypothesis import strategies as st

from snapstore.sandbox.policy import hosts
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.merging import TYPES_BY_STRICTNESS, merge
from snapstore.sandbox.policy.model import Grant, Layers, Origin, SettingsLayer, is_within
from snapstore.sandbox.policy.openings import openings
from snapstore.sandbox.policy.schema import (
    Agent,
    EnvironmentSettings,
    NetworkPolicy,
    NetworkSettings,
    ProviderSwitch,
    SandboxFile,
    SandboxOptions,
    SandboxSettings,
    Settings,
    WorkspaceSettings,
)
from snapstore.sandbox.providers import mounts
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.providers.local import Local
from support.files import EMPTY_FOLDER, scratch, write

PROVIDERS = ["local", "bwrap", "landlock", "docker", "daytona"]
RANGES = ["93.184.216.0/24", "10.0.0.0/8", "127.0.0.1", "0.0.0.0/0"]
ENTRIES = ["example.com", "*.example.com", "example.org", "*", *RANGES]
PATHS = ["/a", "/a/b", "/ab", "/c"]
CONNECTIONS = [
    (host, hosts.as_address(address))
    for host in ("example.com", "www.example.com", "example.org")
    for address in ("93.184.216.34", "93.184.217.1", "10.1.1.1", "127.0.0.1")
]


def maybe(*values):
    return st.sampled_from([None, *values])


def some(values):
    return st.lists(st.sampled_from(values), max_size=2)


providers, isolations = maybe(*PROVIDERS), maybe("reuse", "fresh")
modes = maybe("allow_all", "block", "cidr_allow_list")
networks = st.builds(NetworkSettings, modes, st.none() | some(RANGES))
switches = dict.fromkeys(["dev", "deps", "git", "tracked"], maybe(True, False))
settings_files = st.builds(
    Settings,
    st.builds(
        SandboxSettings,
        provider=providers,
        isolation=isolations,
        providers=st.dictionaries(st.sampled_from(PROVIDERS), st.builds(ProviderSwitch, maybe(True, False))),
    ),
    networks,
    st.builds(WorkspaceSettings, **switches),
    st.dictionaries(st.just("e"), st.builds(EnvironmentSettings, provider=providers, network=networks)),
    st.dictionaries(
        st.just("a"),
        st.builds(
            Agent,
            provider=providers,
            network=networks,
            isolation=isolations,
            environment=maybe("e"),
            **switches,
        ),
    ),
)
sandbox_files = st.builds(
    SandboxFile,
    maybe(*TYPES_BY_STRICTNESS),
    some(PATHS),
    st.none() | some(PATHS),
    maybe(True, False),
    maybe(True, False),
    st.none() | st.builds(NetworkPolicy, maybe("allow", "deny"), st.none() | some(ENTRIES), some(ENTRIES)),
)
flags = st.builds(
    SandboxOptions,
    provider=providers,
    isolation=isolations,
    environment=maybe("e"),
    agent=maybe("a"),
    network=modes,
    allow_hosts=some(ENTRIES),
    **switches,
)


def layer(name, settings=Settings(), sandbox=SandboxFile()):  # noqa: B008
    def grants(paths):
        return tuple(Grant(path, path, Origin(name, "file")) for path in paths or ())

    paths = grants(sandbox.additional_readonly_paths), grants(sandbox.additional_readwrite_paths)
    return SettingsLayer(name, settings, sandbox, f"{name}.toml", f"{name}.json", *paths)


all_layers = st.builds(
    Layers, *(st.builds(layer, st.just(name), settings_files, sandbox_files) for name in Layers._fields)
)


def allowed(policy):
    if policy.network.is_blocked:
        return set()
    return {pair for pair in CONNECTIONS if hosts.refusal(policy.network.gates, *pair) is None}


def passing(*lists, **more):
    return {pair for pair in CONNECTIONS if hosts.Gate(*map(tuple, lists), **more).refusal(*pair) is None}


@settings(max_examples=6 * settings().max_examples)
@given(all_layers, flags)
def test_nothing_loosens_the_administrators_layer(layers, options):
    policy = merge(layers, options)
    sandbox, chosen, network = (
        layers.administrator.sandbox,
        *(getattr(layers.administrator.settings, table) for table in ("sandbox", "network")),
    )
    if sandbox.type:
        assert TYPES_BY_STRICTNESS.index(policy.type.value) <= TYPES_BY_STRICTNESS.index(sandbox.type)
    if sandbox.additional_readwrite_paths is not None:
        for grant in policy.writable:
            assert any(is_within(grant.real, top) for top in sandbox.additional_readwrite_paths)
    assert policy.no_temporary_writes.value or not sandbox.disable_tmp_write
    assert not policy.build_cache.value or sandbox.enable_shared_build_cache is not False
    assert policy.isolation.value == "fresh" or chosen.isolation != "fresh"
    ceiling = layers.administrator.settings.workspace
    for name in ("deps", "git", "tracked"):
        own = getattr(ceiling, name)
        if own is False or (own is None and ceiling.dev is False and name != "tracked"):
            assert not getattr(policy.workspace, name).value
    assert chosen.provider in (None, "local", policy.provider and policy.provider.value)
    assert {name for name, switch in chosen.providers.items() if switch.enabled is False} <= set(
        policy.disabled
    )
    if network.mode in ("block", "cidr_allow_list"):
        assert allowed(policy) <= passing((network.allow or ()) if network.mode != "block" else ())
    if rules := sandbox.network_policy:
        assert allowed(policy) <= passing(["0.0.0.0/0"], rules.deny)
        if rules.allow is not None or rules.default == "deny":
            ceiling = passing(rules.allow or (), rules.deny, allows_by_default=rules.default == "allow")
            assert allowed(policy) <= ceiling
    confines = sandbox.type not in (None, "insecure_none") or sandbox.disable_tmp_write or rules
    if confines or network.mode in ("block", "cidr_allow_list"):
        assert list(Local().unenforceable(policy))


@settings(max_examples=6 * settings().max_examples)
@given(all_layers, flags)
def test_a_project_loosens_nothing_without_a_question(layers, options):
    policy, without = (
        merge(layers, options),
        merge(layers._replace(project=SettingsLayer("project")), options),
    )
    if not openings(policy, without):
        assert allowed(policy) <= allowed(without)
        assert {g.real for g in policy.writable} <= {g.real for g in without.writable}
        assert {g.real for g in policy.read_only} <= {g.real for g in without.read_only + without.writable}
        assert TYPES_BY_STRICTNESS.index(policy.type.value) <= TYPES_BY_STRICTNESS.index(without.type.value)
        assert policy.no_temporary_writes.value >= without.no_temporary_writes.value
        for name in ("deps", "git", "tracked"):
            assert getattr(policy.workspace, name).value <= getattr(without.workspace, name).value


PLACES = ["", "work", "work/app", "work/app/src", "data", "data/store", "data/store/packs", "data/more"]


@given(st.lists(st.tuples(st.sampled_from(PLACES), st.booleans(), st.booleans()), max_size=4), st.booleans())
def test_no_path_makes_the_project_writable_or_the_store_visible(paths, is_insecure):
    with scratch() as (top, _):
        write(top, dict.fromkeys([*PLACES[1:], "home/app"], EMPTY_FOLDER))
        places = Places(str(top / "work/app"), str(top / "data/store"))
        granted = {True: [], False: []}
        for path, is_writable, is_elsewhere in paths:
            place = f"../at-{path.replace('/', '-')}" if is_elsewhere else str(top / path)
            granted[is_writable].append(Grant(str(top / path), place, Origin("user")))
        sandbox = SandboxFile(type="insecure_none" if is_insecure else None)
        user = SettingsLayer(
            "user", sandbox=sandbox, read_only=tuple(granted[False]), writable=tuple(granted[True])
        )
        site = SandboxPaths(str(top / "home/app"), str(top / "home"), "", places)
        planned = mounts.plan(merge(Layers(user), SandboxOptions()), site, [str(top / "data")])
        for place, mount in planned.items():
            for guarded in (
                top / "work/app",
                top / "work/app/src",
                top / "data/store",
                top / "data/store/packs",
            ):
                if mount.kind == "bind" and guarded.is_relative_to(mount.source):
                    inside = f"{place}/{guarded.relative_to(mount.source)}".removesuffix("/.")
                    decisive = planned[mounts.innermost(planned, inside)]
                    assert not (decisive.writable and decisive.kind == "bind")
                    assert decisive.kind == "empty" or "store" not in guarded.parts


def test_each_field_resolves_on_its_own():
    user = Settings(
        SandboxSettings(provider="bwrap", isolation="fresh", image="user"),
        environments={"offline": EnvironmentSettings("docker", "environment", NetworkSettings("block"))},
        agents={"qa": Agent(image="agent", command=["pytest"], environment="offline")},
    )
    layers = Layers(layer("user", user), layer("project", Settings(SandboxSettings(isolation="reuse"))))
    policy = merge(layers, SandboxOptions(agent="qa", network="allow_all"))
    chosen = (policy.provider, policy.image, policy.isolation, policy.network.mode)
    assert [(value, str(origin)) for value, origin in chosen] == [
        ("docker", "environments.offline.provider in user.toml"),
        ("agent", "agents.qa.image in user.toml"),
        ("reuse", "sandbox.isolation in project.toml"),
        ("allow_all", "--network"),
    ]


def test_lists_unite_until_the_administrator_gives_one():
    def with_rules(name, **rules):
        return layer(name, sandbox=SandboxFile(network_policy=NetworkPolicy(**rules)))

    user, project = (
        with_rules("user", default="allow", allow=["a"]),
        with_rules("project", allow=["b"], deny=["x"]),
    )
    options = SandboxOptions(allow_hosts=["c"])
    united = merge(Layers(user, project, with_rules("administrator", deny=["y"])), options)
    assert united.network.gates == [hosts.Gate(("a", "b", "c"), ("x", "y"))]
    replaced = merge(Layers(user, project, with_rules("administrator", allow=["d"])), options)
    assert replaced.network.gates == [hosts.Gate(("d",), ("x",), is_final=True)]
    said = "--allow-host is overruled by networkPolicy in administrator.json"
    assert ("setting_overruled", said) in [(item.kind, item.message) for item in replaced.notices]
