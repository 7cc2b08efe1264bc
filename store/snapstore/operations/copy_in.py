"""Copy-in: records a run's base and fills its workspace."""

import os
import time
from collections.abc import Iterable, Mapping
from threading import Event
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare.skipped import SkippedPath, SkipReason, unreadable_in, worth_telling
from snapstore.errors import InputError, os_errors
from snapstore.folder import extras
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE, FolderRules, RuleBook, RuleOptions
from snapstore.folder.roots import open_root
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.folder.write.checkout import check_target
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import naming, refs, runs, transitions
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRef, WorkspaceState
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry
from snapstore.operations import policies, privacy, sensitive_paths, sources
from snapstore.operations.interrupted import refuse_if_interrupted
from snapstore.results.diff import TreeView
from snapstore.results.entries import public_skipped
from snapstore.results.runs import CopyIn, LargeIgnored
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import Isolation, SandboxOptions
from snapstore.session import Recording, Session, StrPath, notes_of
from snapstore.work import ProgressCallback, Work
from snapstore.workspace import kinds, power_cut
from snapstore.workspace.kinds import Choice
from snapstore.workspace.protocol import Contents, Filled

_LARGEST_SHOWN = 3
# Each is a mount, and bubblewrap takes longer for every further one.
_MOST_PROTECTED = 100
_MOST_LEFTOVERS = 1000


class Request(NamedTuple):
    options: RuleOptions
    source: StrPath | RunRef | None
    """A run stands for its present result."""
    upload: bool
    extras: list[bytes]
    name: str | None = None
    to: bytes | None = None
    workspace: bool = True
    isolation: Isolation | None = None
    labels: Mapping[str, str] | None = None
    sandbox: SandboxOptions | None = None
    """Given if a command is to follow, whose policy must then be one that can be enforced."""
    is_latest: bool = True
    """Whether commands that name no run will mean this one."""


class _Base(NamedTuple):
    view: TreeView
    notes: TreeNotes
    private: PrivatePaths
    skipped: Iterable[SkippedPath] = ()
    scan: Scan | None = None


def copy_in(
    session: Session,
    project: ProjectRef,
    request: Request,
    progress: ProgressCallback | None,
    cancel: Event | None,
) -> tuple[RunRef, CopyIn]:
    with os_errors():
        _check(session, project, request)
        options, choice = _choose(session, project, request)
    with session.working(progress, cancel, transfer=choice.may_stall) as work:
        base, notes_id = _record_base(session, project, request, work)
        root = base.view.root
        contents = Contents(root, base.notes, notes_id, base.private, project.folder, request.extras)
        with kinds.filled(session, project, choice, contents, work) as (workspace, filled):
            pause.point("in.filled")
            found = sensitive_paths.search(session, project, base.view, work, stored=True)
            leftovers = sorted(filled.leftovers or (), key=len)[:_MOST_LEFTOVERS]
            sandbox = replace(
                workspace.record(),
                reusable=choice.may_reuse,
                extras=request.extras,
                options=None if options is None else policies.encode_options(options),
                protected=sorted(found.protected or (), key=len)[:_MOST_PROTECTED],
                leftovers={path: workspace.change_time(path) for path in leftovers},
                last_seen=WorkspaceState(root.id, time.time_ns(), power_cut.boot_id()),
            )
            with session.objects.database.writing() as transaction:
                run = transitions.start(
                    transaction,
                    project,
                    request.name,
                    root.id,
                    notes_id,
                    sandbox=sandbox,
                    provider=(options.provider if options else None) or "local",
                    labels=request.labels,
                    is_latest=request.is_latest,
                )
                sensitive_paths.remember(transaction, project, found)
        return run.ref(project), _report(project, base, found, filled, workspace.transferred_bytes())


def _record_base(session: Session, project: ProjectRef, request: Request, work: Work) -> tuple[_Base, bytes]:
    """Also returns the id of the base's notes."""
    with Ingest(session.objects, work) as ingest:
        base = _find_base(session, project, request, work, ingest)
        _check_extras(project, request, base)
        notes_id = ingest.add_blob(base.notes.to_blob())
        with ingest.committing() if base.scan is None else Recording(base.scan, ingest).committing():
            pass
    pause.point("in.recorded")
    return base, notes_id


def preview(session: Session, project: ProjectRef, request: Request, work: Work) -> CopyIn:
    _check(session, project, request)
    if request.sandbox is not None:
        places, options = policies.places_of(session, project), resolution.checked(request.sandbox)
        resolution.check_usable(resolution.resolve(places, options), dry_run=True)
    base = _find_base(session, project, request, work, None)
    _check_extras(project, request, base)
    found = sensitive_paths.search(session, project, base.view, work, stored=False)
    return _report(project, base, found, Filled(), 0)


def _check(session: Session, project: ProjectRef, request: Request) -> None:
    for is_wrong, message in (
        (request.source is not None and not request.upload, "--from and --no-upload exclude each other"),
        (not request.workspace and (request.to or request.extras), "--to and --with need a workspace"),
        (request.source is not None and request.options != RuleOptions(), "--from takes its tree whole"),
    ):
        if is_wrong:
            raise InputError("usage", message, "`snap in --help` shows the usage")
    if request.name is not None:
        naming.check_name(request.name, "run")
        with session.objects.database.reading() as transaction:
            runs.check_name_is_free(transaction, project, request.name)
    if request.to is not None:
        session.objects.layout.check_outside(request.to)
        check_target(request.to)


