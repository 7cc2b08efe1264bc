"""Gives a run a sandbox: chooses its kind and what it is lent, fills it, and reports what went in."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import pause, platforms
from snapstore.errors import Hint, InputError
from snapstore.folder import ignored_sizes
from snapstore.folder.write.checkout import check_target
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import SandboxRecord, WorkspaceState
from snapstore.operations import loans, policies, sensitive_paths
from snapstore.operations.loans import Decision, Wish
from snapstore.operations.run_base import Base
from snapstore.operations.sensitive_paths import SensitivePaths
from snapstore.results.entries import public_skipped
from snapstore.results.runs import CopyIn, LargeIgnored, Lent, Secret
from snapstore.sandbox import resolution, secrets
from snapstore.sandbox.policy.model import WorkspacePolicy
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import kinds
from snapstore.workspace.kinds import Choice
from snapstore.workspace.protocol import Contents, Filled

_LARGEST_SHOWN = 3
# Each is a mount, and bubblewrap takes longer for every further one.
_MOST_PROTECTED = 100
_MOST_LEFTOVERS = 1000


class Order(NamedTuple):
    """What the caller asks for."""

    options: SandboxOptions = SandboxOptions()
    has_command: bool = False
    """A command is to follow, so the policy must be one that can be enforced."""
    to: bytes | None = None
    is_wanted: bool = True
    is_empty: bool = False
    """The run is to get nothing of the project, whatever the settings would lend."""


class Plan(NamedTuple):
    options: SandboxOptions
    """If a command is to follow, they name the provider, so that later commands keep it."""
    wish: Wish


class Provided(NamedTuple):
    record: SandboxRecord
    found: SensitivePaths
    report: CopyIn


def plan(
    session: Session,
    project: ProjectRef,
    order: Order,
    earlier: SandboxOptions | None = None,
    *,
    dry_run: bool = False,
) -> Plan:
    """`earlier` are the options of the run that this one follows up."""
    options = resolution.overlaid(earlier or SandboxOptions(), order.options)
    if not order.is_wanted and (order.to or order.options.with_paths):
        raise InputError(
            "usage",
            "--to and --with need a workspace",
            Hint("leave them out, or give the run a workspace", "`snap in --help` shows the usage"),
        )
    if order.to is not None:
        session.objects.layout.check_outside(order.to)
        check_target(order.to)
    resolved = None
    if dry_run:
        resolved = resolution.resolve(policies.places_of(session, project), options)
        if order.has_command:
            resolution.check_usable(resolved, dry_run=True)
    elif order.has_command or options.provider in resolution.GUEST_PROVIDERS:
        resolved = policies.enforceable(session, project, options)
    policy = resolved.policy if resolved else policies.without_command(session, project, options)
    if resolved is None and order.is_wanted and policy.workspace.copy.value == "overlay":
        # Only commands can work in an overlay.
        resolved = policies.enforceable(session, project, options)
    if resolved is not None and not dry_run:
        options = replace(options, provider=resolved.provider_name)
    choice = Choice(
        order.is_wanted, order.to, policy.isolation.value == "reuse", resolved, policy.workspace.copy
    )
    choice.check_copy(session.objects.layout)
    if not dry_run:
        choice.check()
    workspace = _only_flags(policy.workspace) if order.is_empty else policy.workspace
    return Plan(options, Wish(workspace, choice, order.options.with_paths))


def _only_flags(workspace: WorkspacePolicy) -> WorkspacePolicy:
    deps, git = (
        s._replace(value=s.value and s.origin.layer == "flags") for s in (workspace.deps, workspace.git)
    )
    with_paths = tuple(path for path in workspace.with_paths if path.origin.layer == "flags")
    return workspace._replace(deps=deps, git=git, with_paths=with_paths)


@contextmanager
def provided(
    session: Session, project: ProjectRef, planned: Plan, base: Base, notes_id: bytes, work: Work
) -> Iterator[Provided]:
    """A sandbox that holds `base`. If the block fails, it is deleted again."""
    wish, root = planned.wish, base.view.root
    decision = loans.decide(session, project, base, wish, work)
    setup = wish.policy.setup.value
    contents = Contents(root, base.notes, notes_id, base.private, project.folder, decision.loan, setup)
    with kinds.filled(session, project, wish.choice, contents, work) as (workspace, filled):
        pause.point("in.filled")
        found = sensitive_paths.search(session, project, base.view, work, stored=True)
        leftovers = sorted(filled.leftovers or (), key=len)[:_MOST_LEFTOVERS]
        record = replace(
            with_sensitive_paths(workspace.record(), found, project),
            reusable=wish.choice.may_reuse,
            extras=list(decision.loan.paths),
            options=policies.encode_options(planned.options),
            leftovers={path: workspace.change_time(path) for path in leftovers},
            last_seen=WorkspaceState(root.id, time.time_ns(), platforms.boot_id()),
            lent=dict(filled.lent),
            lending=filled.lending,
            setup=setup,
            is_set_up=filled.is_set_up,
        )
        copied = report(project, base, found, decision, filled, workspace.transferred_bytes())
        yield Provided(record, found, replace(copied, copy=record.copy if workspace.has_files else None))


def with_sensitive_paths(record: SandboxRecord, found: SensitivePaths, project: ProjectRef) -> SandboxRecord:
    links = found.absolute_links.items()
    return replace(
        record,
        protected=sorted(found.protected or (), key=len)[:_MOST_PROTECTED],
        links_to_project=sorted(
            path
            for path, target in links
            if os.path.commonpath([os.path.realpath(target), project.folder]) == project.folder
        ),
    )


def report(
    project: ProjectRef,
    base: Base,
    found: SensitivePaths,
    decision: Decision,
    filled: Filled,
    transferred_bytes: int,
) -> CopyIn:
    root = base.view.root
    largest = ignored_sizes.largest(project.folder, list(decision.left_out), _LARGEST_SHOWN)
    lent_secrets = [
        Secret(os.fsdecode(path), reason)
        for path in decision.listed
        if (reason := secrets.reason_by_name(path))
    ]
    return CopyIn(
        base=root.id.hex(),
        files=root.files_below,
        bytes=root.size,
        read_files=base.scan.read_files if base.scan else 0,
        written_files=filled.written_files,
        reused=filled.leftovers is not None,
        secrets=(*found.public_secrets(), *lent_secrets),
        largest_ignored=tuple(LargeIgnored(os.fsdecode(path), size, exact) for path, size, exact in largest),
        skipped=public_skipped(base.skipped),
        transferred_bytes=transferred_bytes,
        lent=tuple(Lent(os.fsdecode(path), how) for path, how in sorted(filled.lent.items())),
        lendable=tuple(map(os.fsdecode, decision.lendable)),
        tracked_but_ignored=tuple(map(os.fsdecode, decision.tracked_but_ignored)),
        warnings=decision.warnings,
    )
