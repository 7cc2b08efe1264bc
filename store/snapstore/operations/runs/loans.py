"""Decides what a new workspace is lent, and finds out what it will lack."""

import os
from contextlib import suppress
from typing import NamedTuple

from snapstore.compare.skipped import SkippedOnDisk
from snapstore.errors import InputError, MachineError
from snapstore.folder import dependencies
from snapstore.folder.ignore import git_index, mistakes
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.request import ScanRequest
from snapstore.folder.scan.tracked_files import tracked_among
from snapstore.history.projects import ProjectRef
from snapstore.lending import listed_secrets
from snapstore.lending.lent_paths import IgnoredPaths, outermost
from snapstore.lending.linked_paths import LinkConsent
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind
from snapstore.operations.runs import cursor_ignore, policies
from snapstore.operations.runs.run_base import Start
from snapstore.remedies import command, use_option, worded
from snapstore.sandbox.policy.model import BUILT_IN, Sourced
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Loan


class Decision(NamedTuple):
    loan: Loan = Loan()
    listed_secrets: tuple[tuple[bytes, str], ...] = ()
    """What `.worktreeinclude` lends that looks like a secret, and why. It needs the user's trust."""
    left_out: tuple[tuple[bytes, bool], ...] = ()
    """The ignored paths that are not lent, and whether each is a folder."""
    lendable: tuple[bytes, ...] = ()
    """What `--dev` would add, as far as no flag or setting has decided."""
    tracked_but_ignored: tuple[bytes, ...] = ()
    notices: tuple[Notice, ...] = ()


def decide(session: Session, project: ProjectRef, base: Start, plan: WorkspacePlan, work: Work) -> Decision:
    def scan() -> list[SkippedOnDisk]:
        request = ScanRequest(project.folder, base.notes.options, list_ignored=True)
        return (base.scan or session.scan_without_storing(request, work)).skipped

    policy, notices = plan.policy, list(mistakes.rule_notices(base.notes))
    store = os.fsencode(session.objects.layout.root)
    ignored = IgnoredPaths(project.folder, store, base.view, base.notes, scan)
    deps, git = (_is_on(switch, plan, notices) for switch in (policy.deps, policy.git))
    listed = ignored.listed_by_project(notices) if deps else []
    lent = ignored.dependencies() if deps else []
    if plan.is_wanted:
        lent += ignored.named([word for word, _ in policy.with_paths], plan.typed_paths)
    suspects = listed_secrets.search(project.folder, listed, lent)
    lent += listed
    places = policies.places_of(session, project)
    loan = Loan(outermost(lent), (), deps, deps and plan.stands_in_for_project(places))
    if deps:
        at_top = trees.children(base.view.read_tree, base.view.root)
        ignored.check_links_in_base(entry.name for entry in at_top if entry.kind is Kind.SYMLINK)
    loan = _with_link_targets(project.folder, store, ignored, loan, plan, notices)
    listed = [path for path in listed if paths.is_within(path, set(loan.paths))]
    if git:
        loan = _with_repositories(project.folder, base, ignored, loan, plan, notices)
    if loan.at_project_path:
        notices += _unignored_environments(project.folder, base)
    notices += cursor_ignore.notices(project.folder, base.view, loan.paths)
    decision = Decision(loan, tuple(sorted(suspects.items())), notices=tuple(dict.fromkeys(notices)))
    if base.scan is None:
        return decision
    is_lent = frozenset(loan.paths)
    left_out = tuple(item for item in ignored.tops.items() if not paths.is_within(item[0], is_lent))
    lendable, untracked = [], []
    # These only give hints, so an index that cannot be read must not stop the run.
    with suppress(InputError, OSError):
        if plan.is_wanted and plan.is_on_this_machine:
            if policy.deps.origin == BUILT_IN:
                lendable += [path for path in ignored.dependencies() if not paths.is_within(path, is_lent)]
            if policy.git.origin == BUILT_IN and git_index.own_work_tree(project.folder):
                lendable.append(b".git")
        if not policy.tracked.value:
            untracked = _tracked_but_ignored(project.folder, base.notes, ignored.skipped, is_lent)
    return decision._replace(
        left_out=left_out, lendable=tuple(lendable), tracked_but_ignored=tuple(untracked)
    )


