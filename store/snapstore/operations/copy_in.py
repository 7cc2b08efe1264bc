"""Copy-in: records a run's base and fills its workspace."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare.skipped import SkipReason, worth_telling
from snapstore.errors import DamageError, InputError, MachineError
from snapstore.folder import extras
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE, FolderRules, RuleBook, RuleOptions, Rules
from snapstore.folder.roots import open_root
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.folder.write.checkout import check_out, check_target
from snapstore.folder.write.reset import reset_folder
from snapstore.history import log, naming, pool, refs, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord, Sandbox
from snapstore.objects import paths, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import REGULAR_KINDS, Kind, TreeEntry
from snapstore.operations import policies, sensitive_paths, slots, sources
from snapstore.operations.copy_out import workspace_request
from snapstore.operations.interrupted import refuse_if_interrupted
from snapstore.operations.session import Recording, Session, StrPath
from snapstore.results.diff import TreeView
from snapstore.results.entries import public_skipped
from snapstore.results.runs import CopyIn, LargeIgnored
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.schema import Isolation, SandboxOptions
from snapstore.sandbox.resolution import Resolution
from snapstore.work import Work

_LARGEST_SHOWN = 3
# Each is a mount, and bubblewrap takes longer for every further one.
_MOST_PROTECTED = 100


class Request(NamedTuple):
    options: RuleOptions
    source: StrPath | None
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
    rules: Rules
    scan: Scan | None


class _Workspace(NamedTuple):
    sandbox: Sandbox
    written_files: int = 0
    reused: bool = False
    transferred_bytes: int = 0


def copy_in(session: Session, project: ProjectRef, request: Request, work: Work) -> tuple[RunRecord, CopyIn]:
    objects = session.objects
    _check(session, project, request)
    request, resolved = _with_policy(session, project, request)
    with Ingest(objects, work) as ingest:
        base = _find_base(session, project, request, work, ingest)
        _check_extras(project, request, base)
        rules = ingest.add_blob(base.rules.encode())
        with ingest.committing() if base.scan is None else Recording(base.scan, ingest).committing():
            pass
    root = base.view.root
    pause.point("in.recorded")
    if resolved is not None and resolved.is_guest:
        filling = _filled_remote_sandbox(session, project, request, resolved, base, work)
    else:
        filling = _filled_workspace(session, project, request, base, rules, work)
    with filling as workspace:
        found = sensitive_paths.search(session, project, base.view, work, stored=True)
        with objects.database.writing() as transaction:
            name, number = runs.reserve_name(transaction, project, request.name, is_latest=request.is_latest)
            run = RunRecord(name, number, project.folder, time.time_ns(), root.id, root.id, rules)
            run.labels, run.sandbox = dict(request.labels or {}), workspace.sandbox
            run.sandbox.protected = sorted(found.protected or (), key=len)[:_MOST_PROTECTED]
            if request.sandbox is not None:
                run.provider = request.sandbox.provider or run.provider
                run.sandbox.options = policies.encode_options(request.sandbox)
            runs.save_run(transaction, project, run)
            log.append(transaction, project, "copy_in", root.id, rules=rules, labels=run.labels, run=name)
            sensitive_paths.remember(transaction, project, found)
    return run, _report(project, base, workspace, found)


def preview(session: Session, project: ProjectRef, request: Request, work: Work) -> CopyIn:
    _check(session, project, request)
    if request.sandbox is not None:
        places, options = policies.places_of(session, project), resolution.checked(request.sandbox)
        resolution.check_usable(resolution.resolve(places, options), dry_run=True)
    base = _find_base(session, project, request, work, None)
    _check_extras(project, request, base)
    found = sensitive_paths.search(session, project, base.view, work, stored=False)
    return _report(project, base, _Workspace(Sandbox()), found)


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


def _with_policy(
    session: Session, project: ProjectRef, request: Request
) -> tuple[Request, Resolution | None]:
    """Settles the isolation and, if a command is to follow, the provider that later commands keep."""
    options = resolution.overlaid(
        request.sandbox or SandboxOptions(), SandboxOptions(isolation=request.isolation)
    )
    if request.sandbox is None:
        places = policies.places_of(session, project)
        return request._replace(isolation=resolution.isolation_for(places, options)), None
    resolved = policies.enforceable(session, project, options)
    if resolved.is_guest:
        if request.to is not None or not request.workspace:
            message = f"the provider {resolved.provider_name} has its own workspace, so it takes no `--to`"
            raise InputError("usage", message, "`snap checkout RUN@result DIR` makes a folder of its result")
        resolution.engine_named(resolved.provider_name).blueprint(resolved.policy)
    pinned = replace(options, provider=resolved.provider_name)
    return request._replace(isolation=resolved.policy.isolation.value, sandbox=pinned), resolved


def _find_base(
    session: Session, project: ProjectRef, request: Request, work: Work, ingest: Ingest | None
) -> _Base:
    """Stores the base through `ingest`, if given."""
    with session.steady(project.folder, work), open_root(project.folder):
        refuse_if_interrupted(session, project.folder)
        if request.upload and request.source is None:
            scan_request = ScanRequest(project.folder, request.options, list_ignored=True)
            if ingest is None:
                found = session.look(scan_request, work)
                return _Base(sources.live_view(project.folder, found), found.rules, found)
            found = session.scan_into(ingest, scan_request, work)
            return _Base(
                sources.stored_view(session, found.root)._replace(read_tree=found.read_tree),
                found.rules,
                found,
            )
    root, rules = trees.EMPTY_ROOT, None
    if request.source is not None:
        tree = sources.whole(session, request.source, work)
        root, rules = tree.entry, session.load_rules(refs.rules_of(session.objects, project, tree))
    elif ingest is not None:
        ingest.add_tree(root.id, trees.EMPTY_ENCODED)
    rules = rules or _rules_in_tree(session, project, root, request.options)
    return _Base(sources.stored_view(session, root), rules, None)


def _rules_in_tree(session: Session, project: ProjectRef, root: TreeEntry, options: RuleOptions) -> Rules:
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
    return Rules(options, folders)


def _check_extras(project: ProjectRef, request: Request, base: _Base) -> None:
    book = RuleBook(base.rules)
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


@contextmanager
def _filled_workspace(
    session: Session, project: ProjectRef, request: Request, base: _Base, rules: bytes, work: Work
) -> Iterator[_Workspace]:
    """If the block fails, the workspace is taken away again."""
    objects, root = session.objects, base.view.root
    if not request.workspace:
        yield _Workspace(Sandbox())
        return
    with ExitStack() as on_failure:
        sandbox = Sandbox(folder=request.to, reusable=request.isolation == "reuse", extras=request.extras)
        written = None
        if request.to is None and sandbox.reusable and (idle := pool.take(objects, project)):
            sandbox.slot = idle.slot
            written = _reuse(session, idle, base, rules, request.extras, work)
        reused = written is not None
        if request.to is None and not reused:
            sandbox.slot = pool.new_slot(objects.layout, project)
        path = request.to or pool.slot_path(objects.layout, sandbox.slot or "")
        if sandbox.slot is not None:
            on_failure.callback(slots.delete_quietly, objects, sandbox.slot)
            pool.fence_off_git(objects.layout)
        if written is None:
            written = check_out(objects, root, path, work, sync=False).written_files
        for extra in request.extras:
            extras.copy_extra(project.folder, path, extra)
        pause.point("in.filled")
        yield _Workspace(sandbox, written, reused)
        on_failure.pop_all()


@contextmanager
def _filled_remote_sandbox(
    session: Session, project: ProjectRef, request: Request, resolved: Resolution, base: _Base, work: Work
) -> Iterator[_Workspace]:
    from snapstore.operations import remote_runs

    slot, guest, sent, reused = remote_runs.filled(
        session, project, resolved, base.view.root, base.rules, request.extras, work
    )
    with remote_runs.deleted_on_failure(session, slot):
        pause.point("in.filled")
        sandbox = Sandbox(slot, reusable=request.isolation == "reuse", extras=request.extras)
        yield _Workspace(sandbox, sent, reused, guest.moved_bytes)


def _reuse(
    session: Session, idle: pool.IdleWorkspace, base: _Base, rules: bytes, new_extras: list[bytes], work: Work
) -> int | None:
    """Returns how many files it wrote; or None, having deleted a workspace that is beyond use."""
    path = pool.slot_path(session.objects.layout, idle.slot)
    try:
        request = workspace_request(session, path, idle.base, idle.rules, RuleOptions(), in_store=True)
        found = session.look(request._replace(list_ignored=True), work)
        new_rules = None if rules == idle.rules else base.rules
        return reset_folder(
            session.objects, path, found, base.view.root, new_rules, idle.extras + new_extras, work
        )
    except (OSError, InputError, MachineError, DamageError):
        slots.delete_quietly(session.objects, idle.slot)
        return None


def _report(
    project: ProjectRef, base: _Base, workspace: _Workspace, found: sensitive_paths.SensitivePaths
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
        written_files=workspace.written_files,
        reused=workspace.reused,
        secrets=found.public_secrets(),
        largest_ignored=tuple(LargeIgnored(os.fsdecode(path), size, exact) for path, size, exact in largest),
        skipped=public_skipped(worth_telling(skipped)),
        transferred_bytes=workspace.transferred_bytes,
    )
