"""The record of each review comment. It says where the comment was written, and never where it is now."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from msgspec import Struct

from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.objects import keys
from snapstore.objects.transaction import Transaction

CommentSide: TypeAlias = Literal["new", "old"]
CommentState: TypeAlias = Literal["open", "sent", "resolved"]


class CommentRecord(Struct, frozen=True, omit_defaults=True):
    id: str
    text: str
    created_ns: int = 0
    result: bytes | None = None
    """The tree of the result that its author saw."""
    tree: bytes | None = None
    """The tree that `path` and `line` refer to. None for the whole run, and for an unproved import."""
    path: bytes | None = None
    side: CommentSide = "new"
    line: int | None = None
    quote: str | None = None
    revision: int = 1
    """It rises whenever there is something new to send, so that a late mark cannot cover that."""
    sent_ns: int | None = None
    resolved: bool = False

    @property
    def state(self) -> CommentState:
        return "resolved" if self.resolved else "open" if self.sent_ns is None else "sent"


def _prefix(project: ProjectRef, run: RunRecord) -> bytes:
    return keys.COMMENT + project.key + run.family.to_bytes(8, "big") + run.number.to_bytes(8, "big")


def find(transaction: Transaction, project: ProjectRef, run: RunRecord, id: str) -> CommentRecord | None:
    return transaction.load(_prefix(project, run) + id.encode(), CommentRecord)


def of_run(transaction: Transaction, project: ProjectRef, run: RunRecord) -> list[CommentRecord]:
    return [comment for _, comment in transaction.records(_prefix(project, run), CommentRecord)]


def count(transaction: Transaction, project: ProjectRef, run: RunRecord) -> int:
    return sum(1 for _ in transaction.keys(_prefix(project, run)))


def save(transaction: Transaction, project: ProjectRef, run: RunRecord, comment: CommentRecord) -> None:
    transaction.save(_prefix(project, run) + comment.id.encode(), comment)


def delete(transaction: Transaction, project: ProjectRef, run: RunRecord, id: str) -> None:
    transaction.delete(_prefix(project, run) + id.encode())


def delete_all(transaction: Transaction, project: ProjectRef, *, except_of: Iterable[RunRecord]) -> None:
    kept = {_prefix(project, run) for run in except_of}
    length = max(map(len, kept), default=0)
    stored = transaction.keys(keys.COMMENT + project.key)
    transaction.delete_all(key for key in stored if key[:length] not in kept)
