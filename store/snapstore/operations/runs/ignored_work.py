"""Finds what a run did in ignored paths, which the tree of its result leaves out.

What no tool can make again is stored beside that tree. And a run that moves a file into an ignored folder
seems to have deleted it, so such a folder gets a `detail`, which makes the result incomplete.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from snapstore.compare.edits import Edit, State, edited_tree, is_folder, state_of, without
from snapstore.compare.skipped import RULE_REASONS, SkippedOnDisk, SkippedPath, SkipReason
from snapstore.compare.tree_diff import PathFilter
from snapstore.compare.tree_target import TreeTarget
from snapstore.folder import dependencies, monorepos, permissions
from snapstore.folder.ignore.rules import GITIGNORE, RuleBook, RuleOptions, Rules
from snapstore.folder.scan.ignored_files import IgnoredFile, IgnoredInFolder
from snapstore.folder.scan.request import Scan
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import runs
from snapstore.history.family import Result
from snapstore.history.run_history import RunHistory
from snapstore.objects import paths, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import BLOB_KINDS, Kind, ReadTree, TreeEntry
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace.protocol import Contents, Workspace

MOST_FILES, MOST_BYTES = 10_000, 100 << 20
"""Of the ignored files that are stored with one result."""

_MOST_LISTED = 1000

Files = dict[bytes, TreeEntry]


class IgnoredWork(NamedTuple):
    skipped: list[SkippedPath]
    """Also those that the scan left out for another reason than a rule."""
    moved_away: dict[bytes, bytes]
    """For each deleted file that may have been moved into an ignored path, the ignored file."""
    stored: Files
    private: dict[bytes, int]
    """Notes on the private files among `stored`."""


class Search:
    """In one scan of a run's files. `workspace` is None for a result from elsewhere."""

    def __init__(
        self, session: Session, run: RunHistory, workspace: Workspace | None, found: Scan, rules: RuleOptions
    ) -> None:
        self._objects = session.objects
        self._run = run
        self._workspace = workspace
        self._found = found
        self._sandbox = sandbox = runs.require_sandbox(run.record)
        self._leftovers = {} if workspace is None else sandbox.leftovers
        self._inherited = {*self._leftovers, *sandbox.extras}
        self._ignored = {item.path: item for item in found.skipped if item.reason in RULE_REASONS}
        starting = (self._ignored and session.load_notes(run.latest.rules)) or Rules()
        if lifted := [self._ignored[path] for path in sandbox.extras if self._is_lifted(path)]:
            # A lent folder that only ignores itself, as a virtualenv does, had no rule to lift.
            book = RuleBook(starting)
            for item in lifted:
                itself = book.ignoring_pattern(paths.join(item.path, GITIGNORE), False)
                if itself and not book.ignoring_pattern(item.path, True):
                    self._ignored[item.path] = replace(item, reason=SkipReason.IGNORED)
        self._is_given_up = _matcher(starting.options.exclude + rules.exclude)
        # Excluding a folder from the copy-in says nothing of a file that the run then moves there.
        self._holds_no_move = _matcher(rules.exclude)
        filled_ns = sandbox.filled_ns or run.record.created_ns
        self._since = {
            path: filled_ns if self._may_be_older(item) else 0 for path, item in self._ignored.items()
        }
        """For each ignored path, the time from which a change in it is the run's."""

    def run(self, base: bytes, ingest: Ingest, work: Work) -> IgnoredWork:
        moved_away = self._moves(base, ingest)
        details: dict[bytes, str] = {}
        for origin, path in moved_away.items():
            details.setdefault(self._top(path), _may_be_moved(origin, path))
        wanted, problems = self._within_limits(self._own_files())
        readable = [file for file in wanted if file.kind is not Kind.UNREADABLE]
        read = self._found.ignored_files.store(readable, ingest, work) if readable else {}
        for file in wanted:
            if file.kind is Kind.UNREADABLE or (file.path in read and read[file.path] is None):
                problems.setdefault(self._top(file.path), f"{paths.printable(file.path)} could not be read")
        stored = {path: entry for path, entry in read.items() if entry is not None}
        named = {*details, *map(self._top, stored)}
        listed = [
            SkippedPath(path, SkipReason.NOT_STORED, problems[path])
            if path in problems and path not in details
            else SkippedPath(path, item.reason, details.get(path, ""))
            for path, item in self._ignored.items()
            if path in named or path in problems or self._is_new(item)
        ]
        plain = [item for item in listed if item.reason is SkipReason.IGNORED and not item.detail]
        plain.sort(key=lambda item: (item.path not in named, item.path.count(b"/")))
        unlisted = set(plain[_MOST_LISTED:])
        private = self._private(file for file in readable if file.path in stored)
        skipped = [item for item in listed if item not in unlisted] + [
            SkippedPath(item.path, item.reason, item.detail)
            for item in self._found.skipped
            if item.reason not in (*RULE_REASONS, SkipReason.UNUSUAL_MODE)
            and not (item.reason is SkipReason.GIT and item.path in self._sandbox.lent)
        ]
        return IgnoredWork(skipped + self._outside(base, ingest), moved_away, stored, private)

    def _outside(self, base: bytes, ingest: Ingest) -> list[SkippedPath]:
        """What the run did in the monorepo around a package. A move into an ignored path there is an edit."""
        workspace, run, package = self._workspace, self._run, self._sandbox.package
        if not (package and workspace and workspace.folder):
            return []
        from snapstore.operations.runs.moved_files import MoveFinder

        changes = {item.path: item for item in workspace.changes_outside(run.ref.project.folder)}
        since = {path: 0 for path, item in changes.items() if item.reason is SkipReason.IGNORED}
        since |= dict.fromkeys(self._sandbox.lent_outside, self._sandbox.filled_ns or run.record.created_ns)
        around = self._found._replace(
            ignored_files=IgnoredInFolder(monorepos.around(workspace.folder, package))
        )
        finder = MoveFinder(self._objects, ingest, around, {run.start.tree, base})
        moves = finder.moves({paths.from_root(package, path): ns for path, ns in since.items()}, {})
        for origin, from_root in islice(moves, _MOST_LISTED):
            path = paths.from_folder(package, from_root)
            changes[path] = SkippedPath(path, SkipReason.OUTSIDE_PROJECT, _may_be_moved(origin, path))
        return [*changes.values()]

    def _is_lifted(self, path: bytes) -> bool:
        return path in self._ignored and self._ignored[path].reason is SkipReason.RULE_LIFTED

    def _may_be_older(self, item: SkippedOnDisk) -> bool:
        # A guest does not list the single files that an earlier run left.
        may_be_unlisted = bool(self._sandbox.filled_ns) and not item.is_folder
        return may_be_unlisted or paths.is_within(item.path, self._inherited)

    def _is_new(self, item: SkippedOnDisk) -> bool:
        if item.reason is SkipReason.NEWLY_IGNORED:
            return True
        if self._workspace is not None and item.path in self._leftovers:
            return self._workspace.change_time(item.path) != self._leftovers[item.path]
        return not paths.is_within(item.path, self._inherited)

    def _top(self, path: bytes) -> bytes:
        return next((each for each in (path, *paths.parents(path)) if each in self._ignored), path)

    def _moves(self, base: bytes, ingest: Ingest) -> dict[bytes, bytes]:
        # The rule of a lifted path is gone, so all that it holds is stored, and no guess is needed.
        since = {
            path: self._since[path]
            for path, item in self._ignored.items()
            if not (self._is_lifted(path) or self._holds_no_move(path, item.is_folder))
        }
        if not since:
            return {}
        from snapstore.operations.runs.moved_files import MoveFinder

        run = self._run
        previous = run.latest if run.latest.origin == "elsewhere" else run.start
        previous = previous if self._workspace is None else run.in_workspace
        finder = MoveFinder(self._objects, ingest, self._found, {run.start.tree, base, previous.tree})
        return dict(islice(finder.moves(since, previous.moved_away), _MOST_LISTED))

    def _own_files(self) -> dict[bytes, list[IgnoredFile]]:
        """By ignored path: the files that the run wrote there, and that no tool can make again."""
        by_top: dict[bytes, list[IgnoredFile]] = defaultdict(list)
        lifted = set(filter(self._is_lifted, self._ignored))
        overlaid = {path for path, how in self._sandbox.lent.items() if how == "overlay"}
        result = TreeTarget(self._found.read_tree, self._found.root)
        made_by_tools = dependencies.folders_made_by_tools(self._ignored, result.names_in)

        def may_enter(path: bytes, names: Collection[bytes]) -> bool:
            top = self._top(path)
            if len(by_top.get(top, ())) > MOST_FILES or self._is_given_up(path, True):
                return False
            if path in overlaid and path not in lifted:
                # The workspace has only what the run changed there, and so lacks the marks of a tool.
                names = dependencies.marks_in(os.path.join(self._run.ref.project.folder, path))
            return path in lifted or not dependencies.is_made_by_tool(path, names, is_ignored=path == top)

        tops = [
            path
            for path, item in self._ignored.items()
            if (may_enter(path, ()) if item.is_folder else path in lifted or not dependencies.is_output(path))
            and (path in lifted or made_by_tools.isdisjoint(paths.parents(path)))
        ]
        if not tops:
            return {}
        # A follow-up's workspace got these before its first command.
        earlier = files_of(self._objects.read_tree, self._run.in_workspace.ignored)
        for file in self._found.ignored_files.below(tops, may_enter):
            top = self._top(file.path)
            if file.changed_ns is not None:
                is_own = file.changed_ns >= self._since.get(top, 0)
            else:
                is_own = self._workspace is not None or not paths.is_within(file.path, self._inherited)
            program_size = (file.size or 0) if file.kind is Kind.EXECUTABLE else 0
            is_output = top not in lifted and dependencies.is_output(file.path, program_size)
            if (is_own or file.path in earlier) and not (is_output or self._is_given_up(file.path, False)):
                by_top[top].append(file)
        return by_top

    def _within_limits(
        self, by_top: Mapping[bytes, list[IgnoredFile]]
    ) -> tuple[list[IgnoredFile], dict[bytes, str]]:
        """Takes the smallest paths first, so that a huge log does not crowd out a note."""
        wanted: list[IgnoredFile] = []
        problems: dict[bytes, str] = {}
        total = 0
        sizes = {top: sum(file.size or 0 for file in files) for top, files in by_top.items()}
        for top in sorted(by_top, key=lambda top: sizes[top] / MOST_BYTES + len(by_top[top]) / MOST_FILES):
            if len(wanted) + len(by_top[top]) <= MOST_FILES and total + sizes[top] <= MOST_BYTES:
                wanted += by_top[top]
                total += sizes[top]
            elif len(problems) < _MOST_LISTED:
                problems[top] = (
                    f"a result holds up to {MOST_FILES:,} ignored files and {MOST_BYTES >> 20} MiB"
                )
        return wanted, problems

    def _private(self, files: Iterable[IgnoredFile]) -> dict[bytes, int]:
        notes: dict[bytes, int] = {}
        noted = PrivatePaths(self._found.private)
        for file in files:
            bits = noted.bits(file.path, file.kind) if file.mode is None else file.mode
            if bits and file.kind is not Kind.SYMLINK and permissions.is_private(bits):
                notes |= permissions.notes_for_path(file.path, bits, is_folder=False)
        return notes


