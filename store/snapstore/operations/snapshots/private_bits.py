"""Finds the private paths of a stored tree, from all that the store has noted for its id."""

from collections import defaultdict
from collections.abc import Iterator

from snapstore.folder import permissions
from snapstore.folder.permissions import Notes
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history.log import LogRecord
from snapstore.history.refs import Resolved
from snapstore.history.tags import TagRecord
from snapstore.objects import keys, paths
from snapstore.objects.exact import Exact, ExactReader
from snapstore.objects.transaction import decode_record
from snapstore.objects.trees import Kind, ReadTree, TreeEntry
from snapstore.session import Session


def private_paths(session: Session, tree: Resolved) -> PrivatePaths:
    return PrivatePaths(private_notes(session, tree))


def private_notes(session: Session, tree: Resolved) -> Notes:
    """Gives each path of `tree.entry` the strictest bits that the ref, a log or a tag of any project has."""
    if tree.exact is not None:
        return _in_metadata(ExactReader(session.objects), tree.exact)
    whole = tree.whole
    own = session.load_notes(tree.rules)
    found = [tree.private, own.private if own else {}]
    if session.project is not None and session.project.is_namespace:
        # What other histories have noted must neither show here nor change an export.
        return permissions.notes_below(permissions.strictest(found), tree.sub_path)
    recorded = _recorded(session, whole.id)
    found += (notes for notes, trees in recorded if whole.id in trees)
    if not (recorded or own or tree.private):
        # Nothing was recorded under that id, so it may be that of a folder in another tree.
        for notes, trees in _recorded(session):
            places = _places_of(session.objects.read_tree, whole, trees, notes)
            found += (permissions.notes_below(notes, place) for place in places)
    return permissions.notes_below(permissions.strictest(found), tree.sub_path)


def _in_metadata(reader: ExactReader, tree: Exact) -> Notes:
    notes: dict[bytes, int] = {}
    for path, entry, found in reader.walk(tree, with_hidden=False):
        if path and entry.kind is not Kind.UNREADABLE:
            notes |= permissions.notes_for_path(path, found.mode, is_folder=entry.kind is Kind.DIRECTORY)
    return notes


def _recorded(session: Session, id: bytes = b"") -> list[tuple[Notes, set[bytes]]]:
    """Each distinct set of notes in a log entry or a tag that mentions `id`, with the trees that have it."""
    by_blob: dict[bytes, set[bytes]] = defaultdict(set)
    by_permissions: dict[frozenset[tuple[bytes, int]], set[bytes]] = defaultdict(set)
    # A confined history must not learn from the bits that another has the same tree.
    own = session.project.key if session.project and session.project.is_confined else b""
    with session.objects.database.reading() as transaction:
        # Searching the bytes first spares a long log from being decoded.
        entries = [
            decode_record(value, LogRecord) for _, value in transaction.items(keys.LOG + own) if id in value
        ]
        tags = [
            decode_record(value, TagRecord) for _, value in transaction.items(keys.TAG + own) if id in value
        ]
    for entry in entries:
        by_permissions[frozenset(entry.permissions.items())].add(entry.tree)
    for tree, rules in {(each.tree, each.rules) for group in (entries, tags) for each in group}:
        if rules is not None:
            by_blob[rules].add(tree)
    found: list[tuple[Notes, set[bytes]]] = [(dict(bits), trees) for bits, trees in by_permissions.items()]
    return found + [
        (notes.private, trees) for blob, trees in by_blob.items() if (notes := session.load_notes(blob))
    ]


def _places_of(read: ReadTree, wanted: TreeEntry, roots: set[bytes], notes: Notes) -> Iterator[bytes]:
    """The folders of those trees that equal `wanted`, among the ones in which something may be private."""
    leading = {folder for path in notes for folder in paths.parents(path)}
    pending = [(b"", root) for root in roots] if notes else []
    seen = set()
    for folder, id in pending:
        for entry in read(id):
            if entry.kind is not Kind.DIRECTORY or entry.size < wanted.size:
                continue
            path = paths.join(folder, entry.name)
            if (path, entry.id) in seen:
                continue
            seen.add((path, entry.id))
            if entry.id == wanted.id:
                yield path
            elif entry.entries_below and (
                path in leading or permissions.is_private(permissions.handed_down(notes, path))
            ):
                pending.append((path, entry.id))
