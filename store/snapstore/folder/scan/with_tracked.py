"""`--tracked`: adds to a scan the ignored files that Git tracks."""

from collections.abc import Callable

from snapstore.compare.edits import State, edited_tree, state_of
from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import FolderRules, RuleBook, RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.scan.tracked_files import tracked_among
from snapstore.objects import paths, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, MemoryTrees


def with_tracked_files(
    found: Scan, request: ScanRequest, scan: Callable[[ScanRequest], Scan], ingest: Ingest | None
) -> Scan:
    """`found` must come from a scan with `list_ignored`."""
    if wanted := _wanted(found, request):
        memory = MemoryTrees()
        names = edited_tree(
            memory.read, trees.EMPTY_ROOT, dict.fromkeys(wanted, State(Kind.FILE)), memory.add_tree
        )
        only_those = ScanRequest(
            request.root, RuleOptions(exclude=(b"*",)), names, read_tree=memory.read, list_ignored=True
        )._replace(layer=request.layer)
        found = _joined(found, scan(only_those), ingest)
    if request.list_ignored:
        return found
    return found._replace(skipped=[item for item in found.skipped if item.reason is not SkipReason.IGNORED])


def _wanted(found: Scan, request: ScanRequest) -> list[bytes]:
    try:
        tracked = tracked_among(request.root, found.rules, found.skipped, look_above=not request.is_copy)
    except (InputError, OSError):
        # A command that has wrecked its private repository must still get its work copied out.
        if request.is_copy:
            return []
        raise
    books = [RuleBook(rules.without_git()) for rules in (found.rules, request.earlier_rules) if rules]
    return [path for path in tracked if not any(book.ignoring_pattern(path, False) for book in books)]


def _joined(found: Scan, second: Scan, ingest: Ingest | None) -> Scan:
    # Only the second scan has seen the `.snapignore` files inside ignored folders.
    inner = {folder: FolderRules(snapignore=r.snapignore) for folder, r in second.rules.folders.items()}
    book = RuleBook(Rules(found.rules.options, inner))
    files = {path: e for path, e in trees.walk(second.read_tree, second.root) if e.kind is not Kind.DIRECTORY}
    states = {
        path: state_of(entry) for path, entry in files.items() if not book.ignoring_pattern(path, False)
    }
    excluded = [SkippedOnDisk(path, SkipReason.IGNORED) for path in files.keys() - states.keys()]
    memory = MemoryTrees(found.read_tree)
    root = edited_tree(found.read_tree, found.root, states, (ingest or memory).add_tree)
    recorded = {b"", *states, *(folder for path in states for folder in paths.parents(path))}
    entered = {item.path for item in found.skipped if item.path in recorded}
    skipped = [item for item in found.skipped if item.path not in entered]
    skipped += [
        item
        for item in second.skipped + excluded
        if paths.is_within(item.path, entered) and paths.split(item.path)[0] in recorded
    ]
    private = {
        path: bits for path, bits in second.private.items() if paths.is_within(path.rstrip(b"/"), entered)
    }
    return found._replace(
        root=root,
        read_tree=memory.read,
        skipped=sorted(skipped),
        read_files=second.read_files,
        private={**found.private, **private},
    )
