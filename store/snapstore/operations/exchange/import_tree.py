"""Brings a tree from outside into a project's log."""

import io

from msgspec.structs import replace

from snapstore.compare.skipped import left_out, unreadable_in
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.permissions import Notes
from snapstore.history.log import LogKind
from snapstore.history.projects import ProjectRef
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects.exact import plain
from snapstore.objects.ingest import Ingest
from snapstore.operations.exchange import archives, descriptions
from snapstore.operations.exchange.archives import Incoming
from snapstore.operations.exchange.descriptions import Arrival
from snapstore.operations.snapshots.snapshot import Annotation
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Imported
from snapstore.session import Session
from snapstore.transfer import bundles
from snapstore.transfer.raw_reader import RawReader
from snapstore.transfer.tar import archive_reader
from snapstore.transfer.tar.exact_unpacker import ExactUnpacker
from snapstore.work import Work


def import_stream(
    session: Session,
    incoming: Incoming,
    annotation: Annotation,
    work: Work,
    *,
    exact: bool,
    allow_bundle: bool,
) -> Imported:
    objects, project = session.objects, session.require_project()
    with session.ingest(work) as ingest, archives.opened(incoming) as (file, name):
        head = file.read(len(bundles.MAGIC))
        file.seek(-len(head), io.SEEK_CUR)
        arrival = Arrival()
        if head != bundles.MAGIC and exact:
            unpacker = ExactUnpacker(ingest, work)
            work.begin("reading")
            with archive_reader.batches(file, name, incoming.strip_components, exact=True) as batches:
                unpacker.unpack(batches, name)
            root = unpacker.build()
            skipped = public_skipped(unpacker.skipped)
        elif head != bundles.MAGIC:
            incoming = incoming._replace(file=file, name=name)
            found = archives.scan_tar(incoming, archives.whole(RuleOptions()), work, objects, ingest)
            root, skipped, arrival = (
                found.root,
                public_skipped(left_out(found.skipped)),
                Arrival(found.private),
            )
        elif not allow_bundle:
            message = f"{name} is a bundle, which can name trees that are not this namespace's"
            raise InputError("bad_tar", message, "import a tar")
        elif incoming.strip_components:
            message = "--strip-components is for a tar, and this is a bundle"
            raise InputError("usage", message, "import it whole; `ID:sub/path` then names a part of it")
        else:
            with bundles.explaining_damage(name):
                root, described = bundles.read(
                    io.BufferedReader(RawReader(file.read)), name, objects, ingest, work
                )
                arrival = descriptions.arrival([described])
            skipped = public_skipped(unreadable_in(ingest.read_tree, root))
        files = plain(ingest.read_tree, root)
        if exact and files is root:
            message = f"{name} is a bundle of an ordinary tree, which has no `.git`, modes or times to keep"
            raise InputError("usage", message, "import it as it is")
        entry = commit(project, ingest, root.id, annotation, arrival)
        return Imported(root.id.hex(), entry, files.files_below, files.size, ingest.stored_bytes, skipped)


def commit(project: ProjectRef, ingest: Ingest, tree: bytes, annotation: Annotation, arrival: Arrival) -> int:
    """Returns the number of the new log entry. What `annotation` gives wins over what has arrived."""
    kind: LogKind = "import"
    private, sent_rules, described = arrival
    rules = None
    if project.is_namespace:
        # Each of its entries is a state of its own, and its tags keep the private paths through the notes.
        kind, rules, private = "snapshot", add_notes(ingest, private), {}
    elif sent_rules is not None:
        rules, private = (
            ingest.add_blob(TreeNotes(sent_rules.options, sent_rules.folders, dict(private)).to_blob()),
            {},
        )
    labels = {**described.labels, **(annotation.labels or {})}
    annotation = replace(annotation, message=annotation.message or described.message, labels=labels)
    with ingest.committing() as transaction:
        return annotation.add_entry(
            transaction, project, kind, tree, rules, private, described.recorded_ns, described.base
        )


def add_notes(ingest: Ingest, private: Notes) -> bytes:
    """The notes of a tree to which no ignore rule was applied."""
    return ingest.add_blob(TreeNotes(RuleOptions(no_ignore=True), {}, dict(private)).to_blob())
