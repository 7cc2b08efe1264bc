"""Runs whose workspace is in a container or in the cloud. The slot in the store stands for the sandbox."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from snapstore import pause
from snapstore.errors import DamageError, InputError, MachineError, SnapstoreError
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.history import pool
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.objects import paths
from snapstore.objects.layout import Layout
from snapstore.objects.trees import TreeEntry
from snapstore.operations import slots
from snapstore.operations.session import Session
from snapstore.sandbox import resolution
from snapstore.sandbox.guest import connection, engine, scripts, send
from snapstore.sandbox.guest.connection import Guest, GuestRecord
from snapstore.sandbox.guest.engine import Blueprint
from snapstore.sandbox.policy import loading
from snapstore.sandbox.process.supervision import Launch, cannot_start
from snapstore.sandbox.resolution import Resolution
from snapstore.work import Work


@contextmanager
def deleted_on_failure(session: Session, slot: str) -> Iterator[None]:
    try:
        yield
    except BaseException:
        slots.delete_quietly(session.objects, slot)
        raise


def create(session: Session, project: ProjectRef, resolved: Resolution, work: Work) -> tuple[str, Guest]:
    """An empty sandbox, and its slot."""
    layout, chosen = session.objects.layout, resolution.engine_named(resolved.provider_name)
    blueprint = chosen.blueprint(resolved.policy)
    slot = pool.new_slot(layout, project, resolved.provider_name)
    slot_id, _, name = slot.partition("/")
    labels = {
        engine.OUR_LABEL: "true",
        engine.SLOT_LABEL: slot_id,
        engine.PROJECT_LABEL: os.fsencode(project.name).decode(errors="replace"),
        engine.NETWORK_LABEL: ",".join([blueprint.network, *blueprint.ranges]),
    }
    work.begin("starting a sandbox")
    work.advance()
    with deleted_on_failure(session, slot):
        made = Guest(
            chosen, connection.folder_of(layout, slot), GuestRecord(chosen.address_for(slot_id), blueprint)
        )
        made.save()
        made.record.address, made.record.id = chosen.create(slot_id, blueprint, labels)
        made.save()
        pause.point("in.sandbox_created")
        made.prepare(name)
    return slot, made


@contextmanager
def scratch_box(session: Session, project: ProjectRef, resolved: Resolution, work: Work) -> Iterator[Guest]:
    """No run names it, so the store's lock keeps it from `gc`."""
    with session.objects.lock.held(work):
        slot, made = create(session, project, resolved, work)
        try:
            yield made
        finally:
            slots.delete_quietly(session.objects, slot)


def _take_idle(
    session: Session, project: ProjectRef, provider: str, wanted: Blueprint
) -> pool.IdleWorkspace | None:
    def fits(slot: str) -> bool:
        found = connection.find(session.objects.layout, slot) if pool.provider_of(slot) == provider else None
        return found is not None and found.record.blueprint == wanted

    return pool.take(session.objects, project, fits)


def filled(
    session: Session,
    project: ProjectRef,
    resolved: Resolution,
    base: TreeEntry,
    rules: Rules,
    extras: list[bytes],
    work: Work,
) -> tuple[str, Guest, int, bool]:
    """The slot, the sandbox, how many files were sent, and whether it was reused."""
    objects, provider = session.objects, resolved.provider_name
    blueprint = resolution.engine_named(provider).blueprint(resolved.policy)
    sent = None
    if resolved.policy.isolation.value == "reuse" and (
        idle := _take_idle(session, project, provider, blueprint)
    ):
        # One that is gone, or beyond use, gives way to a new one.
        with suppress(InputError, MachineError, DamageError), deleted_on_failure(session, idle.slot):
            slot, used = idle.slot, connection.awake(objects.layout, idle.slot)
            books = RuleBook(session.load_rules(idle.rules) or Rules()), RuleBook(rules)
            last = send.LastRun(objects.root(idle.base), books, idle.extras + extras)
            sent = send.send_base(used, objects, base, last, work)
    reused = sent is not None
    if sent is None:
        slot, used = create(session, project, resolved, work)
    with deleted_on_failure(session, slot):
        if sent is None:
            sent = send.send_base(used, objects, base, None, work)
        if extras:
            sources = {path: os.path.join(project.folder, path) for path in extras}
            members = send.local_members(sources, lambda path: not paths.is_git_name(os.path.basename(path)))
            used.unpack(used.workspace, members)
    return slot, used, sent, reused


def copy_home(used: Guest, paths: list[str], store: str) -> None:
    if paths:
        sources = {
            os.fsencode(p): os.fsencode(os.path.realpath(os.path.join(loading.home(), p))) for p in paths
        }
        used.remove(used.record.home, list(sources))
        used.unpack(used.record.home, send.local_members(sources, lambda path: path != os.fsencode(store)))


def ready_for(layout: Layout, run: RunRecord, resolved: Resolution, launch: Launch) -> Guest:
    """The run's sandbox, started. Raises unless it is one that enforces this policy and has the command."""
    slot, provider = pool.remote_slot(run), resolved.provider_name
    if slot is None or pool.provider_of(slot) != provider:
        place = f"is in a {pool.provider_of(slot)} sandbox" if slot else "is on this machine"
        hint = f"choose another with `--provider`, or start anew: `snap run --provider {provider} --keep`"
        raise InputError("usage", f"the workspace of run {run.name} {place}, not under {provider}", hint)
    used = connection.awake(layout, slot)
    if used.engine.blueprint(resolved.policy) != used.record.blueprint:
        message = (
            f"the sandbox of run {run.name} was made with another image or network, which it cannot change"
        )
        raise InputError("unenforceable", message, "start a new run")
    _check_command(used, launch)
    return used


def _check_command(used: Guest, launch: Launch) -> None:
    """The engines report a command that cannot start by an exit code that the command could have too."""
    folder = os.path.join(used.workspace, launch.folder)
    missing = used.run(scripts.CHECK_COMMAND, folder, launch.command[0], launch.variables.get("PATH", ""))
    if missing.strip() == b"folder":
        message = f"the workspace has no folder {launch.folder or used.workspace}"
        raise InputError("missing_folder", message, "`--workdir` is relative to the project's root")
    if missing:
        raise cannot_start(launch.command[0], "the sandbox has no such program")


def park(layout: Layout, slot: str, home_copies: list[bytes]) -> bool:
    """Readies it for the pool. False if it should rather be deleted."""
    try:
        used = connection.awake(layout, slot)
        used.remove(used.record.home, home_copies)
        used.engine.park(used.record.address)
    except SnapstoreError:
        return False
    return True
