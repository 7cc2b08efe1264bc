"""Finds what a project's own settings allow, by comparing the policy with and without them."""

import shlex
from collections.abc import Iterable, Iterator

from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.merging import TYPES_BY_STRICTNESS
from snapstore.sandbox.policy.model import Network, Policy, Sourced, WorkspacePolicy


def openings(policy: Policy, without: Policy) -> list[Sourced[str]]:
    """Each is a phrase for the user, such as "write to /data"."""
    found = [
        *_paths_and_variables(policy, without),
        *_weaker_choices(policy, without),
        *workspace_openings(policy.workspace, without.workspace),
        *_connections(policy.network, without.network),
    ]
    return list({item.value: item for item in found}.values())


def _paths_and_variables(policy: Policy, without: Policy) -> Iterator[Sourced[str]]:
    writable = {grant.real for grant in without.writable}
    readable = writable | {grant.real for grant in without.read_only}
    yield from (Sourced(f"read {g.real}", g.origin) for g in policy.read_only if g.real not in readable)
    yield from (Sourced(f"write to {g.real}", g.origin) for g in policy.writable if g.real not in writable)
    yield from _added("get the variable {}", policy.env, without.env)
    yield from _added("get a copy of {} from your home", policy.home_copy, without.home_copy)


def _added(phrase: str, items: Iterable[Sourced[str]], before: Iterable[Sourced[str]]) -> list[Sourced[str]]:
    known = {item.value for item in before}
    return [Sourced(phrase.format(value), origin) for value, origin in items if value not in known]


def workspace_openings(workspace: WorkspacePolicy, without: WorkspacePolicy) -> Iterator[Sourced[str]]:
    for switch, before, phrase in (
        (workspace.deps, without.deps, "get the ignored dependency and build folders"),
        (workspace.git, without.git, "read the project's Git history"),
        (workspace.tracked, without.tracked, "get the ignored files that Git tracks"),
    ):
        if switch.value and not before.value:
            yield Sourced(phrase, switch.origin)
    yield from _added("get the ignored path {}", workspace.with_paths, without.with_paths)
    if workspace.setup.value and workspace.setup.value != without.setup.value:
        yield Sourced(f"start with the setup command `{workspace.setup.value}`", workspace.setup.origin)
    if workspace.copy.value in ("reflink", "overlay") and workspace.copy.value != without.copy.value:
        yield Sourced(f"work in a workspace that is made by {workspace.copy.value}", workspace.copy.origin)


def _weaker_choices(policy: Policy, without: Policy) -> Iterator[Sourced[str]]:
    provider = policy.provider
    if provider is not None and provider.value == "landlock" and provider.origin.layer == "project":
        yield Sourced("run under landlock, which hides less than bwrap", provider.origin)
    if provider is None and "bwrap" in policy.disabled.keys() - without.disabled.keys():
        yield Sourced("run under landlock, which hides less than bwrap", policy.disabled["bwrap"])
    for name, origin in without.disabled.items():
        if name not in policy.disabled and (provider is None or provider.value == name):
            yield Sourced(f"use the provider {name}, which is disabled", origin)
    if TYPES_BY_STRICTNESS.index(policy.type.value) > TYPES_BY_STRICTNESS.index(without.type.value):
        yield Sourced(f"run in a sandbox of type {policy.type.value}", policy.type.origin)
    if (policy.isolation.value, without.isolation.value) == ("reuse", "fresh"):
        yield Sourced("reuse another run's workspace and home", policy.isolation.origin)
    if policy.build_cache.value and not without.build_cache.value and without.build_cache.origin.file:
        yield Sourced("share a build cache with other runs", policy.build_cache.origin)
    if policy.agent and policy.image and policy.image.origin.layer == "project":
        yield Sourced(f"take the key of {policy.agent.title} into {policy.image.value}", policy.image.origin)
    if policy.command and without.command and policy.command.value != without.command.value:
        yield Sourced(f"be `{shlex.join(policy.command.value)}` instead of your own", policy.command.origin)


def _connections(network: Network, without: Network) -> Iterator[Sourced[str]]:
    """A list only narrows an open network, so it needs no trust unless the user has narrowed it too."""
    if network.is_blocked or without.is_open:
        return
    lost_a_list = len(network.ranges) < len(without.ranges) or (without.hosts and not network.hosts)
    if without.is_blocked or lost_a_list:
        yield Sourced(f"use the network in the mode {network.mode.value}", network.mode.origin)
    pairs = []
    if network.hosts and (without.hosts or without.is_blocked):
        pairs.append((network.hosts, without.hosts.value if without.hosts else Gate()))
    if without.ranges or without.is_blocked:
        last = without.ranges[-1].value if without.ranges else Gate()
        pairs += [(gate, last) for gate in network.ranges if not gate.value.is_final]
    for (gate, origin), earlier in pairs:
        if gate.allows_by_default and not earlier.allows_by_default:
            yield Sourced("connect to every public host", origin)
        known = set(earlier.allow)
        yield from (Sourced(f"connect to {entry}", origin) for entry in gate.allow if entry not in known)
