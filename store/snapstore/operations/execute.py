"""Runs a command in a run's workspace."""

import os

from snapstore import pause
from snapstore.errors import InputError, os_errors
from snapstore.history import runs, transitions
from snapstore.history.runs import Process, RunRecord, RunRef
from snapstore.objects import reserve
from snapstore.operations import copy_out, policies, run_control
from snapstore.results.runs import Execution, RefusedConnection
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process import processes
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import Job, SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.workspace import kinds, power_cut
from snapstore.workspace.protocol import Workspace


def execute(session: Session, ref: RunRef, launch: Launch, more: SandboxOptions) -> Execution:
    """`more` adds to the options that the run started with."""
    with os_errors(), run_control.locking(session, ref, for_command=True):
        run = session.load_run(ref)
        resolved = policies.enforceable(session, ref.project, options_of(run, more))
        workspace = kinds.of_run(session, run)
        if workspace.has_files and (power_cut.has_restarted(run) or power_cut.damaged_paths(run)):
            _refuse_if_damaged(session, ref, launch)
        with workspace.prepared(policies.sandbox_paths(session, ref.project), resolved, launch) as paths:
            _copy_to_home(session, ref, workspace, resolved, paths)
            protected = tuple(map(os.fsdecode, runs.require_sandbox(run).protected))
            return _run_command(session, ref, resolved, launch, paths._replace(protected=protected))


def options_of(run: RunRecord, more: SandboxOptions) -> SandboxOptions:
    first = policies.decode_options(runs.require_sandbox(run).options)
    return resolution.overlaid(resolution.without_missing_paths(first, os.fsdecode(run.folder)), more)


def _run_command(
    session: Session, ref: RunRef, resolved: Resolution, launch: Launch, paths: SandboxPaths
) -> Execution:
    database, provider = session.objects.database, resolved.provider_name

    def started(pid: int) -> None:
        process = Process(pid, processes.birth_of(pid) if pid else "", is_namespace=provider == "bwrap")
        with database.writing() as transaction:
            transitions.record_process(transaction, ref, process)
        pause.point("run.started")

    with database.writing() as transaction:
        transitions.begin_command(transaction, ref, list(map(os.fsencode, launch.command)), provider)
    ended = None
    try:
        ended = resolved.provider.execute(Job(ref.name, launch, resolved.policy, paths, started=started))
    finally:
        # The command may have filled the disk.
        with reserve.available(session.objects.layout), database.writing() as transaction:
            stopped = transitions.end_command(transaction, ref, ended.exit_code if ended else None)
    return Execution(ended.exit_code, stopped, tuple(RefusedConnection(*item) for item in ended.refused))


def _refuse_if_damaged(session: Session, ref: RunRef, launch: Launch) -> None:
    """Once a command has worked on damaged files, the damage can no longer be told from its work."""
    copy_out.from_workspace(session, ref, copy_out.Options(allow_empty=True), None, launch.cancel)
    if damaged := power_cut.damaged_paths(session.load_run(ref)):
        more = f" and {len(damaged) - 1:,} more" if len(damaged) > 1 else ""
        named = os.fsdecode(min(damaged)) + more
        message = f"a power cut seems to have damaged the workspace of run {ref.name}: {named}"
        hint = (
            f"its undamaged work is staged; `snap out {ref.name}` lists the damage,"
            f" and `snap stop {ref.name} --force` releases the sandbox"
        )
        raise InputError("damaged_workspace", message, hint)


def _copy_to_home(
    session: Session, ref: RunRef, workspace: Workspace, resolved: Resolution, paths: SandboxPaths
) -> None:
    """Each path is copied once for a run, so that a login which the command has renewed stays valid."""
    sandbox = runs.require_sandbox(session.load_run(ref))
    wanted = [path for path, _ in resolved.policy.home_copy if os.fsencode(path) not in sandbox.home_copies]
    for path in wanted:
        if path.partition("/")[0] == os.path.basename(paths.workspace):
            message = f"the copy of ~/{path} would lie in the workspace, which has the same name"
            raise InputError("usage", message, "`--ro` shows the sandbox a path in its own place")
    if not wanted or not workspace.keeps_home:
        workspace.copy_to_home(paths, wanted)
        return
    # If the copying is cut short, this home must not go to another run with half of a login in it.
    with session.objects.database.writing() as transaction:
        transitions.record_home_copies(transaction, ref, [], reusable=False)
    workspace.copy_to_home(paths, wanted)
    with session.objects.database.writing() as transaction:
        transitions.record_home_copies(
            transaction, ref, list(map(os.fsencode, wanted)), reusable=sandbox.reusable
        )
