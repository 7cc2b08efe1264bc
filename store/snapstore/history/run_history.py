"""A run together with its results and writes, and the state that follows from them."""

from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Self

from snapstore.compare import protected
from snapstore.errors import DamageError, InputError, damaged
from snapstore.history import log, runs
from snapstore.history.bases import base_of
from snapstore.history.family import Family, Result
from snapstore.history.git_work import GitWork
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, RunRef, RunState
from snapstore.history.writes import Write
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import ReadTree
from snapstore.remedies import use

if TYPE_CHECKING:
    from snapstore.history.bases import Base


class RunHistory:
    """It is a reading of one moment, and never changes."""

    def __init__(
        self, transaction: Transaction, project: ProjectRef, record: RunRecord, family: Family | None = None
    ) -> None:
        self.record = record
        self.ref = record.ref(project)
        self.name = record.name
        self.family = family or Family.load(transaction, project, record.family)
        self.results = [result for result in self.family.results.values() if result.run == record.number]
        if not self.results:
            raise damaged(f"the results of run {record.name} are missing")

    @classmethod
    def every(cls, transaction: Transaction, project: ProjectRef) -> list[Self]:
        """Newest first. Relatives share their family, and so the bases that have been derived."""
        records = runs.all_runs(transaction, project)
        families = {id: Family.load(transaction, project, id) for id in {run.family for run in records}}
        return [cls(transaction, project, run, families[run.family]) for run in records]

    @classmethod
    def load(cls, transaction: Transaction, ref: RunRef) -> Self:
        return cls(transaction, ref.project, runs.load_run(transaction, ref))

    @property
    def latest(self) -> Result:
        return self.results[-1]

    @property
    def start(self) -> Result:
        """What its workspace was last filled with."""
        return next(each for each in reversed(self.results) if each.origin in ("copy_in", "rebase"))

    @property
    def in_workspace(self) -> Result:
        """The result that its workspace goes on from. It is not the latest if that came from elsewhere."""
        return next(each for each in reversed(self.results) if each.origin != "elsewhere")

    @property
    def result(self) -> Result | None:
        return None if self.latest.origin == "copy_in" else self.latest

    @property
    def last_index(self) -> int:
        return max(result.index for result in self.results)

    @cached_property
    def applies(self) -> list[Write]:
        """Its own that have not been undone, newest first."""
        own = {result.number for result in self.results}
        return [write for write in self.family.standing if write.result in own]

    @property
    def deliveries(self) -> list[Write]:
        """Its own to Git branches that have not been undone, newest first."""
        own = {result.number for result in self.results}
        return [write for write in self.family.deliveries if write.result in own]

    @property
    def last_write(self) -> Write | None:
        """Its newest apply or delivery to a branch that has not been undone."""
        return max((*self.applies, *self.deliveries), key=lambda write: write.number, default=None)

    @property
    def is_on_a_branch(self) -> bool:
        """Whether all that its latest result holds has been delivered to a Git branch."""

        def work_of(result: Result) -> object:
            return result.tree, [work.head for work in result.git]

        whole = (self.family.results[write.result] for write in self.family.deliveries if write.completes)
        return work_of(self.latest) in map(work_of, whole)

    @property
    def undelivered_refs(self) -> list[tuple[GitWork, bytes]]:
        """Those with commits that neither a branch of the user's nor an apply of the files has taken."""
        if self.record.discarded:
            return []
        # A task's files have gone into the run that gathers them.
        has_given_files = self.family.standing or self.record.closed
        sources = {move.source for write in self.family.deliveries for move in write.branches}
        return [
            (work, name)
            for work in self.latest.git
            for name, ref in work.refs.items()
            if ref.commit not in sources
            and not name.startswith(b"refs/notes/")
            and (ref.is_aside or (work.messages and name == (work.branch or b"HEAD") and not has_given_files))
        ]

    @property
    def last_active_ns(self) -> int:
        """A copy-out that finds nothing new is no activity."""
        news = (b for a, b in pairwise(self.results) if (a.tree, a.commands) != (b.tree, b.commands))
        writes = (write for write in self.family.writes + self.family.deliveries if write.run == self.name)
        return max([self.start.time_ns, *(each.time_ns for each in news), *(each.time_ns for each in writes)])

    def require_result(self) -> Result:
        runs.require_not_discarded(self.record)
        if self.result is None:
            hint = use("copy_out", "stages its changes", run=self.name)
            raise InputError("nothing_staged", f"run {self.name} has not been copied out yet", hint)
        return self.result

    def at_index(self, transaction: Transaction, index: int) -> Result:
        """The result `RUN@index`."""
        result = next((each for each in reversed(self.results) if index and each.index == index), None)
        if result and (result is self.latest or log.find(transaction, self.ref.project, result.entry)):
            return result
        if 0 < index <= self.last_index:
            message = f"result {index} of run {self.name} has been forgotten"
            raise InputError("unknown_ref", message, use("log", "lists what is left"))
        latest = f"its latest result is {self.name}@{self.last_index}"
        hint = latest if self.last_index else use("copy_out", "records the first", run=self.name)
        raise InputError("unknown_ref", f"run {self.name} has no result {index}", hint)

    def base(self, read: ReadTree, result: Result | None = None) -> "Base":
        """Of a result, by default the latest."""
        return base_of(read, self.family, result or self.latest)

    def staged(self, read: ReadTree) -> tuple[int, int]:
        """As `Base.count_staged`."""
        if self.result is None or self.record.closed or self.is_on_a_branch:
            return 0, 0
        last_write = self.family.writes[-1].number if self.family.writes else 0
        is_current = last_write < self.result.number and self.result.protected_version == protected.VERSION
        if self.result.staged is not None and is_current:
            return self.result.staged
        try:
            return self.base(read).count_staged()
        except DamageError:
            # A damaged run must still be listed, so that it can be discarded.
            return 1, 0

    def is_active(self, read: ReadTree) -> bool:
        return self.record.sandbox is not None or any(self.staged(read)) or bool(self.undelivered_refs)

    def state(self, *, is_running: bool, has_staged: bool) -> RunState:
        if self.record.discarded:
            return "discarded"
        if is_running:
            return "running"
        if self.result is None:
            return "open"
        # A result with no changes awaits more work for as long as the run has its sandbox.
        is_settled = self.family.standing or self.family.deliveries or self.record.closed
        is_awaiting = self.record.sandbox is not None and not is_settled
        return "staged" if has_staged or is_awaiting or self.undelivered_refs else "applied"
