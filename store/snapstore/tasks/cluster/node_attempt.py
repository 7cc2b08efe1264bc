"""On a node: pulls a task's tree, runs its command in a run of the node's own, and pushes the result."""

import os
import shlex
import subprocess
import time
from contextlib import suppress
from threading import Event
from typing import IO

from snapstore.errors import CancelledError, InputError, MachineError, SnapstoreError
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import runs, transitions
from snapstore.history.family import Result
from snapstore.history.runs import RunRef
from snapstore.history.tree_notes import TreeNotes
from snapstore.notices import notice
from snapstore.objects.transaction import decode_record
from snapstore.operations.runs import copy_out, execute, new_sandbox, policies, release, sensitive_paths
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.operations.runs.execute import Decided
from snapstore.operations.runs.run_base import Start
from snapstore.operations.snapshots import sources
from snapstore.results.runs import CopyOut
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import Session
from snapstore.tasks import attempts
from snapstore.tasks.cluster import node_cache, portable_policy, transport
from snapstore.tasks.cluster.messages import Order, Outcome
from snapstore.tasks.cluster.portable_policy import PortablePolicy
from snapstore.work import Monitor
from snapstore.workspace import kinds
from snapstore.workspace.kinds import WorkspacePlan


def plan_for(session: Session, portable: PortablePolicy, remote: str) -> WorkspacePlan:
    """Raises unless this node can enforce the policy."""
    secret_folders = [node_cache.root(), *portable_policy.folders_with_secrets(remote)]
    places = policies.places_of(session, session.require_project())
    resolved = portable_policy.on_this_node(portable, places, secret_folders)
    policy, options = resolved.policy, SandboxOptions(provider=resolved.provider_name)
    plan = WorkspacePlan(
        options, policy.workspace, resolved, True, None, policy.isolation.value == "reuse", []
    )
    plan.check_copy(session.objects.layout)
    plan.check()
    return plan


def carry_out(order: Order, log: IO[bytes], stop: Event, is_lost: Event) -> Outcome:
    """After `stop`, the driver still gets what the command has done, unless it `is_lost` too."""
    try:
        return _in_cache(order, log, stop, is_lost)
    except SnapstoreError as error:
        if not node_cache.is_damage(error):
            raise
    attempts.write_notices(
        log, [notice("node_lost", "the node's store was damaged, so the task starts anew")]
    )
    return _in_cache(order, log, stop, is_lost)


def _in_cache(order: Order, log: IO[bytes], stop: Event, is_lost: Event) -> Outcome:
    with node_cache.opened(order) as session:
        try:
            plan = plan_for(session, order.policy, order.remote)
            ref, outcome = _copy_in(session, order, plan, stop), None
        except InputError as error:
            # The task is not at fault, so another node may do better.
            raise MachineError(error.kind, error.message) from error
        try:
            outcome = _execute(session, ref, order, plan, log, stop, is_lost)
        finally:
            if not node_cache.is_kept(session, order):
                # What stays is discarded by a later attempt.
                with suppress(SnapstoreError):
                    release.release_locked(session, ref, discard=True, is_scanned=outcome is not None)
    return outcome


def _copy_in(session: Session, order: Order, plan: WorkspacePlan, stop: Event) -> RunRef:
    """The driver has already left out what the run must not see."""
    project, notes = session.require_project(), decode_record(order.notes, TreeNotes)
    with session.working(cancel=stop, transfer=True) as work:
        transport.fetch(session, transport.remote_at(session, order.remote), order.tree, work)
        with session.ingest(work) as ingest:
            notes_id = ingest.add_blob(order.notes)
            ingest.commit()
        view = sources.stored_view(session, session.objects.root(order.tree))
        start = Start(view, notes, PrivatePaths(order.private, notes.private), notes_id=notes_id)
        with (
            new_sandbox.provided(session, project, plan, start, work) as (sandbox, found, _),
            session.objects.database.writing() as transaction,
        ):
            earlier = runs.find_run(transaction, project, order.run)
            ref = transitions.start(
                transaction,
                project,
                order.run if earlier is None or earlier.discarded else None,
                Result("copy_in", order.tree, base=order.tree, rules=notes_id),
                kind="task",
                sandbox=sandbox,
                labels={node_cache.ORDER_LABEL: order.id},
            )
            sensitive_paths.remember(transaction, project, found)
    return ref


def _execute(
    session: Session,
    ref: RunRef,
    order: Order,
    plan: WorkspacePlan,
    log: IO[bytes],
    stop: Event,
    is_lost: Event,
) -> Outcome:
    assert plan.resolved is not None
    folder = kinds.of_run(session, session.load_run(ref)).folder
    if folder is not None:
        portable_policy.require_trust(order.policy, os.fsdecode(folder))
    launch = order.launch._replace(streams=(subprocess.DEVNULL, log, log), cancel=stop)
    with portable_policy.unpacked_home(order.policy, node_cache.scratch_folder()) as copies:
        decided = Decided(plan.resolved, copies)
        notices = execute.notices_for(session, ref, launch.command, SandboxOptions(), decided)
        attempts.write_notices(log, notices)
        started = time.monotonic()
        ended = execute.execute(session, ref, launch, SandboxOptions(), decided=decided)
    is_timed_out = attempts.has_timed_out(ended, launch.timeout, started)
    if is_lost.is_set():
        raise CancelledError("cancelled", "the driver is gone")
    try:
        copied, is_empty = _copy_out(session, ref, order.allow_empty)
        is_kept, failure = copied.needs_sandbox, None
    except InputError as error:
        is_empty, is_kept, failure = False, True, (error.kind, error.message)
    run, remote = session.load_history(ref), transport.remote_at(session, order.remote)
    result = Result("workspace", order.tree) if failure else run.latest
    for tree in transport.new_trees(result, order.tree):
        base = order.tree if tree == result.tree else None
        transport.send(session, remote, tree, order.labels, base=base, cancel=is_lost)
    out_command = None
    if is_kept:
        node_cache.keep(session, order)
        place = ["--store", session.objects.layout.root, "-C", os.fsdecode(ref.project.folder)]
        out_command = shlex.join(["snap", *place, "out", ref.name])
    provider, command = run.record.provider, run.record.command
    return Outcome(ended, is_timed_out, provider, command, result, notices, is_empty, out_command, failure)


def _copy_out(session: Session, ref: RunRef, allow_empty: bool) -> tuple[CopyOut, bool]:
    """A result that is empty by mistake goes to the driver too, since nobody looks for it here."""
    try:
        options = CopyOutOptions(allow_empty=allow_empty, is_last=True)
        return copy_out.from_workspace(session, ref, options, Monitor()), False
    except InputError as error:
        if error.kind != "empty_result":
            raise
    return _copy_out(session, ref, True)[0], True
