"""Snapshot: stores the project's folder and adds it to the log."""

from collections.abc import Mapping

from msgspec import Struct

from snapstore import pause
from snapstore.compare.skipped import worth_telling
from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import log, naming, tags
from snapstore.history.tags import TagRecord
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Snapshot
from snapstore.session import Session
from snapstore.work import Work


class Annotation(Struct, frozen=True):
    """What a caller gives a new log entry."""

    message: str
    tag: str | None
    labels: Mapping[str, str] | None
    force: bool = False
    """Moves the tag if it already exists."""
    in_namespace: bool = False

    def __post_init__(self) -> None:
        naming.check_text(self.message, "message")
        naming.check_labels(self.labels)
        if self.tag is not None:
            naming.check_name(self.tag, "tag", in_namespace=self.in_namespace)


def take(
    session: Session, options: RuleOptions, annotation: Annotation, rehash: bool, work: Work
) -> Snapshot:
    project, message, labels = session.require_project(), annotation.message, annotation.labels
    request = ScanRequest(project.folder, options, rehash=rehash, trusts_watcher=True)
    with session.read_lock(project.folder, work), session.recording(request, work) as recording:
        found, rules = recording.scan, recording.store_notes()
        root = found.root
        pause.point("snapshot.scanned")
        with recording.committing() as transaction:
            if annotation.tag is not None:
                tags.set_tag(transaction, project, TagRecord(annotation.tag, root.id, rules), force=False)
            entry = log.append(
                transaction, project, "snapshot", root.id, rules=rules, message=message, labels=labels
            )
    return Snapshot(
        id=root.id.hex(),
        entry=entry.number,
        project=project.name,
        files=root.files_below,
        bytes=root.size,
        read_files=found.read_files,
        stored_bytes=recording.ingest.stored_bytes,
        skipped=public_skipped(worth_telling(found.skipped)),
        watched=found.cache is not None and found.cache.was_narrowed,
        notices=mistakes.rule_notices(found.rules),
    )
