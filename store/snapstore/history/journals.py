"""The journal: a write to the user's folder that has begun and not ended. It is stored before any step."""

from msgspec import Struct

from snapstore.errors import InputError
from snapstore.history.projects import ProjectRef
from snapstore.history.writes import Write
from snapstore.objects import keys
from snapstore.objects.ids import short_digest
from snapstore.objects.paths import printable
from snapstore.objects.transaction import Transaction
from snapstore.remedies import use


class Journal(Struct, frozen=True):
    project_folder: bytes
    project_id: str | None
    token: str
    """Part of the name of every temporary file of this write."""
    write: Write

    @property
    def project(self) -> ProjectRef:
        return ProjectRef(self.project_folder, self.project_id)

    def error(self) -> InputError:
        write = self.write
        what = f"{write.kind} of run {write.run}" if write.run else write.kind
        onward, back = ("undo", "apply") if write.kind == "undo" else ("apply", "undo")
        ways = use("recover", "finishes it", onward), use("recover", "reverses it", back)
        return InputError("interrupted", f"the {what} in {printable(write.folder)} was cut short", *ways)


def _key(folder: bytes) -> bytes:
    return keys.JOURNAL + short_digest(folder)


def save(transaction: Transaction, journal: Journal) -> None:
    transaction.save(_key(journal.write.folder), journal)


def delete(transaction: Transaction, journal: Journal) -> None:
    transaction.delete(_key(journal.write.folder))


def in_folder(transaction: Transaction, folder: bytes) -> Journal | None:
    return transaction.load(_key(folder), Journal)


def every(transaction: Transaction) -> list[Journal]:
    return [journal for _, journal in transaction.records(keys.JOURNAL, Journal)]


def of_project(transaction: Transaction, project: ProjectRef) -> list[Journal]:
    return [journal for journal in every(transaction) if journal.project.key == project.key]
