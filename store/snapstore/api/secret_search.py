"""Finds a tree's secrets from those of the project's last copy-in, reading only what changed since."""

import os

from msgspec import Struct

from snapstore.api.diff import TreeView
from snapstore.api.outcomes import Secret
from snapstore.api.session import Session
from snapstore.compare.tree_diff import differences
from snapstore.history.projects import ProjectRef
from snapstore.objects import keys, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.transaction import Transaction
from snapstore.objects.trees import TreeEntry
from snapstore.sandbox import secrets
from snapstore.work import Work


class Findings(Struct, frozen=True):
    tree: bytes
    secrets: dict[bytes, str]
    version: int

    def public(self) -> tuple[Secret, ...]:
        return tuple(Secret(os.fsdecode(path), reason) for path, reason in sorted(self.secrets.items()))


def search(session: Session, project: ProjectRef, view: TreeView, work: Work, *, stored: bool) -> Findings:
    objects = session.objects
    blobs = BlobReader(objects)

    def read(files: list[tuple[bytes, TreeEntry]]) -> list[bytes]:
        work.advance(files=len(files))
        if stored:
            return blobs.read_batch([entry.id for _, entry in files])
        return [b"".join(view.open(path, entry)) for path, entry in files]

    with objects.database.reading() as transaction:
        last = transaction.load(keys.SECRETS + project.key, Findings)
    known, since = {}, trees.EMPTY_ROOT
    if last is not None and last.version == secrets.VERSION and objects.has_tree(last.tree):
        earlier = objects.root(last.tree)
        # A comparison does not look into a folder that could not be read on one side.
        if not any(
            item.is_unreadable for item in differences(objects.read_tree, earlier, view.read_tree, view.root)
        ):
            known, since = last.secrets, earlier
    work.begin("looking for secrets")
    changed = differences(objects.read_tree, since, view.read_tree, view.root)
    return Findings(view.root.id, secrets.updated_secrets(known, changed, read), secrets.VERSION)


def remember(transaction: Transaction, project: ProjectRef, findings: Findings) -> None:
    transaction.save(keys.SECRETS + project.key, findings)
