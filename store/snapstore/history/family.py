"""A family: the results of one run and of all its forks, and the writes that applied or undid them.

Results and writes never change. All that can be asked about a run's work is derived from them.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from snapstore.compare.skipped import IGNORED_REASONS, SkippedPath, SkipReason
from snapstore.errors import damaged
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.history import writes
from snapstore.history.git_work import GitWork
from snapstore.history.projects import ProjectRef
from snapstore.history.writes import Write
from snapstore.objects import keys, paths
from snapstore.objects.transaction import Transaction

if TYPE_CHECKING:
    from snapstore.history.bases import Base

Origin: TypeAlias = Literal["copy_in", "workspace", "elsewhere", "rebase", "task"]


class Result(Struct, frozen=True, omit_defaults=True):
    """One state of a run's files. A run's first, with the origin `copy_in`, is the tree that it was given."""

    origin: Origin
    tree: bytes
    number: int = 0
    """It orders the project's results and writes."""
    time_ns: int = 0
    run: int = 0
    parent: int = 0
    """The result that it was made from. For the start of a fork, that is a result of another run."""
    base: bytes | None = None
    """The tree that it is compared with, as of its own time. None if it goes on with its parent's."""
    index: int = 0
    """The N of `RUN@N`. A copy-out that finds the same tree again repeats the N."""
    entry: int = 0
    commands: int = 0
    """How many commands the run had started by then."""
    rules: bytes | None = None
    options: RuleOptions = RuleOptions()
    """The flags of the copy-outs so far, which later ones keep."""
    skipped: list[SkippedPath] = []
    private: dict[bytes, int] = {}
    """Notes on the private paths that it adds, as `folder.permissions` describes."""
    moved_away: dict[bytes, bytes] = {}
    """For each deleted file that the run may have moved into an ignored path, the ignored file."""
    ignored: bytes | None = None
    """A tree of the ignored files that the run wrote, and that no tool can make again."""
    git: list[GitWork] = []
    """One for each private repository that the run has had."""
    marked: list[bytes] = []
    """For a rebase: the files into which it wrote conflict markers."""
    task: tuple[str, int] | None = None
    """For the origin `task`: the id of the task that was merged, and the number of its run."""
    staged: tuple[int, int] | None = None
    """What `Base.count_staged` gave when it was new. Until the next write, that spares `ps` a comparison."""
    protected_version: int = 0
    """The version of the protected paths under which `staged` was counted."""

    @property
    def unstored_repositories(self) -> list[SkippedPath]:
        """Those that could not be read, so that `git` has an earlier state of them, or none."""
        unreadable = (item for item in self.skipped if item.reason is SkipReason.UNREADABLE)
        return [item for item in unreadable if paths.split(item.path)[1] == b".git"]

    def followed_by(self, origin: Origin, tree: bytes, **changes: Any) -> "Result":
        """For a new result that no scan has made: all that is known about this one's files still holds."""
        fresh: dict[str, Any] = {"base": None, "index": 0, "entry": 0, "marked": [], "staged": None}
        fresh["task"] = None
        skipped = [item for item in self.skipped if item.detail and item.reason in IGNORED_REASONS]
        return replace(self, origin=origin, tree=tree, parent=self.number, skipped=skipped, **fresh | changes)


def result_key(project: ProjectRef, family: int, number: int) -> bytes:
    return _prefix(project, family) + number.to_bytes(8, "big")


def _prefix(project: ProjectRef, family: int) -> bytes:
    return keys.RESULT + project.key + family.to_bytes(8, "big")


def delete_results(transaction: Transaction, project: ProjectRef, *, except_of: set[int]) -> None:
    stored = transaction.keys(keys.RESULT + project.key)
    transaction.delete_all(key for key in stored if int.from_bytes(key[-16:-8], "big") not in except_of)


class Family:
    def __init__(self, results: list[Result], own_writes: list[Write]) -> None:
        """Both come oldest first."""
        self.results = {result.number: result for result in results}
        self.writes = [write for write in own_writes if not write.branches]
        """Those to the folder."""
        self.deliveries = list(writes.standing(write for write in reversed(own_writes) if write.branches))
        """The writes to Git branches that have not been undone, newest first."""
        self.bases: dict[int, Base] = {}
        """By the result's number, as far as they have been derived."""
        named = {result.parent for result in results} | {write.result for write in own_writes}
        if named - {0, *self.results}:
            raise damaged("the record of a run's result is missing")

    @classmethod
    def load(cls, transaction: Transaction, project: ProjectRef, family: int) -> Self:
        return cls(
            [result for _, result in transaction.records(_prefix(project, family), Result)],
            [write for _, write in transaction.records(writes.family_prefix(project, family), Write)],
        )

    def lineage(self, result: Result) -> Iterator[Result]:
        """The result, its parent, and so on."""
        ancestor: Result | None = result
        while ancestor is not None:
            yield ancestor
            ancestor = self.results.get(ancestor.parent)

    def anchor(self, result: Result) -> Result:
        """The nearest result in its lineage that has a base of its own."""
        return next(each for each in self.lineage(result) if each.base is not None)

    def last_rebase(self, result: Result) -> int:
        """The number of the nearest rebase in its lineage, or 0."""
        return next((each.number for each in self.lineage(result) if each.origin == "rebase"), 0)

    @cached_property
    def fork_points(self) -> set[int]:
        """The results that another run, or more than one result, was made from."""
        children = Counter(result.parent for result in self.results.values())
        starts = (result.parent for result in self.results.values() if result.origin == "copy_in")
        return {*starts, *(parent for parent, count in children.items() if count > 1)}

    @cached_property
    def standing(self) -> list[Write]:
        """The applies that have not been undone, newest first."""
        return list(writes.standing(reversed(self.writes)))

    def applies_before(self, result: Result) -> list[Write]:
        """Those that stood when `result` was made, newest first."""
        return list(writes.standing(write for write in reversed(self.writes) if write.number < result.number))

    @property
    def delivered_commits(self) -> frozenset[bytes]:
        return frozenset(move.new for write in self.deliveries for move in write.branches)
