"""Decides what a new workspace is lent, and finds out what it will lack."""

import os
from contextlib import suppress
from typing import NamedTuple

from snapstore.compare.skipped import SkippedOnDisk
from snapstore.errors import InputError, MachineError
from snapstore.folder import dependencies
from snapstore.folder.ignore import git_index, mistakes
from snapstore.folder.ignore.rules import RuleBook, Rules
from snapstore.folder.scan.tracked_files import tracked_among
from snapstore.history.projects import ProjectRef
from snapstore.lending import listed_secrets
from snapstore.lending.lent_paths import IgnoredPaths, outermost
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind
from snapstore.operations.runs import policies
from snapstore.operations.runs.lending_folder import LendingFolder, is_demanded
from snapstore.operations.runs.lending_monorepo import LendingMonorepo, leads_into, lendable_root
from snapstore.operations.runs.run_base import Start
from snapstore.remedies import command, use_option, worded
from snapstore.sandbox.policy.model import BUILT_IN, Sourced, is_within
from snapstore.sandbox.toolchains.inventory import Inventory
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Loan

_MOST_NAMED = 5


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
    policy, notices = plan.policy, list(mistakes.rule_notices(base.notes))
    own, places = LendingFolder(session, project, base, work), policies.places_of(session, project)
    ignored, origins = own.ignored, [own]
    deps, git = (_is_on(switch, plan, notices) for switch in (policy.deps, policy.git))
    root = lendable_root(places, plan, notices) if deps else None
    words = [word for word, _ in policy.with_paths]
    outside = [word for word in words if root and leads_into(root, project.folder, word)]
    lent, listed, named = [], [], []
    if deps:
        lent = own.dependencies()
        for path in ignored.listed_by_project(notices):
            if not own.rules.hides(path, os.path.isdir(os.path.join(project.folder, path))):
                listed.append(path)
    if plan.is_wanted:
        named = ignored.named([word for word in words if word not in outside], plan.typed_paths)
    loan = own.loan(lent, listed, named, plan, notices)
    loan = loan._replace(has_dependencies=deps, at_project_path=deps and plan.stands_in_for_project(places))
    if deps and not loan.at_project_path:
        loan = _with_environments(project.folder, ignored, loan)
    if root is not None:
        origins.append(around := LendingMonorepo(session, root, project.folder, base.notes.options, work))
        loan = loan._replace(monorepo=around.monorepo(outside, plan, notices))
    if masked := loan.all_masked:
        message = f"the lent folders lack {paths.listed(masked, _MOST_NAMED)}, which the run must not read"
        notices.append(notice("masked", f"{message}; `--with PATH` lends it", *masked[:100]))
    found = listed_secrets.search(project.folder, listed, [*lent, *named, *loan.masked])
    suspects = {path: reason for path, reason in found.items() if paths.is_within(path, set(loan.paths))}
    if git:
        loan = _with_repositories(project.folder, base, ignored, loan, plan, notices)
    if loan.repositories and not all(origin.may_lend_git(loan, plan, notices) for origin in origins):
        loan = loan._replace(repositories=())
    if subfolder := os.fsdecode(loan.subfolder):
        message = f"the run can read the history of the whole repository, not only of {subfolder}"
        notices.append(notice("history_visible", message))
    if loan.at_project_path:
        if base.scan is not None and base.scan.root.id == base.view.root.id:
            loan = loan._replace(same_since_ns=base.scan.started_ns)
        notices += _unignored_environments(project.folder, base)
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
                if root := lendable_root(places, plan, []):
                    lendable.append(os.path.relpath(root, project.folder))
            if policy.git.origin == BUILT_IN and git_index.own_work_tree(project.folder):
                lendable.append(b".git")
        if not policy.tracked.value:
            untracked = _tracked_but_ignored(project.folder, base.notes, ignored.skipped, is_lent)
    return decision._replace(
        left_out=left_out, lendable=tuple(lendable), tracked_but_ignored=tuple(untracked)
    )


def _with_environments(folder: bytes, ignored: IgnoredPaths, loan: Loan) -> Loan:
    """Poetry and Pipenv find an environment in the home by the project's path, or else take `.venv`."""
    inventory, targets = Inventory(os.fsdecode(folder), os.environ), dict(loan.link_targets)
    inventory.add_python()
    for each in (each for each in inventory.environments if is_within(each.made_for, os.fsdecode(folder))):
        below, real = os.fsencode(each.made_for)[len(folder) + 1 :], os.fsencode(os.path.realpath(each.path))
        path = paths.join(below, b".venv")
        on_disk = os.path.join(folder, path)
        is_free = not os.path.lexists(on_disk) or dependencies.redirected_environment(on_disk) == real
        has_place = is_free and ignored.is_in_base(below) and not ignored.is_in_base(path)
        if has_place and dependencies.is_environment(real):
            targets.setdefault(path, real)
    return loan._replace(paths=outermost([*loan.paths, *targets]), link_targets=targets)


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


def _is_on(switch: Sourced[bool], plan: WorkspacePlan, notices: list[Notice]) -> bool:
    if not switch.value or (plan.is_wanted and plan.is_on_this_machine):
        return switch.value
    if not plan.is_wanted:
        if is_demanded(switch):
            message = f"{switch.origin} needs a workspace"
            raise InputError("usage", message, use_option("must be left out", workspace=False))
        return False
    message = "a container or a cloud sandbox gets neither this machine's dependencies nor its Git repository"
    hint = use_option("installs dependencies there", setup=...)
    if is_demanded(switch):
        raise InputError("unenforceable", f"{switch.origin} cannot work: {message}", hint)
    notices.append(notice("not_lent", f"{message}; {worded([hint], command)}"))
    return False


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
    except (InputError, MachineError) as error:
        if is_demanded(plan.policy.git):
            raise type(error)(
                error.kind, error.message, *error.remedies, use_option("runs without it", git=False)
            ) from None
        notices.append(notice("no_repository", f"the workspace has no Git repository: {error.message}"))
        return loan
    if not chosen and is_demanded(plan.policy.git):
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
