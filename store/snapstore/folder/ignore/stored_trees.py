"""Applies ignore rules to a tree that is already stored."""

from collections.abc import Callable, Collection

from snapstore.compare.edits import edited_tree
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder.ignore.rules import Rules, Scope
from snapstore.objects import paths, trees
from snapstore.objects.trees import Kind, ReadTree, TreeEntry


def ignored_paths(read: ReadTree, root: TreeEntry, rules: Rules) -> set[bytes]:
    ignored = set()
    pending = [(b"", root, Scope.above_root(rules.options), False)]
    for folder, tree, above, is_ignored in pending:
        scope = above.enter(folder, rules.at(folder), may_be_ignored=is_ignored)
        entries = {entry.name: entry for entry in trees.children(read, tree)}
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
    return ignored


def without(
    read: ReadTree, root: TreeEntry, unwanted: Collection[bytes], add_tree: Callable[[bytes, bytes], None]
) -> TreeEntry:
    """As in a scan, a folder that held only such paths goes too."""
    listed = TreeTarget(read, root)
    gone = {path for path in unwanted if listed.state(path)}
    for folder in sorted({above for path in gone for above in paths.parents(path)}, reverse=True):
        if all(paths.join(folder, name) in gone for name in listed.names_in(folder)):
            gone.add(folder)
    return edited_tree(read, root, dict.fromkeys(gone), add_tree)
