"""Which access the user has allowed a project's own settings to give to commands."""

import os
from collections.abc import Iterable

from msgspec import Struct

from snapstore.history.projects import ProjectRef
from snapstore.objects import keys
from snapstore.objects.ids import blob_id
from snapstore.objects.transaction import Transaction


class TrustRecord(Struct, frozen=True):
    """`files` is a hash of the project's settings files, so any edit of them withdraws all trust."""

    files: bytes
    openings: list[bytes]


def _allowed(transaction: Transaction, project: ProjectRef, files: bytes) -> set[bytes]:
    record = transaction.load(keys.TRUST + project.key, TrustRecord)
    return set(record.openings) if record is not None and record.files == files else set()


def is_trusted(transaction: Transaction, project: ProjectRef, files: bytes, opening: str) -> bool:
    return blob_id(os.fsencode(opening)) in _allowed(transaction, project, files)


def add_trust(transaction: Transaction, project: ProjectRef, files: bytes, openings: Iterable[str]) -> None:
    allowed = _allowed(transaction, project, files) | {blob_id(os.fsencode(text)) for text in openings}
    transaction.save(keys.TRUST + project.key, TrustRecord(files, sorted(allowed)))
