"""Brings a tree from outside into a project's log."""

import io
from collections.abc import Iterable

from snapstore.compare.skipped import SkippedPath, unreadable_in, worth_telling
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.permissions import Notes
from snapstore.history import log, tags
from snapstore.history.projects import ProjectRef
from snapstore.history.tags import TagRecord
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import TreeEntry
from snapstore.operations.exchange import archives
from snapstore.operations.exchange.archives import Incoming
from snapstore.operations.snapshots.annotation import Annotation
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Imported
from snapstore.session import Session
from snapstore.transfer import bundles
from snapstore.transfer.raw_reader import RawReader
from snapstore.work import Work


def import_stream(
    session: Session, project: ProjectRef, incoming: Incoming, annotation: Annotation, work: Work
) -> Imported:
    objects = session.objects
    with session.ingest(work) as ingest, archives.opened(incoming.file, incoming.name) as (file, name):
        head = file.read(len(bundles.MAGIC))
        file.seek(-len(head), io.SEEK_CUR)
        if head == bundles.MAGIC:
            if incoming.strip_components:
                message = "--strip-components is for a tar, and this is a bundle"
                raise InputError("usage", message, "import it whole; `ID:sub/path` then names a part of it")
            root = bundles.read(io.BufferedReader(RawReader(file.read)), name, objects, ingest, work)
            return commit(project, ingest, root, annotation, unreadable_in(ingest.read_tree, root))
        incoming = incoming._replace(file=file, name=name)
        found = archives.scan_tar(incoming, archives.whole(RuleOptions()), work, objects, ingest)
        return commit(project, ingest, found.root, annotation, worth_telling(found.skipped), found.private)


def commit(
    project: ProjectRef,
    ingest: Ingest,
    root: TreeEntry,
    annotation: Annotation,
    skipped: Iterable[SkippedPath] = (),
    private: Notes | None = None,
) -> Imported:
    with ingest.committing() as transaction:
        if annotation.tag is not None:
            tags.set_tag(
                transaction, project, TagRecord(annotation.tag, root.id, None), force=annotation.force
            )
        entry = log.append(
            transaction,
            project,
            "import",
            root.id,
            message=annotation.message,
            labels=annotation.labels,
            permissions=private,
        )
    return Imported(
        root.id.hex(), entry.number, root.files_below, root.size, ingest.stored_bytes, public_skipped(skipped)
    )