def _may_be_moved(origin: bytes, path: bytes) -> str:
    return f"{paths.printable(path)} may be {paths.printable(origin)}, which the run deleted"


def files_of(read: ReadTree, tree: bytes | None) -> Files:
    entries = trees.walk(read, trees.root_entry(read, tree)) if tree else ()
    return {path: entry for path, entry in entries if entry.kind in BLOB_KINDS}


def tree_of(files: Files, ingest: Ingest) -> bytes | None:
    """Of a file and a folder at one path, the folder stays."""
    folders = {folder for path in files for folder in paths.parents(path)}
    states = {path: state_of(entry) for path, entry in files.items() if path not in folders}
    return edited_tree(ingest.read_tree, trees.EMPTY_ROOT, states, ingest.add_tree).id if files else None


def matching(files: Files, options: RuleOptions) -> Files:
    """Those that the options bring into a result."""
    included, excluded = _matcher(options.include), _matcher(options.exclude)
    return {
        path: entry
        for path, entry in files.items()
        if included(path, False) or (options.no_ignore and not excluded(path, False))
    }


def added_to(root: TreeEntry, files: Files, ingest: Ingest) -> tuple[TreeEntry, list[bytes]]:
    """Adds the files that replace nothing in `root`. Also returns their paths."""
    present = TreeTarget(ingest.read_tree, root)
    states: dict[bytes, State | None] = {
        path: state_of(entry)
        for path, entry in files.items()
        if present.state(path) is None
        and all(state is None or is_folder(state) for state in map(present.state, paths.parents(path)))
    }
    return edited_tree(ingest.read_tree, root, states, ingest.add_tree), list(states)