def _choose(session: Session, project: ProjectRef, request: Request) -> tuple[SandboxOptions | None, Choice]:
    """If a command is to follow, the options name the provider, so that later commands keep it."""
    options = resolution.overlaid(
        request.sandbox or SandboxOptions(), SandboxOptions(isolation=request.isolation)
    )
    if request.sandbox is None:
        isolation = resolution.isolation_for(policies.places_of(session, project), options)
        return None, Choice(request.workspace, request.to, isolation == "reuse", None)
    resolved = policies.enforceable(session, project, options)
    choice = Choice(request.workspace, request.to, resolved.policy.isolation.value == "reuse", resolved)
    choice.check()
    return replace(options, provider=resolved.provider_name), choice


def _find_base(
    session: Session, project: ProjectRef, request: Request, work: Work, ingest: Ingest | None
) -> _Base:
    """Stores the base through `ingest`, if given."""
    with session.steady(project.folder, work), open_root(project.folder):
        refuse_if_interrupted(session, project, project.folder)
        if request.upload and request.source is None:
            return _scanned_base(session, project.folder, request.options, work, ingest)
    if isinstance(request.source, RunRef):
        run = session.load_run(request.source)
        notes = session.load_notes(run.rules) or TreeNotes()
        view = sources.stored_view(session, session.objects.root(runs.require_result(run)))
        return _Base(view, notes, PrivatePaths(run.private, notes.private))
    if request.source is None:
        if ingest is not None:
            ingest.add_tree(trees.EMPTY_ROOT.id, trees.EMPTY_ENCODED)
        notes = _notes_from_tree(session, project, trees.EMPTY_ROOT, request.options)
        return _Base(sources.stored_view(session, trees.EMPTY_ROOT), notes, PrivatePaths())
    tree = sources.whole(session, request.source, work)
    known = session.load_notes(refs.rules_of(session.objects, project, tree))
    return _Base(
        sources.stored_view(session, tree.entry),
        known or _notes_from_tree(session, project, tree.entry, request.options),
        privacy.private_paths(session, tree),
        unreadable_in(session.objects.read_tree, tree.entry),
    )


def _scanned_base(
    session: Session, folder: bytes, options: RuleOptions, work: Work, ingest: Ingest | None
) -> _Base:
    request = ScanRequest(folder, options, list_ignored=True)
    if ingest is None:
        found = session.look(request, work)
        view = sources.live_view(folder, found)
    else:
        found = session.scan_into(ingest, request, work)
        view = sources.stored_view(session, found.root)._replace(read_tree=found.read_tree)
    return _Base(
        view, notes_of(found, folder), PrivatePaths(found.private), worth_telling(found.skipped), found
    )


def _notes_from_tree(
    session: Session, project: ProjectRef, root: TreeEntry, options: RuleOptions
) -> TreeNotes:
    """For a tree that came without rules: its own ignore files, and what reaches the project from outside."""
    blobs = BlobReader(session.objects)
    texts: dict[bytes, dict[bytes, bytes]] = {b"": {}}
    for path, entry in trees.walk(session.objects.read_tree, root):
        if entry.name in (GITIGNORE, SNAPIGNORE) and entry.kind in REGULAR_KINDS:
            texts.setdefault(paths.split(path)[0], {})[entry.name] = blobs.read(entry.id)
    outer = repositories.rules_above(project.folder)
    folders = {
        folder: FolderRules(files.get(GITIGNORE), files.get(SNAPIGNORE), None if folder else outer)
        for folder, files in texts.items()
    }
    return TreeNotes(options, folders)


def _check_extras(project: ProjectRef, request: Request, base: _Base) -> None:
    book = RuleBook(base.notes)
    view = base.view
    for path in request.extras:
        source = os.path.join(project.folder, path)
        shown = os.fsdecode(path)
        if not path or not os.path.lexists(source):
            raise InputError(
                "unknown_path", f"--with {shown} matches nothing", "`snap ignored` lists what it takes"
            )
        above = (trees.find(view.read_tree, view.root, folder) for folder in paths.parents(path))
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        if (
            not all(map(paths.is_valid_name, path.split(b"/")))
            or book.ignoring_pattern(path, is_folder) is None
            or trees.find(view.read_tree, view.root, path) is not None
            or any(entry is not None and entry.kind is not Kind.DIRECTORY for entry in above)
        ):
            message = f"--with takes a path that the run's rules ignore, which {shown} is not"
            raise InputError("usage", message, f"add `--exclude /{shown}` to keep it from coming back")


def _report(
    project: ProjectRef,
    base: _Base,
    found: sensitive_paths.SensitivePaths,
    filled: Filled,
    transferred_bytes: int,
) -> CopyIn:
    root = base.view.root
    skipped = base.scan.skipped if base.scan else []
    ignored = [(item.path, item.is_folder) for item in skipped if item.reason is SkipReason.IGNORED]
    largest = extras.largest(project.folder, ignored, _LARGEST_SHOWN)
    return CopyIn(
        base=root.id.hex(),
        files=root.files_below,
        bytes=root.size,
        read_files=base.scan.read_files if base.scan else 0,
        written_files=filled.written_files,
        reused=filled.leftovers is not None,
        secrets=found.public_secrets(),
        largest_ignored=tuple(LargeIgnored(os.fsdecode(path), size, exact) for path, size, exact in largest),
        skipped=public_skipped(base.skipped),
        transferred_bytes=transferred_bytes,
    )
