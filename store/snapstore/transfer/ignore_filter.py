"""Applies ignore rules to a `TreeBuilder`, so that a tar or a guest gives the tree that a folder would."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.folder import temporary_names
from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.rule_files import check_size
from snapstore.folder.ignore.rules import GITIGNORE, NO_FOLDER_RULES, SNAPIGNORE, FolderRules
from snapstore.folder.ignore.selection import Scopes
from snapstore.folder.scan.ignored_files import IgnoredFile, MayEnter
from snapstore.folder.scan.request import ScanRequest
from snapstore.objects import paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry, children
from snapstore.transfer.tree_builder import Folder, Node, TreeBuilder, is_folder
from snapstore.work import Work

IGNORE_FILES = (GITIGNORE, SNAPIGNORE)


class _Visit(NamedTuple):
    path: bytes
    folder: Folder
    selection: Scopes
    tracked: TreeEntry | None
    is_ignored: bool = False
    parent: Folder | None = None


class IgnoreFilter:
    """Takes out of the builder what `request` skips, and then serves as the `IgnoredFiles` of that."""

    def __init__(
        self, builder: TreeBuilder, request: ScanRequest, read_blob: Callable[[bytes], bytes]
    ) -> None:
        self._builder = builder
        self._request = request
        self._read_blob = read_blob
        self.skipped: list[SkippedOnDisk] = []
        self._removed: dict[bytes, Node] = {}
        self._entries: dict[bytes, TreeEntry] = {}
        above = Scopes.above_root(request.options, request.earlier_rules, request.is_copy)
        visits = [_Visit(b"", self._builder.root, above, request.tracked)]
        needs_contents = []
        for visit in visits:
            if visit.tracked is None and (visit.folder or visit.is_ignored):
                needs_contents.append(visit)
            visits += self._enter(visit)
        # A folder that held only what is left out is not recorded.
        for visit in reversed(needs_contents):
            if visit.parent is not None and not visit.folder:
                del visit.parent[paths.split(visit.path)[1]]
        self.skipped.sort()

    def below(self, tops: Iterable[bytes], may_enter: MayEnter) -> Iterator[IgnoredFile]:
        pending = [(path, self._removed[path]) for path in tops if path in self._removed]
        for path, node in pending:
            if isinstance(node, TreeEntry) and node.kind is Kind.DIRECTORY:
                node = self._builder.opened(node)
            if isinstance(node, Folder) and may_enter(path, node):
                pending += [(paths.join(path, name), child) for name, child in node.items()]
            elif isinstance(node, TreeEntry):
                self._entries[path] = node
                yield IgnoredFile(path, node.kind, node.size)

    def read(self, wanted: list[bytes]) -> Iterator[tuple[bytes, bytes]]:
        return ((path, self._read_blob(self._entries[path].id)) for path in wanted)

    def store(self, wanted: list[IgnoredFile], ingest: Ingest, work: Work) -> dict[bytes, TreeEntry | None]:
        """Their content was stored before the rules were applied."""
        return {file.path: self._entries[file.path] for file in wanted}

    def _enter(self, visit: _Visit) -> list[_Visit]:
        folder = visit.folder
        selection = visit.selection.enter(visit.path, self._rules(visit), is_ignored=visit.is_ignored)
        tracked = {entry.name: entry for entry in children(self._builder.read_tree, visit.tracked)}
        prefix = visit.path + b"/" if visit.path else b""
        suspects = selection.candidates(prefix, folder)
        below = []
        for name, node in list(folder.items()):
            path, known, has_folder = prefix + name, tracked.get(name), is_folder(node)
            reason = selection.reason_to_skip(path, name, has_folder) if name in suspects else None
            is_wanted = not reason or known or (has_folder and selection.leads_to_included(path, name))
            if temporary_names.is_temporary(name):
                del folder[name]
            elif node is SkipReason.GIT or (isinstance(node, SkipReason) and is_wanted):
                self._skip(folder, path, node, carried=known)
            elif reason and not is_wanted:
                self._skip(folder, path, reason)
            elif isinstance(node, TreeEntry) and node.kind is Kind.UNREADABLE and self._request.is_copy:
                if node != known:
                    self._skip(folder, path, SkipReason.UNREADABLE, carried=known)
            elif has_folder and node != known:
                opened = folder[name] = self._builder.opened(node) if isinstance(node, TreeEntry) else node
                assert isinstance(opened, Folder)
                below.append(_Visit(path, opened, selection, known, reason is not None, folder))
        for name, entry in tracked.items():
            if entry.kind is Kind.UNREADABLE and self._request.is_copy:
                folder.setdefault(name, entry)
        return below

    def _skip(
        self, folder: Folder, path: bytes, reason: SkipReason, carried: TreeEntry | None = None
    ) -> None:
        name = paths.split(path)[1]
        self._removed[path] = node = folder.pop(name)
        self.skipped.append(SkippedOnDisk(path, reason, is_folder=is_folder(node)))
        if carried is not None and self._request.is_copy:
            folder[name] = carried

    def _rules(self, visit: _Visit) -> FolderRules:
        if self._request.options.no_ignore:
            return NO_FOLDER_RULES
        rules = FolderRules(self._text(visit, GITIGNORE), self._text(visit, SNAPIGNORE))
        if self._request.is_copy:
            return visit.selection.completed_for_copy(visit.path, rules)
        if isinstance(node := visit.folder.get(SNAPIGNORE), TreeEntry):
            mistakes.check_snapignore(visit.path, rules.snapignore, is_link=node.kind is Kind.SYMLINK)
        return rules

    def _text(self, visit: _Visit, name: bytes) -> bytes | None:
        node = visit.folder.get(name)
        if not isinstance(node, TreeEntry) or node.kind not in REGULAR_KINDS:
            return None
        check_size(paths.join(visit.path, name), node.size)
        return self._read_blob(node.id)