def put_back(session: Session, workspace: Workspace, contents: Contents, ignored: bytes, work: Work) -> None:
    """Gives the new workspace of a follow-up or a fork the ignored files that were stored with its result."""
    with session.ingest(work) as ingest:
        root, added = added_to(contents.root, files_of(ingest.read_tree, ignored), ingest)
        ingest.commit()
    # A folder of these may be there already, lent or left by an earlier run.
    folders = {folder for path in added for folder in paths.parents(path)}
    workspace.update(contents.root, [*folders, *added], contents._replace(root=root), lambda: None, work)


def without_doubtful_deletions(
    edits: list[Edit], lineage: list[Result], only: PathFilter
) -> tuple[list[Edit], list[SkippedPath]]:
    """Sets aside the deletion of a file that may only have been moved, unless the user names that file."""
    # A follow-up or a fork in a new workspace cannot see the moved file, so it cannot settle the doubt.
    inherited = (each.moved_away for each in lineage if each.origin in ("rebase", "copy_in"))
    arrived = {edit.path for edit in edits if edit.new}
    moves = {old: new for each in inherited for old, new in each.items() if new not in arrived}
    moves |= lineage[0].moved_away
    moved = (edit.path for edit in edits if edit.new is None and edit.path in moves)
    doubtful, skipped = {path for path in moved if path not in only.paths}, []
    for path in doubtful:
        detail = f"it may be {paths.printable(moves[path])} now; name it after `--` to delete it"
        skipped.append(SkippedPath(path, SkipReason.IGNORED, detail))
    return without(edits, doubtful) if doubtful else edits, skipped


def _matcher(patterns: tuple[bytes, ...]) -> Callable[[bytes, bool], bool]:
    """It takes a path, and whether that is a folder."""
    book = RuleBook(Rules(RuleOptions(exclude=patterns)))
    return lambda path, is_folder: bool(patterns and book.ignoring_pattern(path, is_folder))
