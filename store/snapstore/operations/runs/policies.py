"""A project's policy: resolved, held against what the user has trusted, and described."""

import json
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec import convert, to_builtins
from msgspec.structs import replace

from snapstore.errors import InputError, SnapstoreError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history import projects, queues, trust
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.lending import listed_secrets
from snapstore.lending.lent_paths import INCLUDE_FILE, IgnoredPaths
from snapstore.notices import Notice, notice
from snapstore.objects.paths import printable
from snapstore.operations.runs import run_base, withholding
from snapstore.operations.runs.run_options import RunOptions
from snapstore.remedies import use, use_option
from snapstore.results.policy import Opening, PolicyReport, PolicyValue
from snapstore.sandbox import resolution
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.model import BUILT_IN, Origin, Policy, Sourced
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.providers import gaps
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import kinds

if TYPE_CHECKING:
    from snapstore.sandbox.policy_check import PolicyCheck


def places_of(session: Session, project: ProjectRef) -> Places:
    return Places(os.fsdecode(project.folder), session.objects.layout.root)


def sandbox_paths(session: Session, project: ProjectRef) -> SandboxPaths:
    """All but the workspace and the home, which depend on the run."""
    with session.objects.database.reading() as transaction:
        others = {printable(other.folder) for other in projects.all_projects(transaction)}
        others.update(map(os.fsdecode, queues.sandbox_roots(transaction)))
    cache = os.path.join(loading.xdg_folder("XDG_CACHE_HOME", ".cache"), "build", project.key.hex())
    return SandboxPaths("", "", os.path.realpath(cache), places_of(session, project), tuple(sorted(others)))


def checked(options: SandboxOptions | None) -> SandboxOptions:
    return resolution.checked(options or SandboxOptions())


def encode_options(options: SandboxOptions) -> str:
    # Unlike msgspec, json can write the text of a path that is not UTF-8.
    return json.dumps(to_builtins(options))


def decode_options(text: str | None) -> SandboxOptions:
    return convert(json.loads(text or "{}"), SandboxOptions)


def encode_for_follow_up(options: SandboxOptions) -> str:
    """A variable's value may be a secret, so only its name outlives the sandbox."""
    names = [entry.partition("=")[0] + "=" * ("=" in entry) for entry in options.env]
    return encode_options(replace(options, env=names))


def earlier_options(run: RunRecord, later: SandboxOptions) -> tuple[SandboxOptions, tuple[Notice, ...]]:
    """The options that the run started with, and notices of those that are lost and not among `later`."""
    lost = []
    options = decode_options(run.options if run.sandbox is None else run.sandbox.options)
    if run.sandbox is None:
        given = {entry.partition("=")[0] for entry in later.env}
        names = [entry[:-1] for entry in options.env if entry.endswith("=") and entry[:-1] not in given]
        options = replace(options, env=[entry for entry in options.env if not entry.endswith("=")])
        for name in names:
            lost.append(f"the value of {name} went with the sandbox of run {run.name}; pass `--env` again")
    if _has_unknown_options(run):
        lost.append(f"run {run.name} was started by 0.1, which did not keep its flags; only yours apply now")
    notices = tuple(notice("options_lost", message) for message in lost)
    return resolution.without_missing_paths(options, os.fsdecode(run.folder)), notices


def _has_unknown_options(run: RunRecord) -> bool:
    return run.sandbox is None and run.options is None and bool(run.command)


def require_options(run: RunRecord, later: SandboxOptions) -> None:
    """Going on under the defaults could drop a limit that the run had, such as a blocked network."""
    limits = ("provider", "environment", "agent", "image", "network", "allow_hosts", "read_only", "env")
    if _has_unknown_options(run) and not any(getattr(later, name) for name in limits):
        message = f"run {run.name} was started by 0.1, which did not keep its sandbox flags; nothing was run"
        hint = "give the flags again, as in `snap run --network block`; any one is enough"
        raise InputError("usage", message, hint)


def _untrusted(session: Session, project: ProjectRef, resolved: Resolution) -> list[Sourced[str]]:
    with session.objects.database.reading() as transaction:
        digest = resolved.project_digest
        return [o for o in resolved.openings if not trust.is_trusted(transaction, project, digest, o.value)]


def enforceable(
    session: Session, project: ProjectRef, options: SandboxOptions, workspace: bytes | None = None
) -> Resolution:
    """Raises unless a command may start under this policy."""
    resolved = resolution.resolve(places_of(session, project), options, workspace)
    resolution.check_usable(resolved)
    _require_trust(session, project, resolved)
    resolved.provider.check_working()
    return resolved


def trusted(session: Session, project: ProjectRef, options: SandboxOptions) -> Resolution:
    """For a command that another machine is to run, so it does not matter what this one can enforce."""
    resolved = resolution.resolve(places_of(session, project), options)
    _require_trust(session, project, resolved)
    return resolved


def without_command(session: Session, project: ProjectRef, options: SandboxOptions) -> Policy:
    """Only its `isolation` and its `workspace` have been checked."""
    resolved = resolution.resolve_workspace(places_of(session, project), options)
    _require_trust(session, project, resolved)
    return resolved.policy


def _require_trust(session: Session, project: ProjectRef, resolved: Resolution) -> None:
    for what, origin in _untrusted(session, project, resolved):
        message = f"{origin} would let the command {printable(what)}, and you have not allowed that"
        raise InputError("untrusted", message, use("policy", "lists it all"), use("trust", "allows it"))


