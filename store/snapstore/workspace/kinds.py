"""Chooses the kind of workspace for a new run, and finds that of an existing one."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.errors import DamageError, InputError, MachineError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history import runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, SandboxRecord
from snapstore.objects import reflinks
from snapstore.objects.layout import Layout
from snapstore.objects.paths import printable
from snapstore.remedies import use
from snapstore.sandbox import home, resolution
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.model import WorkspacePolicy
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations, pool, protocol
from snapstore.workspace.absent import NoWorkspace
from snapstore.workspace.local_folder import FolderWorkspace
from snapstore.workspace.pool import IdleWorkspace
from snapstore.workspace.pooled import PooledWorkspace
from snapstore.workspace.protocol import USE_AUTO, Contents, Filled, Workspace, deleted_on_failure

# `guest` is imported only where it is needed, since it loads tar support and the providers' clients.


class WorkspacePlan(NamedTuple):
    """What a new workspace is to be, once the settings and the caller's options are merged."""

    options: SandboxOptions
    """If a command is to follow, they name the provider, so that later commands keep it."""
    policy: WorkspacePolicy
    resolved: Resolution | None
    """The whole policy, if a command is to follow."""
    is_wanted: bool
    to: bytes | None
    may_reuse: bool
    typed_paths: list[str]
    """The values of `--with` that were given just now, and so must match something."""
    former_location: str | None = None
    """For a follow-up: where the run first was."""

    @property
    def may_stall(self) -> bool:
        return not self.is_on_this_machine

    @property
    def is_on_this_machine(self) -> bool:
        return self.resolved is None or not self.resolved.is_guest

    @property
    def is_pooled(self) -> bool:
        return self.is_on_this_machine and self.to is None

    def rules(self, given: RuleOptions) -> RuleOptions:
        return replace(given, tracked=self.policy.tracked.value)

    def stands_in_for_project(self, places: Places) -> bool:
        """Whether commands will see the workspace at the project's own path.

        Never for a folder of the caller's, whose dependencies must also work outside the sandbox.
        """
        resolved = self.resolved
        return resolved is not None and self.is_pooled and protocol.stands_in_for_project(resolved, places)

    def check_copy(self, layout: Layout) -> None:
        """Refuses a way of copying that was asked for by name and cannot work."""
        copy, origin = self.policy.copy
        if copy in ("auto", "plain") or not (self.is_wanted or origin.layer == "flags"):
            return
        asked = f"--copy {copy}" if origin.layer == "flags" else f'{origin} is "{copy}", which'
        provider = self.resolved.provider_name if self.resolved else None
        for is_wrong, problem in (
            (not self.is_wanted, "needs a workspace"),
            (copy == "overlay" and provider != "bwrap", f"needs the provider bwrap, not {provider}"),
            (not self.is_on_this_machine, f"needs a workspace on this machine, and {provider} has its own"),
            (copy == "overlay" and self.to is not None, "makes no ordinary folder, so it takes no `--to`"),
        ):
            if is_wrong:
                raise InputError("usage", f"{asked} {problem}", USE_AUTO)
        if copy == "reflink" and (cause := self.reflink_problem(layout)):
            store = layout.root
            place = f"from the store {store} to {printable(self.to)}" if self.to else f"in {store}"
            message = f"{asked} cannot work {place}: {cause}"
            hint = "reflinks need the store and the workspace on one XFS or btrfs file system"
            raise MachineError("unsupported_file_system", message, hint, USE_AUTO)

    def reflink_problem(self, layout: Layout) -> str | None:
        folder = self.to or os.fsencode(layout.root)
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        return reflinks.problem(layout.marker, folder)

    def check(self) -> None:
        if (resolved := self.resolved) is None or not resolved.is_guest:
            return
        if self.to is not None or not self.is_wanted:
            message = f"the provider {resolved.provider_name} has its own workspace, so it takes no `--to`"
            remedy = use("checkout", "makes a folder of its result", "RUN@result", "DIR")
            raise InputError("usage", message, remedy)
        resolution.engine_named(resolved.provider_name).blueprint(resolved.policy)


def of_run(session: Session, run: RunRecord) -> Workspace:
    sandbox = run.sandbox or SandboxRecord()
    if sandbox.location is not None:
        return at_location(session, sandbox.location, sandbox)
    if sandbox.own_folder is not None:
        return FolderWorkspace(session, sandbox.own_folder, sandbox)
    return NoWorkspace(run.name)


def first_location(run: RunRecord) -> str | None:
    return run.first_location or (run.sandbox.location if run.sandbox else None)


def at_location(session: Session, location: str, sandbox: SandboxRecord | None = None) -> Workspace:
    sandbox = sandbox or SandboxRecord()
    if sandbox.copy == "overlay":
        from snapstore.workspace.overlaid import OverlayWorkspace

        return OverlayWorkspace(session, location, sandbox)
    if locations.provider_of(location) is None:
        return PooledWorkspace(session, location, sandbox)
    from snapstore.workspace.guest import GuestWorkspace

    return GuestWorkspace(session, location)


