"""A task's policy on its way to a node: what the driver refuses to send, and what the node makes of it."""

import io
import os
import socket
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import psutil
from msgspec.structs import replace

from snapstore.errors import InputError, limit_passed
from snapstore.history.projects import ProjectRef
from snapstore.objects import disk
from snapstore.objects.paths import printable
from snapstore.operations.runs import agent_jobs, policies
from snapstore.remedies import Remedy, use_option
from snapstore.sandbox import home, home_copies, resolution
from snapstore.sandbox.agents import settings
from snapstore.sandbox.policy import hosts, loading
from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.merging import merge
from snapstore.sandbox.policy.model import (
    BUILT_IN,
    Grant,
    Layers,
    Network,
    Origin,
    Policy,
    SettingsLayer,
    Sourced,
    is_within,
)
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.providers.interface import harmless
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session

_MOST_HOME_BYTES = 32 << 20
_LOOPBACK = ("127.0.0.0/8", "::1")
_RAY = Origin("built-in", key="--ray")


class PortablePolicy(NamedTuple):
    policy: Policy
    """Its variables have their values. It names no provider if each node is to choose its own."""
    layers: Layers
    options: SandboxOptions
    """What it was merged from, so that a node can hold it against its own administrator's settings."""
    trusted: frozenset[str] = frozenset()
    """What the project's own files may let the command do."""
    home_paths: tuple[str, ...] = ()
    home_tar: bytes = b""
    """What the sandbox's home gets from the driver's."""

    @property
    def for_check(self) -> "PortablePolicy":
        """Without what makes no difference to whether a node can enforce it."""
        workspace = self.policy.workspace._replace(setup=Sourced(""))
        policy = self.policy._replace(env=(), command=None, home_copy=(), notices=(), workspace=workspace)
        return PortablePolicy(policy, self.layers, self.options)

    def closed_to(self, addresses: Iterable[str]) -> "PortablePolicy":
        """No list of hosts opens the way to these, where Ray listens."""
        network, denied = self.policy.network, (*_LOOPBACK, *addresses)

        def closed(gate: Sourced[Gate]) -> Sourced[Gate]:
            return Sourced(gate.value._replace(deny=(*gate.value.deny, *denied)), gate.origin)

        ranges = tuple(map(closed, network.ranges))
        network = network._replace(ranges=ranges, hosts=network.hosts and closed(network.hosts))
        return self._replace(policy=self.policy._replace(network=network))


def own_addresses() -> list[str]:
    found = (each for group in psutil.net_if_addrs().values() for each in group)
    internet = (each.address for each in found if each.family in (socket.AF_INET, socket.AF_INET6))
    return [hosts.usual_host(address.partition("%")[0]) for address in internet]


def for_nodes(session: Session, project: ProjectRef, options: SandboxOptions) -> PortablePolicy:
    """On the driver. Raises if the policy asks for something that no node can give."""
    places, resolved = policies.places_of(session, project), policies.trusted(session, project, options)
    policy, trusted = resolved.policy, frozenset(what for what, _ in resolved.openings)
    for what, origin, *ways in _impossible(policy, places):
        message = f"{origin} cannot work on a cluster: {what}"
        raise InputError("unenforceable", message, *ways, "or run the tasks on this machine")
    if policy.network.is_open:
        policy = policy._replace(network=Network(hosts=Sourced(Gate(allows_by_default=True), _RAY)))
    if policy.provider is not None and policy.provider.origin == BUILT_IN:
        policy = policy._replace(provider=None)
    copies = agent_jobs.home_sources(policy)
    policy = policy._replace(env=tuple(_with_values(policy.env)))
    layers = Layers(*(_with_only(layer, options.agent) for layer in loading.load(places, [])))
    return PortablePolicy(policy, layers, options, trusted, tuple(copies), _packed(copies, places))


def _with_only(layer: SettingsLayer, agent: str | None) -> SettingsLayer:
    """The tables of other agents may hold their keys."""
    agents = {name: table for name, table in layer.settings.agents.items() if name == agent}
    return layer._replace(settings=replace(layer.settings, agents=agents))


def _impossible(policy: Policy, places: Places) -> Iterator[tuple[str, Origin, *tuple[Remedy | str, ...]]]:
    workspace, escapes = policy.workspace, "the command could use Ray, and read the node's credentials"
    if policy.type.value == "insecure_none":
        yield escapes, policy.type.origin, "change that setting"
    if policy.provider is not None and policy.provider.value in ("local", "daytona"):
        what = (
            f"without isolation, {escapes}" if policy.provider.value == "local" else "daytona needs no node"
        )
        yield what, policy.provider.origin, use_option("isolates it on its node", provider="bwrap")
    if policy.network.is_open and policy.network.mode.origin != BUILT_IN:
        what = "over an open network, the command could reach Ray and leave its sandbox"
        public = use_option("opens every public host", allow_hosts=["*"])
        yield what, policy.network.mode.origin, public, "so does setting no network mode"
    install = use_option("installs dependencies on the node", setup=...)
    for switch in (workspace.deps, workspace.git):
        if switch.value:
            what = "a node gets neither this machine's dependencies nor its Git repository"
            yield what, switch.origin, use_option("goes without them", dev=False), install
    for path, origin in workspace.with_paths:
        yield f"a node cannot borrow {path} from this machine", origin, install
    for grant in policy.writable:
        yield f"what the command wrote to {grant.place} would stay on its node", grant.origin, "leave it out"
    for grant in policy.read_only:
        if not os.path.isabs(grant.place) or is_within(grant.real, places.project):
            yield f"a node does not have {grant.real}", grant.origin, "name a path that every node has"
        if is_within(places.store, grant.real):
            yield f"{grant.place} holds this machine's store", grant.origin, "name a narrower path"
    if policy.agent is not None and not agent_jobs.brings_own_credentials(policy):
        what = f"the login of {policy.agent.title} stays on this machine"
        yield (
            what,
            _RAY._replace(key=f"--agent {policy.agent.name}"),
            f"set {policy.agent.preset.key_variables[0]}",
        )


