"""What every provider is given, and what it answers."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple, Protocol

from snapstore.sandbox.policy.hosts import Reason
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.model import Policy, Sourced, is_within
from snapstore.sandbox.process.supervision import Launch

if TYPE_CHECKING:
    from snapstore.sandbox.network.publishing import Publisher

SANDBOX_ROOT = "/sandbox"
TASK_FILE = ".snapstore-task.json"

_OWN = ("SNAPSTORE_RUN", "SNAPSTORE_SANDBOX_ROOT", "SNAPSTORE_WORKSPACE")
_HARMLESS = ("TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "TZ", "CI")


def harmless(variables: Mapping[str, str], *more: str) -> dict[str, str]:
    wanted = (*_HARMLESS, *more)
    return {name: value for name, value in variables.items() if name in wanted or name.startswith("LC_")}


class Refusal(NamedTuple):
    host: str
    port: int
    reason: Reason
    allow_host: str | None


class Overlay(NamedTuple):
    lower: str
    upper: str
    """In the workspace, where the overlay then shows."""
    work: str
    removed_to: str = ""
    """Where the upper folder goes if the command removes the overlay's folder. Empty if it cannot."""
    is_all_ours: bool = False
    """`lower` needs no search for what belongs to another user or group."""


class SandboxPaths(NamedTuple):
    """Where a command's files are: on this machine or, with an `address`, in that guest."""

    workspace: str
    home: str
    build_cache: str
    places: Places
    hidden: tuple[str, ...] = ()
    """Other projects, which must not show through a system folder."""
    protected: tuple[str, ...] = ()
    """Paths of the workspace."""
    address: str = ""
    has_dependencies: bool = False
    """The run asked for them, even if the project has none to lend."""
    at_project_path: bool = False
    """The workspace is also mounted at the project's own path, and the command starts there."""
    overlays: tuple[Overlay, ...] = ()
    """Outermost first."""
    lent: tuple[str, ...] = ()
    """Paths of the workspace. Those of the monorepo around it begin with `..`."""
    package: str = ""
    """The project's path in a monorepo, of which a copy lies around the workspace."""
    other_spellings: tuple[str, ...] = ()
    """Other paths that lead to `project_root`, through links."""
    is_redirected: bool = False
    """What was lent names the workspace by its path on this machine."""
    borrowed_objects: tuple[tuple[str, str], ...] = ()
    """Where a private repository looks for the project's Git objects, and the folder that has them."""
    home_state: str = ""
    """Where a provider may keep what it lends from the user's home, until the sandbox is released."""
    temporary: str = ""
    """Where a provider may make a folder for the time of one command."""

    @property
    def project_root(self) -> str:
        """The root of the project's monorepo if that is lent, and otherwise the project."""
        return self.places.project.removesuffix(self.package and f"/{self.package}")

    @property
    def workspace_root(self) -> str:
        """The copy of `project_root`."""
        return self.workspace.removesuffix(f"/{self.package}")

    @property
    def below_home(self) -> str:
        """The workspace's path from the home if it lies there, and otherwise its name."""
        if is_within(self.workspace, self.home):
            return os.path.relpath(self.workspace, self.home)
        return os.path.basename(self.workspace)


class Job(NamedTuple):
    run: str
    launch: Launch
    policy: Policy
    paths: SandboxPaths
    caller_variables: Mapping[str, str] = os.environ
    started: Callable[[int | None], None] = lambda _: None
    """Gets the id of the process through which the command can be ended, or None in a guest."""
    sharing: Callable[[Callable[[Launch], int]], AbstractContextManager[None]] = lambda _: nullcontext()
    """Gets a function that runs a second command in the same sandbox, in any thread, and returns its code.

    The block runs the first command, and its end waits for the others.
    """
    publisher: "Publisher | None" = None

    def variables_beside(self, variables: Mapping[str, str], second: Launch) -> dict[str, str]:
        """From the `variables` of this job's command."""
        way = os.path.relpath(f"/{second.folder}", f"/{self.launch.folder}")
        own = {name: value for name, value in second.variables.items() if name not in _OWN}
        return {**variables, **own, "PWD": os.path.normpath(os.path.join(variables["PWD"], way))}

    def harmless_variables(self, *more: str) -> dict[str, str]:
        return harmless(self.caller_variables, *more)

    def own_variables(self, workspace: str) -> dict[str, str]:
        """What the policy and the caller add, and what every provider sets. `workspace` is as seen inside."""
        root = workspace.removesuffix(f"/{self.paths.below_home}")
        variables = {}
        for entry in self.policy.env:
            name, equals, value = entry.value.partition("=")
            if equals or name in self.caller_variables:
                variables[name] = value if equals else self.caller_variables[name]
        if self.launch.task is not None:
            variables["SNAPSTORE_TASK"] = os.path.join(root, TASK_FILE)
        return {
            **variables,
            **self.launch.variables,
            "PWD": os.path.normpath(os.path.join(workspace, self.launch.folder)),
            "SNAPSTORE_RUN": self.run,
            "SNAPSTORE_SANDBOX_ROOT": root or "/",
            "SNAPSTORE_WORKSPACE": workspace,
        }

    def guest_variables(self) -> dict[str, str]:
        """All that a command in a container or a cloud sandbox gets, beside its image's own variables."""
        paths = self.paths
        return self.harmless_variables() | {"HOME": paths.home} | self.own_variables(paths.workspace)


class Ended(NamedTuple):
    exit_code: int
    refused: tuple[Refusal, ...] = ()


class Provider(Protocol):
    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        """Each part of `policy` that it cannot enforce, as a phrase such as "a blocked network"."""

    def why_unpublishable(self, policy: Policy) -> str | None:
        """Why this machine cannot reach the command's servers, if it cannot."""

    def check_working(self) -> None:
        """If the provider does not work here, raises a MachineError that says how to fix that."""

    def summary(self, policy: Policy) -> str:
        """A one-line description of what the provider enforces."""

    def execute(self, job: Job) -> Ended:
        """Leaves nothing of the command running."""


def network_summary(policy: Policy) -> str:
    network = policy.network
    if network.is_blocked or network.is_open:
        return "network blocked" if network.is_blocked else "network open"
    if all(gate.allows_by_default for gate in network.gates):
        return "network open to public hosts that are not denied"
    return "network to listed hosts only"


def limits_summary(policy: Policy) -> str:
    parts = {
        "workspace_readonly": ["the workspace is read-only"],
        "workspace_readwrite": ["writes stay in the workspace"],
        "insecure_none": ["all is open, but the store is hidden and the project read-only"],
    }[policy.type.value]
    for grants, kind in ((policy.writable, "writable"), (policy.read_only, "read-only")):
        if grants:
            parts.append(f"{len(grants)} more {kind} {'path' if len(grants) == 1 else 'paths'}")
    if policy.no_temporary_writes.value:
        parts.append("no temporary files")
    return ", ".join([*parts, network_summary(policy)])
