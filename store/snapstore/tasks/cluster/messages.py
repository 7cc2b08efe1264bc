"""What the driver asks of a node, and the answers. Trees are only named: they travel through the remote."""

from typing import NamedTuple, TypeAlias

from snapstore.history.family import Result
from snapstore.notices import Notice
from snapstore.results.runs import Execution
from snapstore.sandbox.process.supervision import Launch
from snapstore.tasks.cluster.portable_policy import PortablePolicy


class Check(NamedTuple):
    """Can the node exchange trees with the driver, and enforce these policies?"""

    remote: str
    probe: bytes
    """A tree that only the driver's remote has."""
    labels: dict[str, str]
    policies: list[PortablePolicy]


class Verdict(NamedTuple):
    is_fit: bool
    text: str
    """What the node enforces, or why it cannot."""


class Checked(NamedTuple):
    verdicts: list[Verdict]
    addresses: list[str]


class OpenRuns(NamedTuple):
    """The numbers of a project's runs on the driver that were neither discarded nor merged at some moment."""

    numbers: frozenset[int]
    newest: int
    """Of all its runs at that moment. Later ones count as open."""

    def has(self, number: int) -> bool:
        return number > self.newest or number in self.numbers


class Order(NamedTuple):
    """One try at a task."""

    id: str
    cache: str
    """Names the node's store for this project of this driver."""
    folder_name: bytes
    run: str
    run_number: int
    open_runs: OpenRuns
    remote: str
    labels: dict[str, str]
    tree: bytes
    notes: bytes
    private: dict[bytes, int]
    policy: PortablePolicy
    launch: Launch
    allow_empty: bool


class Outcome(NamedTuple):
    ended: Execution
    is_timed_out: bool
    provider: str
    command: list[bytes]
    result: Result
    """Its trees are on the remote."""
    notices: tuple[Notice, ...]
    is_empty: bool
    """It has deleted every path, and the task does not allow that."""
    out_command: str | None
    """If work could not be copied out: the command that tries again on the node, which keeps it."""
    failure: tuple[str, str] | None
    """The kind and message of an error that stopped the copy-out."""


class Stop(NamedTuple):
    order: str


class Refusal(NamedTuple):
    error: list[object]
    """As `errors.packed` gives it."""


Request: TypeAlias = Check | Order | Stop
Answer: TypeAlias = Checked | Outcome | Refusal | None
