"""Chooses the kind of workspace for a new run, and finds that of an existing one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.errors import DamageError, InputError, MachineError
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, SandboxRecord
from snapstore.sandbox import home, resolution
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations, pool
from snapstore.workspace.absent import NoWorkspace
from snapstore.workspace.local_folder import FolderWorkspace
from snapstore.workspace.pooled import PooledWorkspace
from snapstore.workspace.protocol import (
    Contents,
    Filled,
    Workspace,
    delete_quietly,
    deleted_on_failure,
    stands_in_for_project,
)

# Guests bring tar streams and the providers' clients with them, so they are imported where one is met.


class Choice(NamedTuple):
    """What the caller asks of a new run's workspace."""

    is_wanted: bool
    to: bytes | None
    may_reuse: bool
    resolved: Resolution | None
    """The policy, if a command is to follow."""

    @property
    def may_stall(self) -> bool:
        return not self.is_on_this_machine

    @property
    def is_on_this_machine(self) -> bool:
        return self.resolved is None or not self.resolved.is_guest

    @property
    def is_pooled(self) -> bool:
        return self.is_on_this_machine and self.to is None

    def stands_in_for_project(self, places: Places) -> bool:
        """Never for a folder of the caller's, whose dependencies must also work outside the sandbox."""
        return self.resolved is not None and self.is_pooled and stands_in_for_project(self.resolved, places)

    def check(self) -> None:
        resolved = self.resolved
        if resolved is None or not resolved.is_guest:
            return
        if self.to is not None or not self.is_wanted:
            message = f"the provider {resolved.provider_name} has its own workspace, so it takes no `--to`"
            raise InputError("usage", message, "`snap checkout RUN@result DIR` makes a folder of its result")
        resolution.engine_named(resolved.provider_name).blueprint(resolved.policy)


def of_run(session: Session, run: RunRecord) -> Workspace:
    sandbox = run.sandbox or SandboxRecord()
    if sandbox.location is not None:
        return at_location(session, sandbox.location, sandbox)
    return (
        NoWorkspace(run.name)
        if sandbox.own_folder is None
        else FolderWorkspace(session, sandbox.own_folder, sandbox)
    )


def at_location(session: Session, location: str, sandbox: SandboxRecord | None = None) -> Workspace:
    if locations.provider_of(location) is None:
        return PooledWorkspace(session, location, sandbox)
    from snapstore.workspace.guest import GuestWorkspace

    return GuestWorkspace(session, location)


@contextmanager
def filled(
    session: Session, project: ProjectRef, choice: Choice, contents: Contents, work: Work
) -> Iterator[tuple[Workspace, Filled]]:
    """A workspace that holds `contents`. If the block fails, it is deleted again."""
    reused = _reused(session, project, choice, contents, work)
    workspace = reused[0] if reused else _new(session, project, choice, contents, work)
    with deleted_on_failure(workspace):
        yield reused or (workspace, workspace.fill(contents, work))


def _new(session: Session, project: ProjectRef, choice: Choice, contents: Contents, work: Work) -> Workspace:
    if not choice.is_wanted:
        return NoWorkspace("")
    if choice.to is not None:
        return FolderWorkspace(session, choice.to)
    if choice.resolved is None or not choice.resolved.is_guest:
        return PooledWorkspace.create(session, locations.name_for(project, contents.loan.subfolder))
    from snapstore.workspace.guest import GuestWorkspace

    return GuestWorkspace.create(session, project, choice.resolved, work)


def _reused(
    session: Session, project: ProjectRef, choice: Choice, contents: Contents, work: Work
) -> tuple[Workspace, Filled] | None:
    def fits(location: str) -> bool:
        if choice.resolved is None or not choice.resolved.is_guest:
            name, subfolder = location.partition("/")[2], contents.loan.subfolder
            is_well_named = name == subfolder.decode() if subfolder else "/" not in name
            return locations.provider_of(location) is None and is_well_named
        from snapstore.workspace.guest import GuestWorkspace

        return GuestWorkspace(session, location).enforces(choice.resolved)

    if not (choice.is_wanted and choice.may_reuse and choice.to is None):
        return None
    if (idle := pool.take(session.objects, project, fits)) is not None:
        workspace = at_location(session, idle.location)
        # One that is gone, or beyond use, gives way to a new one.
        with suppress(OSError, InputError, MachineError, DamageError), deleted_on_failure(workspace):
            return workspace, workspace.reset(idle, contents, work)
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
            delete_quietly(workspace)


@contextmanager
def scratch_with_loan(
    session: Session, resolved: Resolution, paths: SandboxPaths, contents: Contents, work: Work
) -> Iterator[SandboxPaths]:
    """As `scratch`, but made and lent to as a run's workspace would be."""
    # No run names it, so only this lock keeps it from `gc`.
    with session.objects.lock.transfer(work):
        workspace = PooledWorkspace.create(session, "project")
        try:
            done = workspace.lend(Filled(), contents, work)
            record = replace(
                workspace.record(),
                extras=list(contents.loan.paths),
                lent=dict(done.lent),
                lending=done.lending,
            )
            held = at_location(session, record.location or "", record)
            with held.prepared(paths, resolved, Launch(())) as completed:
                yield completed
        finally:
            delete_quietly(workspace)
