"""Takes out of a snapshot the ignored files that Git tracks, for a run that is not to get those."""

from msgspec.structs import replace

from snapstore.compare.edits import edited_tree
from snapstore.folder.ignore.rules import Rules, Scope
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths
from snapstore.objects.trees import Kind, ReadTree, TreeEntry, children
from snapstore.session import Session
from snapstore.work import Work


def without_tracked(
    session: Session, root: TreeEntry, notes: TreeNotes, work: Work
) -> tuple[TreeEntry, TreeNotes]:
    """Stores the tree that a scan without `tracked` would have given."""
    if ignored := _ignored_paths(session.objects.read_tree, root, notes):
        with session.ingest(work) as ingest:
            root = edited_tree(ingest.read_tree, root, dict.fromkeys(ignored), ingest.add_tree)
            ingest.commit()
    return root, replace(notes, options=replace(notes.options, tracked=False))


def _ignored_paths(read: ReadTree, root: TreeEntry, rules: Rules) -> set[bytes]:
    ignored, listings = set(), {}
    pending = [(b"", root, Scope.above_root(rules.options), False)]
    for folder, tree, above, is_ignored in pending:
        scope = above.enter(folder, rules.at(folder), may_be_ignored=is_ignored)
        entries = {entry.name: entry for entry in children(read, tree)}
        listings[folder] = entries.keys()
        suspects = scope.candidates(paths.join(folder, b""), entries)
        for name, entry in entries.items():
            is_folder = entry.kind is Kind.DIRECTORY
            if is_folder or name in suspects:
                path = paths.join(folder, name)
                is_hidden = name in suspects and scope.ignores(path, name, is_folder)
                if is_hidden and not (is_folder and scope.leads_to_included(path, name)):
                    ignored.add(path)
                elif is_folder:
                    pending.append((path, entry, scope, is_hidden))
    # A folder that holds only ignored entries is not recorded.
    for folder, names in reversed(listings.items()):
        if folder and names and all(paths.join(folder, name) in ignored for name in names):
            ignored.add(folder)
    return ignored
