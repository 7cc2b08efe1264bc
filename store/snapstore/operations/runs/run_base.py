"""Finds the tree that a run starts from: a scan of the project, a stored tree, a Git revision or a result."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import operations, pause
from snapstore.compare.edits import all_edits
from snapstore.compare.skipped import SkippedPath, unreadable_in, worth_telling
from snapstore.errors import InputError
from snapstore.folder.ignore import repositories, stored_trees
from snapstore.folder.ignore.git_head import DETACHED
from snapstore.folder.ignore.hidden import HiddenRules
from snapstore.folder.ignore.patterns import literal_pattern
from snapstore.folder.ignore.rules import (
    GITIGNORE,
    SNAPIGNORE,
    FolderRules,
    RuleBook,
    RuleOptions,
    Rules,
)
from snapstore.folder.roots import open_root
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import refs, runs
from snapstore.history.family import Result
from snapstore.history.git_work import GitWork
from snapstore.history.projects import ProjectRef
from snapstore.history.run_history import RunHistory
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths, trees
from snapstore.objects.exact import Exact, repository_folders
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import REGULAR_KINDS, Kind, MemoryTrees, TreeEntry
from snapstore.operations.runs import withholding
from snapstore.operations.runs.run_options import RunOptions
from snapstore.operations.runs.sensitive_paths import SensitivePaths
from snapstore.operations.runs.withholding import Earlier
from snapstore.operations.snapshots import private_bits, sources
from snapstore.operations.writes.interrupted import refuse_if_interrupted
from snapstore.remedies import use_option
from snapstore.results.diff import TreeView
from snapstore.session import Recording, Session, notes_of
from snapstore.work import Work


class Start(NamedTuple):
    view: TreeView
    notes: TreeNotes
    private: PrivatePaths
    skipped: Iterable[SkippedPath] = ()
    scan: Scan | None = None
    ignored: bytes | None = None
    """As `Result.ignored`, for a fork or a follow-up."""
    notes_id: bytes = b""
    """Empty unless it is stored."""
    git: Sequence[GitWork] = ()
    """For a fork or a follow-up: what its private repositories get back."""
    delivered: frozenset[bytes] = frozenset()
    """As `Family.delivered_commits`."""
    hidden: HiddenRules = HiddenRules()
    secrets_left_out: Mapping[bytes, str] = MappingProxyType({})
    searched: SensitivePaths | None = None
    """What the tree held before anything was withheld from it."""


def record(
    session: Session,
    project: ProjectRef,
    options: RunOptions,
    rules: RuleOptions,
    work: Work,
    earlier: Earlier | None = None,
) -> Start:
    """Stores the tree and its notes."""
    with session.ingest(work) as ingest:
        start = _whole(session, project, options, rules, work, ingest)
        notes_id = ingest.add_blob(start.notes.to_blob())
        # The search for secrets reads the files from the store.
        with ingest.committing() if start.scan is None else Recording(start.scan, ingest).committing():
            pass
        whole, start = start, _visible(session, project, start, options, rules, earlier, work, ingest)
        if start.notes != whole.notes or start.view.root != whole.view.root:
            notes_id = ingest.add_blob(start.notes.to_blob())
            ingest.commit()
    pause.point("in.recorded")
    return start._replace(notes_id=notes_id)


def find(
    session: Session,
    project: ProjectRef,
    options: RunOptions,
    rules: RuleOptions,
    work: Work,
    earlier: Earlier | None,
) -> Start:
    """As `record`, but it stores none of the project's files."""
    start = _whole(session, project, options, rules, work, None)
    return _visible(session, project, start, options, rules, earlier, work, None)


def of_monorepo(session: Session, root: ProjectRef, rules: RuleOptions, work: Work) -> Start:
    """Its tree is not stored, so a search for secrets cannot go on from the last, and must be short."""
    start = _whole(session, root, RunOptions(), rules, work, None)
    return withholding.applied(session, root, start, rules, None, work, None, reports_secrets=False)