@contextmanager
def filled(
    session: Session, project: ProjectRef, plan: WorkspacePlan, contents: Contents, work: Work
) -> Iterator[tuple[Workspace, Filled]]:
    """A workspace that holds `contents`. If the block fails, it is deleted again."""
    # Until the block has saved the run, only a lock keeps its layer from being deleted.
    with ExitStack() as layer_locks:
        former = _former_location(plan, contents)
        reused = _reused(session, project, plan, contents, layer_locks, work, former) if former else None
        location = former if former and not reused and _made_again(session, project, plan, former) else None
        if not (reused or location):
            reused = _reused(session, project, plan, contents, layer_locks, work)
        workspace = reused[0] if reused else _new(session, project, plan, contents, work, location)
        with deleted_on_failure(workspace):
            if not reused and isinstance(workspace, FolderWorkspace) and workspace.record().copy != "plain":
                workspace.build_on_layer(layer_locks, project, contents, work)
            yield reused or (workspace, workspace.fill(contents, work))


def _former_location(plan: WorkspacePlan, contents: Contents) -> str | None:
    """The plan's, if this workspace could be there too."""
    former = plan.former_location
    is_possible = former and plan.is_wanted and plan.is_pooled and _is_usable_here(former, contents)
    return former if is_possible else None


def _is_usable_here(location: str, contents: Contents) -> bool:
    name, place = location.partition("/")[2], contents.loan.place
    is_well_named = name == place if place else "/" not in name
    return locations.provider_of(location) is None and is_well_named


def _made_again(session: Session, project: ProjectRef, plan: WorkspacePlan, location: str) -> bool:
    """Makes an empty workspace there, if commands will see its real path and no other run holds it."""
    if plan.resolved is not None and plan.resolved.provider_name == "bwrap":
        return False
    objects = session.objects
    if pool.take(objects, project, lambda idle: idle.location == location):
        protocol.delete_quietly(at_location(session, location))
    with objects.database.reading() as transaction:
        held = {run.sandbox.location for run in runs.all_runs(transaction, project) if run.sandbox}
    return location not in held and locations.create_again(objects.layout, location)


def _new(
    session: Session,
    project: ProjectRef,
    plan: WorkspacePlan,
    contents: Contents,
    work: Work,
    location: str | None,
) -> Workspace:
    if not plan.is_wanted:
        return NoWorkspace("")
    if plan.resolved is not None and plan.resolved.is_guest:
        from snapstore.workspace.guest import GuestWorkspace

        return GuestWorkspace.create(session, project, plan.resolved, work)
    copy, layout = plan.policy.copy.value, session.objects.layout
    if copy == "auto":
        copy = "plain" if plan.reflink_problem(layout) else "reflink"
    if plan.to is not None:
        return FolderWorkspace(session, plan.to, SandboxRecord(copy=copy))
    location = location or locations.create(layout, contents.loan.place or locations.name_for(project))
    return at_location(session, location, SandboxRecord(copy=copy))


def _reused(
    session: Session,
    project: ProjectRef,
    plan: WorkspacePlan,
    contents: Contents,
    layer_locks: ExitStack,
    work: Work,
    only: str | None = None,
) -> tuple[Workspace, Filled] | None:
    def fits(idle: IdleWorkspace) -> bool:
        if only not in (None, idle.location):
            return False
        if plan.resolved is None or not plan.resolved.is_guest:
            copies = ("plain", "reflink") if plan.policy.copy.value == "auto" else (plan.policy.copy.value,)
            return _is_usable_here(idle.location, contents) and idle.copy in copies
        from snapstore.workspace.guest import GuestWorkspace

        return GuestWorkspace(session, idle.location).enforces(plan.resolved)

    if not (plan.is_wanted and plan.may_reuse and plan.to is None):
        return None
    if (idle := pool.take(session.objects, project, fits)) is not None:
        workspace = at_location(session, idle.location, SandboxRecord(copy=idle.copy, layer=idle.layer))
        # If it is gone or unusable, the caller makes a new one.
        with (
            suppress(OSError, InputError, MachineError, DamageError),
            deleted_on_failure(workspace),
            ExitStack() as lock,
        ):
            if idle.layer is not None:
                from snapstore.workspace import layers

                lock.enter_context(layers.in_use(session.objects.layout, idle.layer))
            done = workspace.reset(idle, contents, work)
            layer_locks.push(lock.pop_all())
            return workspace, done
    return None


@contextmanager
def scratch(
    session: Session, project: ProjectRef, resolved: Resolution, paths: SandboxPaths, work: Work
) -> Iterator[SandboxPaths]:
    """Completes `paths` with an empty workspace and home that belong to no run."""
    if not resolved.is_guest:
        with home.temporary() as own_home:
            os.mkdir(folder := os.path.join(own_home, "project"))
            yield paths._replace(workspace=folder, home=own_home)
        return
    from snapstore.workspace.guest import GuestWorkspace

    # No run names it, so only this lock keeps it from `gc`.
    with session.objects.lock.transfer(work):
        workspace = GuestWorkspace.create(session, project, resolved, work)
        try:
            yield workspace.completed(paths)
        finally:
            protocol.delete_quietly(workspace)


@contextmanager
def scratch_with_loan(
    session: Session, resolved: Resolution, paths: SandboxPaths, contents: Contents, work: Work
) -> Iterator[SandboxPaths]:
    """As `scratch`, but made and lent to as a run's workspace would be."""
    # No run names it, so only this lock keeps it from `gc`.
    with session.objects.lock.transfer(work):
        location = locations.create(session.objects.layout, "project")
        workspace = PooledWorkspace(session, location, SandboxRecord())
        try:
            done = workspace.lend(Filled(), contents, work)
            record = SandboxRecord(
                extras=list(contents.loan.paths), lent=dict(done.lent), lending=done.lending
            )
            held = PooledWorkspace(session, location, record)
            with held.prepared(paths, resolved, Launch(())) as completed:
                yield completed
        finally:
            protocol.delete_quietly(workspace)
