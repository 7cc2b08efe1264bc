"""`pull`: stores a remote's tree, or a part of it, and adds that to the log."""

from contextlib import suppress

from msgspec.structs import replace

from snapstore.errors import InputError, MachineError, SnapstoreError
from snapstore.folder import permissions
from snapstore.history import log, refs, tags
from snapstore.history.refs import Resolved
from snapstore.objects import exact, paths, trees
from snapstore.objects.packs import ObjectType, PackedObject
from snapstore.objects.trees import Kind
from snapstore.operations.exchange import descriptions, import_tree, remote_access
from snapstore.operations.exchange.descriptions import Arrival
from snapstore.operations.exchange.remote_access import Found
from snapstore.operations.exchange.remote_memory import RemoteMemory
from snapstore.operations.snapshots.snapshot import Annotation
from snapstore.remedies import use_option
from snapstore.results.snapshots import Transferred
from snapstore.session import Session
from snapstore.transfer.known_objects import KnownObjects
from snapstore.transfer.remotes import download
from snapstore.transfer.remotes.catalog import Catalog
from snapstore.transfer.remotes.records import History
from snapstore.transfer.remotes.remote_tree import RemoteTree
from snapstore.transfer.validate import Validator
from snapstore.work import Work

_OWN_TREES_RELIED_ON = 4


def pull(session: Session, catalog: Catalog, ref: str, annotation: Annotation, work: Work) -> Transferred:
    word, _, sub_path = ref.partition(":")
    url, history = catalog.connection.url, catalog.load()
    found = remote_access.find(history, word, url)
    arrival, known = _arrival(history, found), _known(session, work)
    source, root_id = RemoteTree(catalog, found.tree, known), found.tree
    with session.ingest(work) as ingest:
        validator = Validator(session.objects, ingest, work)
        if is_part := bool(refs.normalize_path(sub_path)):
            part = remote_access.part_of(source, word, sub_path, url)
            root_id, arrival = _prepare_part(source, part, arrival, validator)
        _refuse_taken_tag(session, annotation, root_id)
        try:
            root = download.pull(source, root_id, known, validator, ingest, work)
        except MachineError as error:
            if error.kind == "remote_down":
                with suppress(SnapstoreError):
                    ingest.commit()
            raise
        annotation = replace(
            annotation, message=annotation.message or arrival.described.message or f"{ref} from {url}"
        )
        import_tree.commit(session.require_project(), ingest, root.id, annotation, arrival)
    if not is_part:
        RemoteMemory(session, url).note(root.id, found.tag, was_pulled=True)
    return remote_access.outcome(session, catalog, root, annotation.tag)


def without_entry(session: Session, catalog: Catalog, tree: bytes, work: Work) -> None:
    """Adds nothing to the log, so the caller holds the store's lock until something else keeps the tree."""
    remote_access.find(catalog.load(), tree.hex(), catalog.connection.url)
    known = _known(session, work)
    with session.ingest(work) as ingest:
        validator = Validator(session.objects, ingest, work)
        download.pull(RemoteTree(catalog, tree, known), tree, known, validator, ingest, work)
        ingest.commit()


def _arrival(history: History, found: Found) -> Arrival:
    described = history.descriptions(found.tree)
    if found.entry is not None:
        described.insert(0, history.description(history.entries[found.entry]))
    return descriptions.arrival(described)


def _known(session: Session, work: Work) -> KnownObjects:
    project = session.require_project()
    if not project.is_confined:
        return KnownObjects(session.objects, work)
    own: dict[bytes, None] = {}
    with session.objects.database.reading() as transaction:
        for entry in log.newest_first(transaction, project):
            own[entry.tree] = None
            if len(own) == _OWN_TREES_RELIED_ON:
                break
    return KnownObjects(session.objects, work, list(own))


def _prepare_part(
    source: RemoteTree, part: Resolved, arrival: Arrival, validator: Validator
) -> tuple[bytes, Arrival]:
    """The tree for a part. A file gets a folder around it, and a folder of an exact tree a wrapper."""
    arrival = arrival._replace(rules=None, described=replace(arrival.described, message="", base=None))
    if part.entry.kind is Kind.DIRECTORY and part.exact is None:
        return part.entry.id, arrival._replace(
            private=permissions.notes_below(arrival.private, part.sub_path)
        )
    made, private = [(trees.EMPTY_ROOT, trees.EMPTY_ENCODED)], {}
    if part.exact is not None:
        made.append(trees.build_tree(b"", part.exact.wrapper_entries()))
    else:
        made.append(trees.build_tree(b"", [part.entry]))
        private = permissions.notes_for_path(
            part.entry.name, _bits_of(source, part, arrival), is_folder=False
        )
    validator.take(
        [(PackedObject(ObjectType.TREE, entry.id, len(encoded)), encoded) for entry, encoded in made]
    )
    return made[-1][0].id, arrival._replace(private=private)


def _bits_of(source: RemoteTree, file: Resolved, arrival: Arrival) -> int:
    whole = exact.unwrap(source.read_tree, file.wrapper) if file.wrapper else None
    folder = whole and exact.part(source.read_tree, whole, paths.split(file.sub_path)[0])
    if folder is None:
        return permissions.noted_bits(arrival.private, file.sub_path)
    metadata = exact.read_metadata(source.read_tree, source.read, folder.metadata)
    return exact.fitted(metadata.stats.get(file.entry.name), file.entry.kind).mode


def _refuse_taken_tag(session: Session, annotation: Annotation, id: bytes) -> None:
    with session.objects.database.reading() as transaction:
        taken = tags.find_tag(transaction, session.require_project(), annotation.tag or "")
    if taken and taken.tree != id and not annotation.force:
        message = f"the tag {taken.name} names {taken.tree.hex()[:12]} here, and not {id.hex()[:12]}"
        raise InputError("tag_exists", message, use_option("moves it", force=True))
