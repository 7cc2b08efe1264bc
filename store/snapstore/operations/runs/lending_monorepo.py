"""What the monorepo around a project lends to its runs."""

import os
from collections.abc import Iterator

from snapstore.compare.skipped import SkippedOnDisk
from snapstore.errors import InputError
from snapstore.folder import monorepos
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history.projects import ProjectRef
from snapstore.notices import Notice, notice
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind
from snapstore.operations.runs import run_base
from snapstore.operations.runs.lending_folder import LendingFolder
from snapstore.remedies import use
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.providers import mounts
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import locations
from snapstore.workspace.kinds import WorkspacePlan
from snapstore.workspace.protocol import Loan, Monorepo


class LendingMonorepo(LendingFolder):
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


def lendable_root(places: Places, plan: WorkspacePlan, notices: list[Notice]) -> bytes | None:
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


def leads_into(root: bytes, project: bytes, word: str) -> bool:
    """Whether a word of `--with` names a path of the monorepo outside the project."""
    place = os.fsdecode(os.path.normpath(os.path.join(project, os.fsencode(word))))
    is_outside = word.startswith("../") and not is_within(place, os.fsdecode(project))
    return is_outside and is_within(place, os.fsdecode(root))


def _patterns_from_root(package: bytes, patterns: tuple[bytes, ...]) -> Iterator[bytes]:
    """Those of `--exclude` that can match outside the package, as they would be written at the root."""
    for pattern in patterns:
        if b".." in pattern.split(b"/"):
            yield os.path.normpath(literal_pattern(package) + b"/" + pattern)
        elif pattern.startswith(b"**/") or b"/" not in pattern.rstrip(b"/"):
            yield pattern
