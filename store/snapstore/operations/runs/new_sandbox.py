"""Gives a run a sandbox: chooses its kind and what it is lent, fills it, and reports what went in."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from snapstore import pause, platforms
from snapstore.folder import ignored_sizes
from snapstore.folder.write.checkout import check_target
from snapstore.history import projects
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, SandboxRecord, WorkspaceState
from snapstore.lending import linked_paths
from snapstore.notices import Notice, notice
from snapstore.objects import paths
from snapstore.operations.runs import ignored_work, loans, policies, sensitive_paths
from snapstore.operations.runs.loans import Decision
from snapstore.operations.runs.run_base import Start
from snapstore.operations.runs.run_options import RunOptions
from snapstore.operations.runs.sensitive_paths import SensitivePaths
from snapstore.results.entries import public_skipped
from snapstore.results.runs import CopyIn, LargeIgnored, Lent, Secret
from snapstore.sandbox import resolution, secrets
from snapstore.sandbox.policy.model import BUILT_IN, WorkspacePolicy
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import kinds
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Contents, Filled, Loan

_LARGEST_SHOWN = 3
_MOST_NAMED = 8
# Each is a mount, and bubblewrap takes longer for every further one.
_MOST_PROTECTED = 100
_MOST_LEFTOVERS = 1000


def plan(
    session: Session,
    project: ProjectRef,
    asked: RunOptions,
    earlier: RunRecord | None = None,
    *,
    dry_run: bool = False,
) -> tuple[WorkspacePlan, tuple[Notice, ...]]:
    """`earlier` is the run that this one continues or forks. Also warns of its options that are lost."""
    if earlier is not None:
        policies.require_options(earlier, asked.sandbox)
    kept, notices = policies.earlier_options(earlier, asked.sandbox) if earlier else (SandboxOptions(), ())
    options = resolution.overlaid(kept, asked.sandbox)
    if asked.has_command and asked.upload and asked.source is None and earlier is None:
        options = _with_dev_answer(session, project, options)
    if asked.to is not None:
        session.objects.layout.check_outside(asked.to)
        check_target(asked.to)
    resolved = None
    if dry_run:
        resolved = resolution.resolve(policies.places_of(session, project), options)
        if asked.has_command:
            resolution.check_usable(resolved, dry_run=True)
    elif asked.has_command or options.provider in resolution.GUEST_PROVIDERS:
        resolved = policies.enforceable(session, project, options)
    policy = resolved.policy if resolved else policies.without_command(session, project, options)
    if resolved is None and asked.workspace and policy.workspace.copy.value == "overlay":
        # Only commands can work in an overlay.
        resolved = policies.enforceable(session, project, options)
    if resolved is not None and not dry_run:
        options = replace(options, provider=resolved.provider_name)
    is_empty = not asked.upload or (earlier is not None and earlier.started_empty)
    workspace = _only_flags(policy.workspace) if is_empty else policy.workspace
    may_reuse = policy.isolation.value == "reuse"
    planned = WorkspacePlan(
        options, workspace, resolved, asked.workspace, asked.to, may_reuse, asked.sandbox.with_paths
    )
    planned.check_copy(session.objects.layout)
    if not dry_run:
        planned.check()
    return planned, notices


def _with_dev_answer(session: Session, project: ProjectRef, options: SandboxOptions) -> SandboxOptions:
    """Applies the saved answer to the `--dev` prompt, unless a flag or setting overrides it."""
    with session.objects.database.reading() as transaction:
        answer = projects.load_project(transaction, project).wants_dev
    if answer is None:
        return options
    resolved = resolution.resolve(policies.places_of(session, project), options)
    switches = resolved.policy.workspace.deps, resolved.policy.workspace.git
    deps, git = (None if switch.origin == BUILT_IN else switch.value for switch in switches)
    if resolved.provider_name in resolution.GUEST_PROVIDERS or None not in (deps, git):
        return options
    if answer:
        # `dev` lends what it can, whereas `deps` and `git` refuse the run if they cannot.
        return replace(
            options, dev=True, deps=options.deps if deps else deps, git=options.git if git else git
        )
    return replace(options, dev=False) if deps is git is None else options


def _only_flags(workspace: WorkspacePolicy) -> WorkspacePolicy:
    deps, git = (
        s._replace(value=s.value and s.origin.layer == "flags") for s in (workspace.deps, workspace.git)
    )
    with_paths = tuple(path for path in workspace.with_paths if path.origin.layer == "flags")
    return workspace._replace(deps=deps, git=git, with_paths=with_paths)


@contextmanager
def provided(
    session: Session, project: ProjectRef, planned: WorkspacePlan, base: Start, work: Work
) -> Iterator[tuple[SandboxRecord, SensitivePaths, CopyIn]]:
    """A sandbox that holds `base`. If the block fails, it is deleted again."""
    root = base.view.root
    decision = loans.decide(session, project, base, planned, work)
    policies.require_trust_for_secrets(session, project, decision.listed_secrets)
    setup = planned.policy.setup.value
    contents = Contents(root, base.notes, base.notes_id, base.private, project.folder, decision.loan, setup)
    with kinds.filled(session, project, planned, contents, work) as (workspace, filled):
        if base.ignored and workspace.has_files:
            ignored_work.put_back(session, workspace, contents, base.ignored, work)
        pause.point("in.filled")
        found = sensitive_paths.search(session, project, base.view, work, base.searched)
        leftovers = sorted(filled.leftovers or (), key=len)[:_MOST_LEFTOVERS]
        record = replace(
            with_sensitive_paths(workspace.record(), found, project, decision.loan),
            reusable=planned.may_reuse,
            extras=list(decision.loan.paths),
            options=policies.encode_options(planned.options),
            leftovers={path: workspace.change_time(path) for path in leftovers},
            filled_ns=workspace.next_change_time() if filled.leftovers is not None or filled.lent else 0,
            last_seen=WorkspaceState(root.id, time.time_ns(), platforms.boot_id()),
            lent=dict(filled.lent),
            lending=filled.lending,
            setup=setup,
            is_set_up=filled.is_set_up,
        )
        copied = report(project, base, found, decision, filled)
        copy = record.copy if workspace.has_files else None
        yield record, found, replace(copied, copy=copy, transferred_bytes=workspace.transferred_bytes())


def with_sensitive_paths(
    record: SandboxRecord, found: SensitivePaths, project: ProjectRef, loan: Loan
) -> SandboxRecord:
    links = [
        path
        for path, target in sorted((found.outward_links or {}).items())
        if os.path.isabs(target)
        and (
            linked_paths.is_inside(os.path.realpath(target), project.folder)
            or linked_paths.leads_to_dependencies(project.folder, path)
        )
    ]
    # A merge or a switch must be able to replace these. An apply still holds them back.
    protected = [] if loan.repositories else sorted(found.protected or (), key=len)[:_MOST_PROTECTED]
    return replace(record, protected=protected, links_to_project=links)


def report(
    project: ProjectRef, base: Start, found: SensitivePaths, decision: Decision, filled: Filled
) -> CopyIn:
    root = base.view.root
    left_out = [item for item in decision.left_out if item[0] not in base.secrets_left_out]
    largest = ignored_sizes.largest(project.folder, left_out, _LARGEST_SHOWN)
    named = _secrets(base, found, decision, filled)
    return CopyIn(
        base=root.id.hex(),
        files=root.files_below,
        bytes=root.size,
        read_files=base.scan.read_files if base.scan else 0,
        written_files=filled.written_files,
        reused=filled.leftovers is not None,
        secrets=named,
        largest_ignored=tuple(LargeIgnored(os.fsdecode(path), size, exact) for path, size, exact in largest),
        skipped=public_skipped(base.skipped),
        lent=tuple(Lent(os.fsdecode(path), how) for path, how in sorted(filled.lent.items())),
        lendable=tuple(map(os.fsdecode, decision.lendable)),
        tracked_but_ignored=tuple(map(os.fsdecode, decision.tracked_but_ignored)),
        notices=(*decision.notices, *_secret_notices(named)),
    )


def _secrets(base: Start, found: SensitivePaths, decision: Decision, filled: Filled) -> tuple[Secret, ...]:
    lent, withheld = frozenset(filled.lent), base.secrets_left_out
    reasons = {path: reason for path in lent if (reason := secrets.reason_by_name(path))}
    reasons.update(decision.listed_secrets)
    return tuple(
        Secret(os.fsdecode(path), reason, copied=path in found.secrets or paths.is_within(path, lent))
        for path, reason in sorted({**reasons, **withheld, **found.secrets}.items())
    )


def _secret_notices(named: tuple[Secret, ...]) -> Iterator[Notice]:
    if left := [os.fsencode(item.path) for item in named if not item.copied]:
        message = f"left out what looks like a secret and is not in Git: {paths.listed(left, _MOST_NAMED)}"
        yield notice("secrets_left_out", f"{message}; `--include PATH` or `--with PATH` sends it", *left)
    if copied := [os.fsencode(item.path) for item in named if item.copied]:
        message = f"the run gets what looks like a secret: {paths.listed(copied, _MOST_NAMED)}"
        yield notice("secrets", f"{message}; .snapignore or `--exclude PATH` leaves it out", *copied)