def _with_values(entries: Iterable[Sourced[str]]) -> Iterator[Sourced[str]]:
    """A bare name would otherwise get the node's value, which may be its key to the remote."""
    yield from (Sourced(f"{name}={value}") for name, value in harmless(os.environ).items())
    for entry, origin in entries:
        if "=" in entry:
            yield Sourced(entry, origin)
        elif entry in os.environ:
            yield Sourced(f"{entry}={os.environ[entry]}", origin)


def _packed(sources: Mapping[str, str], places: Places) -> bytes:
    if not sources:
        return b""
    with home.temporary() as folder, io.BytesIO() as packed:
        home_copies.copy_into(folder, sources, places.store)
        if disk.usage(folder) > _MOST_HOME_BYTES:
            named = ", ".join(f"~/{path}" for path in sources)
            message = f"a node gets up to {_MOST_HOME_BYTES >> 20} MiB of your home, and {named} is more"
            raise limit_passed(message, "copy less of it")
        with tarfile.open(fileobj=packed, mode="w") as archive:
            archive.add(folder, ".")
        return packed.getvalue()


@contextmanager
def unpacked_home(portable: PortablePolicy, parent: str) -> Iterator[dict[str, str]]:
    """On a node. Yields the real path of each file or folder that the sandbox's home is to get."""
    if not portable.home_paths:
        yield {}
        return
    with home.temporary(parent) as folder:
        with tarfile.open(fileobj=io.BytesIO(portable.home_tar)) as archive:
            # The driver made it, from links that may be absolute.
            archive.extraction_filter = lambda member, _: member
            archive.extractall(folder)
        yield {path: os.path.join(folder, path) for path in portable.home_paths}


def on_this_node(portable: PortablePolicy, places: Places, secret_folders: list[str]) -> Resolution:
    """Raises unless this node can enforce it. No sandbox may read any of `secret_folders`."""
    policy = _under_administrator(portable.closed_to(own_addresses()), places)
    policy = policy._replace(
        read_only=tuple(_granted_here(each, secret_folders) for each in policy.read_only)
    )
    provider, refusal = (policy.provider, None) if policy.provider else resolution.default_provider(policy)
    resolved = Resolution(policy._replace(provider=provider), [], b"", refusal)
    resolution.check_usable(resolved)
    resolved.provider.check_working()
    return resolved


def require_trust(portable: PortablePolicy, workspace: str) -> None:
    """A revision or an earlier task may have given the agent other settings than the user has trusted."""
    agent = portable.policy.agent
    for what, origin in settings.project_openings(agent, workspace, is_workspace=True) if agent else ():
        if what not in portable.trusted:
            message = f"{origin} would let the command {printable(what)}, and you have not allowed that"
            raise InputError("untrusted", message, "apply that file, and trust the project again")


def folders_with_secrets(remote: str) -> list[str]:
    """Ray's sockets and token, the keys to the remote, and the remote itself."""
    variables = (
        "RAY_AUTH_TOKEN_PATH",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_CONFIG_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
    )
    paths = [*filter(None, map(os.environ.get, variables)), "~/.ray", "~/.aws"]
    paths.append(os.path.join(os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp", "ray"))
    if (parts := urlsplit(remote)).scheme == "file":
        paths.append(unquote(parts.path, errors="surrogateescape"))
    return [os.path.realpath(os.path.expanduser(path)) for path in paths]


def _granted_here(grant: Grant, secret_folders: list[str]) -> Grant:
    if not os.path.exists(real := os.path.realpath(grant.place)):
        raise InputError(
            "unknown_path", f"it lacks {grant.place}, which {grant.origin} names", "put it there"
        )
    for secret in secret_folders:
        if is_within(secret, real) or is_within(real, secret):
            message = f"{grant.origin} would let the command read {secret}"
            raise InputError("unenforceable", message, "name a narrower path")
    return grant._replace(real=real)


def _under_administrator(portable: PortablePolicy, places: Places) -> Policy:
    """A task must not get past the node's administrator, nor run under another policy than the driver's."""
    policy, layers, own = portable.policy, portable.layers, loading.administrators_layer(places)
    if (own.settings, own.sandbox) == Layers().administrator[1:3]:
        return policy
    asked, allowed = (merge(each, portable.options) for each in (layers, layers._replace(administrator=own)))
    for field in ("isolation", "image", "type", "read_only", "no_temporary_writes", "build_cache", "network"):
        if _without_origins(getattr(asked, field)) != _without_origins(getattr(allowed, field)):
            message = f"the settings in its {loading.ADMINISTRATOR_FOLDER} would change the policy's {field}"
            raise InputError("unenforceable", message, "give the driver the same settings")
    if policy.provider and allowed.provider and policy.provider.value != allowed.provider.value:
        message = f"{allowed.provider.origin} allows only the provider {allowed.provider.value}"
        raise InputError("unenforceable", message, "give the driver the same settings")
    return policy._replace(
        provider=policy.provider or allowed.provider, disabled=allowed.disabled | policy.disabled
    )


def _without_origins(value: object) -> object:
    if isinstance(value, tuple):
        return [_without_origins(each) for each in value if not isinstance(each, Origin)]
    return value
