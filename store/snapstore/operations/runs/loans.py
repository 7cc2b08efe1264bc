"""Decides what a new workspace is lent, and finds out what it will lack."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.compare.skipped import SkippedOnDisk
from snapstore.errors import InputError, MachineError
from snapstore.folder import dependencies, monorepos
from snapstore.folder.ignore import git_index, mistakes, repositories
from snapstore.folder.ignore.hidden import HiddenRules
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rules import CURSORIGNORE, SNAPIGNORE, RuleBook, RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.scan.tracked_files import tracked_among
from snapstore.history.projects import ProjectRef
from snapstore.lending import listed_secrets
from snapstore.lending.lent_paths import IgnoredPaths, outermost
from snapstore.lending.linked_paths import LinkConsent
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind
from snapstore.operations.runs import policies, run_base, withholding
from snapstore.operations.runs.run_base import Start
from snapstore.remedies import command, use, use_option, worded
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.model import BUILT_IN, Sourced, is_within
from snapstore.sandbox.providers import mounts
from snapstore.sandbox.secrets import reason_by_name
from snapstore.sandbox.toolchains.inventory import Inventory
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Loan, Monorepo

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


class _Origin:
    """A folder that lends what it has now and `base` lacks. It scans only if it is asked and has to."""

    def __init__(self, session: Session, project: ProjectRef, base: Start, work: Work) -> None:
        self._session, self._project, self._base, self._work = session, project, base, work
        self._folder, self._store = project.folder, os.fsencode(session.objects.layout.root)
        self.ignored = IgnoredPaths(self._folder, self._store, base.view, base.notes, self._skipped)

    @cached_property
    def _scan(self) -> Scan:
        request = ScanRequest(self._folder, replace(self._base.notes.options, withheld=()), list_ignored=True)
        return self._base.scan or self._session.scan_without_storing(request, self._work)

    def _skipped(self) -> list[SkippedOnDisk]:
        return withholding.as_skipped(self._folder, self._base.notes, self._scan.skipped)

    @cached_property
    def rules(self) -> HiddenRules:
        return HiddenRules(*self._base.hidden.sets, self._scan.rules)

    def dependencies(self) -> list[bytes]:
        return list(_unhidden_dependencies(self._project, self._base, self.ignored, self.rules))

    def loan(
        self,
        lent: list[bytes],
        listed: list[bytes],
        named: list[bytes],
        plan: WorkspacePlan,
        notices: list[Notice],
    ) -> Loan:
        """Of the dependencies, what `.worktreeinclude` lists, and what `--with` names."""
        folder, loan = self._folder, Loan(outermost(lent + listed + named))
        loan = _with_link_targets(folder, self._store, self.ignored, loan, plan, notices)
        if not loan.paths:
            return loan
        copied_by_builds = _env_files_in_builds(folder, [path for path in lent if path in loan.paths], named)
        return loan._replace(
            masked=tuple(_masked(folder, self._base, self.rules, loan, named, copied_by_builds))
        )

    def may_lend_git(self, loan: Loan, plan: WorkspacePlan, notices: list[Notice]) -> bool:
        from snapstore.operations.runs.hidden_history import HiddenHistory

        absent = [item for item in self.ignored.skipped if not self.ignored.is_in_base(item.path)]
        history = HiddenHistory(
            self._session, self._project, self.rules, loan, absent, self._base.secrets_left_out
        )
        return history.may_lend(notices, self._work, is_demanded=_is_demanded(plan.policy.git))


class _Surroundings(_Origin):
    """The monorepo around the project, as a run at its root would get it."""

    def __init__(self, session: Session, root: bytes, project: bytes, flags: RuleOptions, work: Work) -> None:
        self._package, outer = project[len(root) + 1 :], ProjectRef(root)
        excluded = tuple(_patterns_from_root(self._package, flags.exclude))
        rules = RuleOptions(exclude=excluded, tracked=flags.tracked, withheld=(self._package,))
        super().__init__(session, outer, run_base.of_monorepo(session, outer, rules, work), work)

    def _skipped(self) -> list[SkippedOnDisk]:
        return [item for item in super()._skipped() if not paths.is_within(item.path, {self._package})]

    def _beside_package(self, lent: list[bytes]) -> list[bytes]:
        """An ignored folder that holds the package would put the originals in the workspace's place."""
        above = {self._package, *paths.parents(self._package)}
        return [path for path in lent if path not in above and not paths.is_within(path, {self._package})]

    def _named(self, word: str, *, must_match: bool) -> list[bytes]:
        path = paths.from_root(self._package, os.fsencode(word))
        # As a pattern, `../../.env` must not come to match at any depth.
        anchored = path if os.path.lexists(os.path.join(self._folder, path)) else b"/" + path
        found = self._beside_package(self.ignored.named([os.fsdecode(anchored)], ()))
        if not found and must_match:
            message = f"--with {word} matches nothing that the monorepo ignores"
            raise InputError(
                "unknown_path", message, use("ignored", "lists what it takes, at the monorepo's root")
            )
        return found

    def monorepo(self, words: list[str], plan: WorkspacePlan, notices: list[Notice]) -> Monorepo:
        """`words` are those of `--with` that lead out of the project."""
        named = [path for word in words for path in self._named(word, must_match=word in plan.typed_paths)]
        view, package = self._base.view, self._package
        entries = trees.walk(view.read_tree, view.root)
        files = {path: entry.id for path, entry in entries if entry.kind is not Kind.UNREADABLE}
        loan = self.loan(self._beside_package(self.dependencies()), [], named, plan, notices)
        top = repositories.enclosing_work_tree(self._folder) or self._folder
        place = locations.name_for(ProjectRef(top)) + os.fsdecode(self._folder[len(top) :] + b"/" + package)
        return Monorepo(self._folder, package, place, files, self._base.notes, loan)

    def may_lend_git(self, loan: Loan, plan: WorkspacePlan, notices: list[Notice]) -> bool:
        assert loan.monorepo is not None
        subfolder = loan.subfolder.removesuffix(self._package).rstrip(b"/")
        whole = tuple(each._replace(subfolder=subfolder) for each in loan.repositories if each.subfolder)
        return not whole or super().may_lend_git(
            loan.monorepo.loan._replace(repositories=whole), plan, notices
        )


