"""`--exclude` on a stored tree. The tree that is left keeps its private bits and its rules."""

from msgspec.structs import replace

from snapstore.errors import InputError
from snapstore.folder.ignore import stored_trees
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.history import refs
from snapstore.history.refs import Resolved
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths
from snapstore.operations.snapshots import private_bits
from snapstore.remedies import use
from snapstore.session import Session
from snapstore.work import Work


def without_excluded(session: Session, tree: Resolved, flags: RuleOptions, work: Work) -> Resolved:
    read, options = session.objects.read_tree, RuleOptions(flags.exclude, flags.include)
    if tree.exact:
        hint = use(
            "checkout", "writes it whole, and that folder takes the patterns", tree.id.hex()[:12], "DIR"
        )
        raise InputError("usage", "nothing can be excluded from an exact snapshot", hint)
    if not (excluded := stored_trees.ignored_paths(read, tree.entry, Rules(options))):
        return tree
    whole = None if tree.sub_path else refs.rules_of(session.objects, session.project, tree)
    known = session.load_notes(whole) or TreeNotes()
    # The notes travel in a bundle, so they must say nothing of what is inside an excluded folder.
    folders = {path: own for path, own in known.folders.items() if not paths.is_within(path, excluded)}
    private = {
        path: bits
        for path, bits in private_bits.private_notes(session, tree).items()
        if not paths.is_within(path.removesuffix(b"/"), excluded)
    }
    withheld = tuple(path for path in known.options.withheld if not paths.is_within(path, excluded))
    options = replace(known.options, withheld=withheld).with_later(options)
    notes = replace(known, options=options, folders=folders, private=private)
    with session.ingest(work) as ingest:
        root = stored_trees.without(read, tree.entry, excluded, ingest.add_tree)
        rules = ingest.add_blob(notes.to_blob())
        ingest.commit()
    return Resolved(root, rules, b"", root)