def _visible(
    session: Session,
    project: ProjectRef,
    start: Start,
    options: RunOptions,
    rules: RuleOptions,
    earlier: Earlier | None,
    work: Work,
    ingest: Ingest | None,
) -> Start:
    if isinstance(options.source, Result):
        rules = start.notes.options.with_later(rules)
    elif options.source is not None:
        for pattern in rules.include:
            matching = Rules(RuleOptions(exclude=(pattern,)))
            if not stored_trees.ignored_paths(start.view.read_tree, start.view.root, matching):
                message = (
                    f"--include {paths.printable(pattern)} matches nothing in the tree that --from names"
                )
                raise InputError("unknown_path", message, use_option("lends the project's", with_paths=...))
        # A follow-up and a fork keep the flag.
        included = start.notes.options.with_later(RuleOptions(include=rules.include))
        start = start._replace(notes=replace(start.notes, options=included))
    return withholding.applied(session, project, start, rules, earlier, work, ingest)


def _whole(
    session: Session,
    project: ProjectRef,
    options: RunOptions,
    rules: RuleOptions,
    work: Work,
    ingest: Ingest | None,
) -> Start:
    """The project's folder under `rules`, unless `options` name another source. `ingest` stores it."""
    source = options.source
    with session.read_lock(project.folder, work), open_root(project.folder):
        refuse_if_interrupted(session, project, project.folder)
        if options.upload and source is None:
            return _scanned(session, project.folder, rules, work, ingest)
        if isinstance(source, str) and is_revision(session, project, source):
            return at_revision(session, project, source, rules, work, ingest)
    if isinstance(source, Result):
        notes = session.load_notes(source.rules) or TreeNotes()
        view = sources.stored_view(session, session.objects.root(source.tree))
        return Start(view, notes, PrivatePaths(source.private, notes.private), ignored=source.ignored)
    if source is None:
        if ingest is not None:
            ingest.add_tree(trees.EMPTY_ROOT.id, trees.EMPTY_ENCODED)
        view = sources.stored_view(session, trees.EMPTY_ROOT)
        return Start(view, _notes_from_tree(project, view, rules), PrivatePaths())
    tree = sources.whole(session, source, work)
    known = session.load_notes(refs.rules_of(session.objects, project, tree))
    root = tree.entry
    if tree.exact:
        root, known = _as_if_scanned(session, project, tree.exact, known or TreeNotes(), rules, work)
    elif known is not None and known.options.tracked and not rules.tracked:
        root, known = _without_tracked(session, root, known, work)
    view = sources.stored_view(session, root)
    notes = known or _notes_from_tree(project, view, rules)
    return Start(view, notes, private_bits.private_paths(session, tree), unreadable_in(view.read_tree, root))


def keeping_staged_files(session: Session, run: RunHistory, result: Result, rules: Rules) -> RuleOptions:
    """The options for later copy-outs, so that `rules` drop no new file that the run has already staged."""
    book = RuleBook(rules)
    edits = all_edits(session.objects.read_tree, session.base_of(run, result), result.tree)
    added = (edit.path for edit in edits if edit.new is not None and edit.new.kind is not Kind.DIRECTORY)
    kept = tuple(literal_pattern(path) for path in added if book.ignoring_pattern(path, False))
    return result.options.with_later(RuleOptions(include=kept))


def _scanned(
    session: Session, folder: bytes, options: RuleOptions, work: Work, ingest: Ingest | None
) -> Start:
    request = ScanRequest(folder, options, list_ignored=True, trusts_watcher=True)
    if ingest is None:
        found = session.scan_without_storing(request, work)
        view = sources.live_view(folder, found)
    else:
        found = session.scan_into(ingest, request, work)
        view = sources.stored_view(session, found.root)._replace(read_tree=found.read_tree)
    return Start(
        view, notes_of(found, folder), PrivatePaths(found.private), worth_telling(found.skipped), found
    )


def is_revision(session: Session, project: ProjectRef, word: str) -> bool:
    """A stored tree wins, as in a diff. But a path or a run that has the name of a branch is refused."""
    with session.objects.database.reading() as transaction:
        is_run = runs.find_run(transaction, project, word) is not None
    if word.startswith((".", "/", "@")) or ":" in word or refs.is_ref(session.objects, project, word):
        return False
    if not project.reaches_git or operations.git_revisions.commit_named(project.folder, word) is None:
        return False
    if is_run or (not project.is_confined and os.path.lexists(word)):
        what, spelled = ("a run", f"{word}@result") if is_run else ("a path", f"./{word}")
        hint = f"`{word}^0` means the revision, and `{spelled}` the other"
        raise InputError("ambiguous_ref", f"'{word}' is both a Git revision and {what}", hint)
    return True