def _unignored_environments(folder: bytes, base: Start) -> list[Notice]:
    """Where the workspace is not at the project's path, `ProjectPathLeaks` warns of these instead."""
    return [
        notice(
            "virtualenv_copied",
            f"the virtualenv {paths.printable(entry.name)} is not ignored, so packages that the run installs "
            "will be among its changes; add it to .gitignore, and it will be lent instead",
            entry.name,
        )
        for entry in trees.children(base.view.read_tree, base.view.root)
        if entry.kind is Kind.DIRECTORY and dependencies.is_environment(os.path.join(folder, entry.name))
    ]


def _is_demanded(switch: Sourced[bool]) -> bool:
    """`--deps` and `--git` fail if they cannot be met. `--dev` and settings only ask for what is possible."""
    return switch.origin.key in ("--deps", "--git")


def _is_on(switch: Sourced[bool], plan: WorkspacePlan, notices: list[Notice]) -> bool:
    if not switch.value or (plan.is_wanted and plan.is_on_this_machine):
        return switch.value
    if not plan.is_wanted:
        if _is_demanded(switch):
            message = f"{switch.origin} needs a workspace"
            raise InputError("usage", message, use_option("must be left out", workspace=False))
        return False
    message = "a container or a cloud sandbox gets neither this machine's dependencies nor its Git repository"
    hint = use_option("installs dependencies there", setup=...)
    if _is_demanded(switch):
        raise InputError("unenforceable", f"{switch.origin} cannot work: {message}", hint)
    notices.append(notice("not_lent", f"{message}; {worded([hint], command)}"))
    return False


def _with_link_targets(
    folder: bytes, store: bytes, ignored: IgnoredPaths, loan: Loan, plan: WorkspacePlan, notices: list[Notice]
) -> Loan:
    words = plan.policy.with_paths
    typed = [word for word, origin in words if origin.layer == "flags"]
    consent = LinkConsent(folder, store, typed, [word for word, origin in words if origin.layer != "project"])
    lent, targets = [], {}
    for path in loan.paths:
        if (target := ignored.link_target(path, loan.paths)) is not None:
            try:
                consent.check(path, target)
            except InputError as error:
                if _is_demanded(plan.policy.deps) or os.fsdecode(path) in plan.typed_paths:
                    raise
                notices.append(notice("not_lent", f"{error.message}; {error.command_hint}", path))
                continue
            targets[path] = target
        lent.append(path)
    return loan._replace(paths=tuple(lent), link_targets=targets)


def _with_repositories(
    folder: bytes, base: Start, ignored: IgnoredPaths, loan: Loan, plan: WorkspacePlan, notices: list[Notice]
) -> Loan:
    from snapstore.lending import lent_git

    is_lent = frozenset(loan.paths)
    skipped = [item for item in ignored.skipped if not paths.is_within(item.path, is_lent)]
    try:
        # A stored base lacks the ignored files that Git tracks, even where a scan would now take them.
        tracked = tracked_among(folder, base.notes, skipped)
        left_out = [path for path in tracked if not ignored.is_in_base(path)]
        chosen = lent_git.choose(folder, base.view, base.notes, left_out, notices, is_pooled=plan.is_pooled)
        notices += lent_git.history_notices(folder, chosen, base.notes, skipped, left_out)
    except (InputError, MachineError) as error:
        if _is_demanded(plan.policy.git):
            raise type(error)(
                error.kind, error.message, *error.remedies, use_option("runs without it", git=False)
            ) from None
        notices.append(notice("no_repository", f"the workspace has no Git repository: {error.message}"))
        return loan
    if not chosen and _is_demanded(plan.policy.git):
        message = f"--git needs a Git repository, and {paths.printable(folder)} is not in one"
        raise InputError("usage", message, use_option("lends whatever the project has", dev=True))
    revision, is_live = base.notes.revision or {}, base.scan is not None
    placed = (lent_git.positioned(each, base.git, revision, is_live=is_live) for each in chosen)
    return loan._replace(repositories=tuple(each._replace(delivered=base.delivered) for each in placed))


def _tracked_but_ignored(
    folder: bytes, rules: Rules, skipped: list[SkippedOnDisk], lent: frozenset[bytes]
) -> list[bytes]:
    on_purpose = RuleBook(rules.without_git())
    return [
        path
        for path in tracked_among(folder, rules, skipped)
        if not paths.is_within(path, lent)
        and not on_purpose.ignoring_pattern(path, False)
        and os.path.lexists(os.path.join(folder, path))
    ]