def decide(session: Session, project: ProjectRef, base: Start, plan: WorkspacePlan, work: Work) -> Decision:
    policy, notices = plan.policy, list(mistakes.rule_notices(base.notes))
    own, places = _Origin(session, project, base, work), policies.places_of(session, project)
    ignored, origins = own.ignored, [own]
    deps, git = (_is_on(switch, plan, notices) for switch in (policy.deps, policy.git))
    root = _lendable_monorepo(places, plan, notices) if deps else None
    words = [word for word, _ in policy.with_paths]
    outside = [word for word in words if root and _leads_into(root, project.folder, word)]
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
        origins.append(around := _Surroundings(session, root, project.folder, base.notes.options, work))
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
                if root := _lendable_monorepo(places, plan, []):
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
        is_free = not (os.path.lexists(os.path.join(folder, path)) or ignored.is_in_base(path))
        if is_free and ignored.is_in_base(below) and dependencies.is_environment(real):
            targets.setdefault(path, real)
    return loan._replace(paths=outermost([*loan.paths, *targets]), link_targets=targets)


def _lendable_monorepo(places: Places, plan: WorkspacePlan, notices: list[Notice]) -> bytes | None:
    """The root of the one that the project is a package of."""
    project = os.fsencode(places.project)
    if (root := monorepos.root_of(project)) is None:
        return None
    if not plan.is_pooled:
        cause = "the folder of `--to` has no room around it"
    elif not mounts.can_stand_in(places._replace(project=os.fsdecode(root))):
        cause = "that folder also holds the store or a folder of the system"
    elif project.decode(errors="ignore").encode() != project:
        cause = "its path is not valid UTF-8"
    else:
        return root
    message = (
        f"the run gets nothing of the monorepo {paths.printable(root)} around the project, since {cause}"
    )
    notices.append(
        notice("not_lent", f"{message}; a run that starts there does", os.path.relpath(root, project))
    )
    return None


def _patterns_from_root(package: bytes, patterns: tuple[bytes, ...]) -> Iterator[bytes]:
    """Those of `--exclude` that can match outside the package, as they would be written at the root."""
    for pattern in patterns:
        if b".." in pattern.split(b"/"):
            yield os.path.normpath(literal_pattern(package) + b"/" + pattern)
        elif pattern.startswith(b"**/") or b"/" not in pattern.rstrip(b"/"):
            yield pattern


def _leads_into(root: bytes, project: bytes, word: str) -> bool:
    """Whether a word of `--with` names a path of the monorepo outside the project."""
    place = os.fsdecode(os.path.normpath(os.path.join(project, os.fsencode(word))))
    is_outside = word.startswith("../") and not is_within(place, os.fsdecode(project))
    return is_outside and is_within(place, os.fsdecode(root))


def _unhidden_dependencies(
    project: ProjectRef, base: Start, ignored: IgnoredPaths, hidden: HiddenRules
) -> Iterator[bytes]:
    """A rule that names a dependency folder only keeps it out of snapshots, unless Git tracks that folder."""
    strict, is_tracked = hidden.sparing_tools(), withholding.tracking(project, base.notes)
    for path in ignored.dependencies():
        folder = paths.split(path)[0]
        is_package = b"node_modules" in folder.split(b"/")
        if not (
            (folder and strict.hides(path if is_package else folder, True))
            or (hidden.hides(path, True) and is_tracked(path, True))
        ):
            yield path


def _env_files_in_builds(project: bytes, lent: list[bytes], named: list[bytes]) -> list[bytes]:
    """Builds copy `.env` into their output, as to `.next/standalone`. A whole walk would slow every run."""
    found, wanted = [], frozenset(named)
    pending = [(path, 0) for path in lent if dependencies.may_be_build_output(project, path)]
    for folder, depth in pending:
        with suppress(OSError), os.scandir(os.path.join(project, folder)) as entries:
            for entry in entries:
                path = paths.join(folder, entry.name)
                if entry.is_dir(follow_symlinks=False):
                    pending += [(path, depth + 1)] if depth == 0 else []
                elif reason_by_name(path) == "env_file" and not paths.is_within(path, wanted):
                    found.append(path)
    return found


def _masked(
    folder: bytes, base: Start, hidden: HiddenRules, loan: Loan, named: list[bytes], secrets: list[bytes]
) -> list[bytes]:
    # No scan enters a lent folder, so none has read the rules at its top.
    inside = []
    for name in (SNAPIGNORE, CURSORIGNORE):
        inside.append(
            withholding.read_rules(folder, loan.paths, name, replace(base.notes.options, exclude=()))
        )
        mistakes.refuse_doubtful(folder, inside[-1], name)
    masked = set(HiddenRules(*hidden.sets, *inside).found_in(folder, loan.paths, named))
    # A rule may name a file by its real place, when a link of the project leads there.
    for link, target in loan.link_targets.items():
        if target.startswith(folder + b"/"):
            place = target[len(folder) + 1 :]
            masked |= {link + path[len(place) :] for path in hidden.found_in(folder, [place], named)}
    return sorted(outermost([*masked, *secrets]))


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