def at_revision(
    session: Session, project: ProjectRef, word: str, options: RuleOptions, work: Work, ingest: Ingest | None
) -> Start:
    """What the project's `.snapignore` files hide now stays hidden, whatever the revision has."""
    revisions, present = operations.git_revisions, _scanned(session, project.folder, options, work, ingest)
    assert present.scan is not None
    found = revisions.record(session, project.folder, word, present.scan, work, ingest)
    if ingest is not None:
        with Recording(present.scan, ingest).committing():
            view = sources.stored_view(session, found.root)
    else:
        unstored = revisions.views(
            session, [*filter(None, [revisions.find(project.folder, word)])], options, work
        )
        view = unstored[0]._replace(root=found.root, read_tree=found.read_tree)
    folders = _notes_from_tree(project, view, options).folders
    for folder, now in present.notes.folders.items():
        then = folders.get(folder, FolderRules())
        hidden = b"\n".join(dict.fromkeys(filter(None, (then.snapignore, now.snapignore))))
        folders[folder] = (now if folder in found.submodules else then).with_files(
            then.gitignore, hidden or None
        )
    commits = {b"": found.commit, **found.submodules}
    notes = TreeNotes(
        options, folders, present.notes.private, found.branch or DETACHED, found.commit.decode(), commits
    )
    rules = notes.without_git() if options.tracked else notes
    ignored = stored_trees.ignored_paths(view.read_tree, view.root, rules)
    memory = MemoryTrees(view.read_tree)
    root = stored_trees.without(view.read_tree, view.root, ignored, (ingest or memory).add_tree)
    return Start(view._replace(root=root, read_tree=memory.read), notes, present.private)


def _notes_from_tree(project: ProjectRef, view: TreeView, options: RuleOptions) -> TreeNotes:
    """For a tree that came without rules: its own ignore files, and what reaches the project from outside."""
    texts: dict[bytes, dict[bytes, bytes]] = {b"": {}}
    for path, entry in trees.walk(view.read_tree, view.root):
        if entry.name in (GITIGNORE, SNAPIGNORE) and entry.kind in REGULAR_KINDS:
            texts.setdefault(paths.split(path)[0], {})[entry.name] = b"".join(view.open(path, entry))
    outer = repositories.rules_above(project.folder)
    folders = {
        folder: (FolderRules() if folder else outer).with_files(files.get(GITIGNORE), files.get(SNAPIGNORE))
        for folder, files in texts.items()
    }
    return TreeNotes(options, folders)


def _as_if_scanned(
    session: Session, project: ProjectRef, tree: Exact, known: TreeNotes, options: RuleOptions, work: Work
) -> tuple[TreeEntry, TreeNotes]:
    """An exact tree was recorded under no rules. A run neither gets its ignored files, nor stages any."""
    read, root = session.objects.read_tree, tree.files
    folders = _notes_from_tree(project, sources.stored_view(session, root), options).folders
    for nested in filter(None, repository_folders(read, tree)):
        if repositories.is_work_tree(on_disk := os.path.join(project.folder, nested)):
            own = folders.get(nested, FolderRules())
            folders[nested] = repositories.rules_above(on_disk).with_files(own.gitignore, own.snapignore)
    notes = TreeNotes(options, folders, branch=known.branch, commit=known.commit)
    ignored = stored_trees.ignored_paths(read, root, notes)
    if options.tracked:
        is_tracked, pending = withholding.tracking(project, notes), list(ignored)
        ignored = stored_trees.ignored_paths(read, root, notes.without_git())
        for path in pending:
            entry = trees.find(read, root, path)
            if entry and path not in ignored and is_tracked(path, entry.kind is Kind.DIRECTORY):
                pending += (paths.join(path, below.name) for below in trees.children(read, entry))
            else:
                ignored.add(path)
    with session.ingest(work) as ingest:
        root = stored_trees.without(ingest.read_tree, root, ignored, ingest.add_tree)
        ingest.commit()
    reached = {folder: own for folder, own in folders.items() if not paths.is_within(folder, ignored)}
    return root, replace(notes, folders=reached)


def _without_tracked(
    session: Session, root: TreeEntry, notes: TreeNotes, work: Work
) -> tuple[TreeEntry, TreeNotes]:
    """Stores the tree that a scan would have given without the ignored files that Git tracks."""
    if ignored := stored_trees.ignored_paths(session.objects.read_tree, root, notes):
        with session.ingest(work) as ingest:
            root = stored_trees.without(ingest.read_tree, root, ignored, ingest.add_tree)
            ingest.commit()
    return root, replace(notes, options=replace(notes.options, tracked=False))