def require_trust_for_secrets(
    session: Session, project: ProjectRef, listed: Sequence[tuple[bytes, str]]
) -> None:
    """`listed` is what `.worktreeinclude` is about to lend."""
    if not listed:
        return
    resolved = resolution.resolve_workspace(places_of(session, project), SandboxOptions())
    for path, _ in listed:
        for what, origin in _untrusted(session, project, resolved._replace(openings=[_lending(path)])):
            message = f"{origin} would let the command {printable(what)}, and you have not allowed that"
            once = use_option("lends it to this run only", with_paths=[os.fsdecode(path)])
            raise InputError("untrusted", message, use("trust", "allows it"), once)


def check_ahead(session: Session, project: ProjectRef, options: SandboxOptions) -> None:
    """Raises now what the policy would raise for a later run with these options."""
    resolved = enforceable(session, project, options)
    _require_trust(session, project, resolved._replace(openings=_secrets_to_lend(session, project, resolved)))


def _lending(secret: bytes) -> Sourced[str]:
    what = f"get the ignored file {os.fsdecode(secret)}, which looks like a secret"
    return Sourced(what, Origin("project", key=os.fsdecode(INCLUDE_FILE)))


def _secrets_to_lend(session: Session, project: ProjectRef, resolved: Resolution) -> list[Sourced[str]]:
    """What `.worktreeinclude` would lend to a run that started now. It takes a scan to know."""
    folder, policy = project.folder, resolved.policy.workspace
    is_elsewhere = resolved.provider_name in resolution.GUEST_PROVIDERS
    if is_elsewhere or not os.path.exists(os.path.join(folder, INCLUDE_FILE)):
        return []
    with session.working() as work:
        with session.objects.database.reading() as transaction:
            wants_dev = projects.load_project(transaction, project).wants_dev
        if not (wants_dev if policy.deps.origin == BUILT_IN else policy.deps.value):
            return []
        base = run_base.find(
            session, project, RunOptions(), RuleOptions(tracked=policy.tracked.value), work, None
        )
        skipped = withholding.as_skipped(folder, base.notes, base.scan.skipped if base.scan else [])
        store = os.fsencode(session.objects.layout.root)
        ignored = IgnoredPaths(folder, store, base.view, base.notes, lambda: skipped)
        anyway = [*ignored.dependencies(), *ignored.named([word for word, _ in policy.with_paths], ())]
        return list(
            map(_lending, sorted(listed_secrets.search(folder, ignored.listed_by_project([]), anyway)))
        )


def add_trust(session: Session, project: ProjectRef, report: PolicyReport) -> None:
    openings = (opening.what for opening in report.untrusted)
    with session.objects.database.writing() as transaction:
        trust.add_trust(transaction, project, bytes.fromhex(report.digest), openings)


def check(session: Session, project: ProjectRef, options: SandboxOptions, work: Work) -> list["PolicyCheck"]:
    from snapstore.operations.runs import lending_check
    from snapstore.sandbox.policy_check import prove

    resolved = enforceable(session, project, options)
    paths = sandbox_paths(session, project)
    with kinds.scratch(session, project, resolved, paths, work) as completed:
        checks = prove(resolved.provider, resolved.policy, completed, work)
    # Nothing of this machine is lent to a guest.
    return checks if completed.address else checks + lending_check.check(session, resolved, paths, work)


def describe(
    session: Session, project: ProjectRef, options: SandboxOptions, workspace: bytes | None = None
) -> PolicyReport:
    resolved = resolution.resolve(places_of(session, project), options, workspace)
    policy, refusal = resolved.policy, None
    try:
        resolution.check_usable(resolved)
    except SnapstoreError as error:
        refusal = error.message
    openings = resolved.openings + _secrets_to_lend(session, project, resolved)
    untrusted = _untrusted(session, project, resolved._replace(openings=openings))
    return PolicyReport(
        provider=resolved.provider_name,
        summary=resolved.provider.summary(policy),
        command=tuple(policy.command.value if policy.command else ()),
        values=tuple(_values(policy)),
        notices=tuple(dict.fromkeys(policy.notices)),
        untrusted=tuple(Opening(what, str(origin)) for what, origin in untrusted),
        refusal=refusal,
        digest=resolved.project_digest.hex(),
        not_stopped=tuple(gaps.not_stopped(resolved.provider_name, policy)),
    )


def _value(key: str, value: str | bool | tuple[str, ...], origin: Origin) -> PolicyValue:
    return PolicyValue(key, value, origin.layer, origin.file or origin.key or None)


def _values(policy: Policy) -> Iterator[PolicyValue]:
    for key in ("provider", "isolation", "image"):
        if (chosen := getattr(policy, key)) is not None:
            yield _value(key, *chosen)
    if policy.command is not None:
        yield _value("command", tuple(policy.command.value), policy.command.origin)
    for name, origin in policy.disabled.items():
        yield _value(f"providers.{name}.enabled", False, origin)
    yield _value("type", *policy.type)
    yield from (_value("additionalReadonlyPaths", grant.real, grant.origin) for grant in policy.read_only)
    yield from (_value("additionalReadwritePaths", grant.real, grant.origin) for grant in policy.writable)
    yield _value("disableTmpWrite", *policy.no_temporary_writes)
    yield _value("enableSharedBuildCache", *policy.build_cache)
    yield _value("network.mode", *policy.network.mode)
    yield from (_value(key, *entry) for key, entry in policy.network.entries)
    # A variable's value may be a secret.
    yield from (_value("env", entry.partition("=")[0], origin) for entry, origin in policy.env)
    yield from (_value("home_copy", f"~/{path}", origin) for path, origin in policy.home_copy)
    workspace = policy.workspace
    for key in ("deps", "git", "tracked", "setup", "copy"):
        if (given := getattr(workspace, key)).origin != BUILT_IN:
            yield _value(f"workspace.{key}", *given)
    yield from (_value("workspace.with", *path) for path in workspace.with_paths)
