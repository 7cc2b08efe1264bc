"""What one folder can lend: its dependencies, the targets of its links, and the paths to mask in them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from msgspec.structs import replace

from snapstore.compare.skipped import SkippedOnDisk
from snapstore.errors import InputError
from snapstore.folder import dependencies
from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.hidden import HiddenRules
from snapstore.folder.ignore.rules import CURSORIGNORE, SNAPIGNORE
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.history.projects import ProjectRef
from snapstore.lending.lent_paths import IgnoredPaths, outermost
from snapstore.lending.linked_paths import LinkConsent
from snapstore.notices import Notice, notice
from snapstore.objects import paths
from snapstore.operations.runs import withholding
from snapstore.operations.runs.run_base import Start
from snapstore.sandbox.policy.model import Sourced
from snapstore.sandbox.secrets import reason_by_name
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Loan


class LendingFolder:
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
        return history.may_lend(notices, self._work, is_demanded=is_demanded(plan.policy.git))


def is_demanded(switch: Sourced[bool]) -> bool:
    """`--deps` and `--git` fail if they cannot be met. `--dev` and settings only ask for what is possible."""
    return switch.origin.key in ("--deps", "--git")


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
                if is_demanded(plan.policy.deps) or os.fsdecode(path) in plan.typed_paths:
                    raise
                notices.append(notice("not_lent", f"{error.message}; {error.command_hint}", path))
                continue
            targets[path] = target
        lent.append(path)
    return loan._replace(paths=tuple(lent), link_targets=targets)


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
