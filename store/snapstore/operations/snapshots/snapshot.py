"""Snapshot: stores the project's folder and adds it to the log."""

from collections.abc import Mapping

from msgspec import Struct

from snapstore import pause
from snapstore.compare.skipped import worth_telling
from snapstore.errors import InputError
from snapstore.folder.ignore import git_head, mistakes
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.permissions import Notes
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import log, naming, tags
from snapstore.history.log import LogKind
from snapstore.history.projects import ProjectRef
from snapstore.history.tags import TagRecord
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import exact
from snapstore.objects.transaction import Transaction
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

    def add_entry(
        self,
        transaction: Transaction,
        project: ProjectRef,
        kind: LogKind,
        tree: bytes,
        rules: bytes | None,
        private: Notes | None = None,
        recorded_ns: int | None = None,
        base: bytes | None = None,
    ) -> int:
        """Logs and tags a tree, and returns the entry's number."""
        if self.tag is not None:
            tags.set_tag(transaction, project, TagRecord(self.tag, tree, rules), force=self.force)
        return log.append(
            transaction,
            project,
            kind,
            tree,
            rules=rules,
            message=self.message,
            labels=self.labels,
            permissions=private,
            recorded_ns=recorded_ns,
            base=base,
        ).number


def take(
    session: Session, options: RuleOptions, annotation: Annotation, rehash: bool, work: Work
) -> Snapshot:
    project = session.require_project()
    request = ScanRequest(project.folder, options, rehash=rehash, trusts_watcher=True)
    with session.read_lock(project.folder, work), session.recording(request, work) as recording:
        found, rules = recording.scan, recording.store_notes()
        root = found.root
        pause.point("snapshot.scanned")
        with recording.committing() as transaction:
            entry = annotation.add_entry(transaction, project, "snapshot", root.id, rules)
    return Snapshot(
        id=root.id.hex(),
        entry=entry,
        project=project.name,
        files=root.files_below,
        bytes=root.size,
        read_files=found.read_files,
        stored_bytes=recording.ingest.stored_bytes,
        skipped=public_skipped(worth_telling(found.skipped)),
        watched=found.cache is not None and found.cache.was_narrowed,
        notices=mistakes.rule_notices(found.rules),
    )


def take_exactly(
    session: Session, options: RuleOptions, annotation: Annotation, rehash: bool, work: Work
) -> Snapshot:
    from snapstore.folder.scan.exact_scanner import scan_exactly

    if options.exclude:
        message = "an exact snapshot holds the whole folder, so nothing can be excluded from it"
        raise InputError("usage", message, "leave out the patterns, or take an ordinary snapshot")
    project = session.require_project()
    with session.read_lock(project.folder, work), session.ingest(work) as ingest:
        found = scan_exactly(project.folder, work, session.objects, ingest, rehash=rehash)
        root, files = found.root, exact.plain(ingest.read_tree, found.root)
        head = git_head.head_of(project.folder)
        branch, commit = (head.branch, head.commit) if head else (None, None)
        rules = ingest.add_blob(
            TreeNotes(RuleOptions(no_ignore=True), branch=branch, commit=commit).to_blob()
        )
        with ingest.committing() as transaction:
            found.cache.save(transaction)
            entry = annotation.add_entry(transaction, project, "snapshot", root.id, rules)
    return Snapshot(
        id=root.id.hex(),
        entry=entry,
        project=project.name,
        files=files.files_below,
        bytes=files.size,
        read_files=found.read_files,
        stored_bytes=ingest.stored_bytes,
        skipped=public_skipped(found.skipped),
        watched=False,
    )
