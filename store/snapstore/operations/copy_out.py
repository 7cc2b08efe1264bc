"""Copy-out: records a workspace, or a folder, ref or tar from elsewhere, as a run's result."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from snapstore import pause, platforms
from snapstore.compare.edits import all_edits, edited_tree, edits_to_apply, visible
from snapstore.compare.skipped import IGNORED_REASONS, SkippedOnDisk, SkippedPath, SkipReason
from snapstore.compare.tree_diff import differences
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import Hint, InputError, MachineError, SnapstoreError
from snapstore.folder import permissions
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import runs, transitions
from snapstore.history.family import Result
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRecord, RunRef, WorkspaceState
from snapstore.history.transitions import OvertakenError
from snapstore.objects import disk, paths, reserve, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, ReadTree
from snapstore.operations import ignored_work, privacy, sources
from snapstore.operations.ignored_work import IgnoredWork
from snapstore.results.diff import Diff
from snapstore.results.entries import skipped_by_write
from snapstore.results.runs import CopyOut
from snapstore.results.writes import ConflictError
from snapstore.session import Recording, Session, StrPath
from snapstore.work import ProgressCallback, Work
from snapstore.workspace import kinds, power_cut
from snapstore.workspace.protocol import Workspace, copy_request

if TYPE_CHECKING:
    from snapstore.operations.archives import Incoming

_ATTEMPTS = 5


class Source(NamedTuple):
    """Where a result comes from, if not from the run's workspace. Exactly one of the first two is given."""

    ref: StrPath | None = None
    tar: "Incoming | None" = None
    is_partial: bool = False
    """The tar holds only what has changed since the last result."""


class Options(NamedTuple):
    rules: RuleOptions = RuleOptions()
    allow_empty: bool = False
    is_last: bool = False
    """The workspace is about to be released, so whatever the scan misses is lost."""
    force: bool = False
    """Continue even if that drops work: the workspace's with `is_last`, or else a result's from elsewhere."""
    only_if_changed: bool = False


def from_workspace(
    session: Session, ref: RunRef, options: Options, progress: ProgressCallback | None, cancel: Event | None
) -> CopyOut:
    workspace = kinds.of_run(session, session.load_run(ref))
    with session.working(progress, cancel, transfer=workspace.may_stall) as work:
        try:
            # Another copy-out that commits first may have seen a later state, so this one starts again.
            for _ in range(_ATTEMPTS):
                with suppress(OvertakenError), reserve.available(session.objects.layout):
                    return _from_workspace(session, ref, workspace, options, work)
            raise _overtaken(ref)
        except (InputError, MachineError) as error:
            if error.kind == "disk_full":
                raise _with_way_out(error, ref, workspace) from error
            if not (
                options.force and (workspace.is_gone() or error.kind in ("sandbox_gone", "transfer_failed"))
            ):
                raise
            run = session.load_history(ref)
            runs.require_sandbox(run.record)
            lost = [SkippedPath(b".", SkipReason.UNREADABLE, error.message)]
            return _staged(session, run, more_skipped=lost if error.kind == "transfer_failed" else [])


def from_elsewhere(session: Session, ref: RunRef, source: Source, options: Options, work: Work) -> CopyOut:
    """The caller holds the store's lock."""
    run = session.load_history(ref)
    latest, base = run.latest, session.base_of(run)
    rules = latest.options.with_later(options.rules)
    with session.ingest(work) as ingest:
        found = _scan_source(session, latest, source, _request(session, run, base, rules), ingest, work)
        _check_not_empty(session, run.name, base, found, options)
        skipped, moved_away = _skipped(session, ingest, run, base, None, found, rules)
        earlier = _skipped_earlier(latest, source, found)
        still_ignored = {item.path for item in earlier}
        moved_away |= {a: b for a, b in latest.moved_away.items() if paths.is_within(b, still_ignored)}
        # Beside a workspace, nothing says that a whole tree holds the workspace's work.
        goes_on = source.is_partial or not kinds.of_run(session, run.record).has_files
        result = Result(
            "elsewhere",
            found.root.id,
            parent=latest.number if goes_on else 0,
            base=None if goes_on else base,
            rules=latest.rules,
            options=rules,
            skipped=earlier + skipped,
            moved_away=moved_away,
            private=(latest.private if source.is_partial else {}) | _added_private(run, base, found),
        )
        try:
            run = _commit(run, found, result, ingest)
        except OvertakenError:
            raise _overtaken(ref) from None
    return _staged(session, run, found.read_files)


def _from_workspace(
    session: Session, ref: RunRef, workspace: Workspace, options: Options, work: Work
) -> CopyOut:
    run = session.load_history(ref)
    record, previous = run.record, run.in_workspace
    runs.require_sandbox(record)
    if options.is_last and not workspace.has_files:
        return _staged(session, run)
    base, began_ns = session.base_of(run, previous), time.time_ns()
    rules = run.latest.options.with_later(options.rules)
    request = _request(session, run, base, rules)._replace(
        rehash=power_cut.has_restarted(record),
        # A write through a memory map need not change the stat that an earlier scan has cached.
        reread_since_ns=record.created_ns if options.is_last else None,
        accept_growth=not options.is_last,
    )
    with session.ingest(work) as ingest:
        found = _as_if_updated(ingest, record, workspace, workspace.scan(request, ingest, work))
        found, damaged = power_cut.without_damage(session.objects, ingest, workspace, record, found)
        skipped, moved_away = _skipped(session, ingest, run, base, workspace, found, rules)
        if options.only_if_changed and found.root.id == previous.tree:
            return _staged(session, run, more_skipped=skipped)
        if run.latest is not previous:
            adds_work = _lacks_work(found.read_tree, run.latest.tree, base, found.root.id)
            drops_work = _lacks_work(found.read_tree, found.root.id, session.base_of(run), run.latest.tree)
            if drops_work and (adds_work or not options.is_last) and not options.force:
                raise _two_results(run.name, options)
            if options.is_last and (drops_work or not adds_work):
                return _staged(session, run, more_skipped=skipped)
        _check_not_empty(session, run.name, base, found, options)
        result = Result(
            "workspace",
            found.root.id,
            parent=previous.number,
            rules=previous.rules,
            options=rules,
            skipped=skipped,
            moved_away=moved_away,
            private=_added_private(run, base, found),
        )
        seen = WorkspaceState(found.root.id, began_ns, platforms.boot_id(), damaged)
        run = _commit(run, found, result, ingest, last_seen=seen)
    return replace(_staged(session, run, found.read_files), transferred_bytes=workspace.transferred_bytes())


def _request(session: Session, run: RunHistory, base: bytes, rules: RuleOptions) -> ScanRequest:
    starting = session.load_notes(run.latest.rules) or Rules()
    return copy_request(session.objects.root(base), starting, rules, runs.require_sandbox(run.record).extras)


def _as_if_updated(ingest: Ingest, run: RunRecord, workspace: Workspace, found: Scan) -> Scan:
    """Treats the edits that an interrupted follow-up did not get to write as if they were in the workspace.

    Otherwise their absence would look like a change that the run made.
    """
    if not (outdated := runs.require_sandbox(run).outdated):
        return found
    on_disk = TreeTarget(found.read_tree, found.root)
    detail = "it has changed since a follow-up was cut short; save what you need of it, then delete it there"
    unexplained = [
        SkippedOnDisk(edit.path, SkipReason.UNSTABLE, detail)
        for edit in outdated
        if on_disk.state(edit.path) not in (edit.old, edit.new, None)
        and not workspace.shows_layer_at(edit.path)
    ]
    root = edited_tree(
        found.read_tree, found.root, {edit.path: edit.new for edit in outdated}, ingest.add_tree
    )
    return found._replace(root=root, skipped=sorted(found.skipped + unexplained))


def _scan_source(
    session: Session, latest: Result, source: Source, request: ScanRequest, ingest: Ingest, work: Work
) -> Scan:
    from snapstore.operations import archives

    objects = session.objects
    if source.tar is not None:
        onto = objects.root(latest.tree) if source.is_partial else None
        return archives.scan_tar(source.tar._replace(onto=onto), request, work, objects, ingest)
    assert source.ref is not None
    if isinstance(folder := sources.locate(session, source.ref), bytes):
        return session.scan_into(ingest, request._replace(root=folder), work)
    tree = sources.complete(session, source.ref, work)
    private: dict[bytes, int] = {}
    for path, bits in privacy.private_paths(session, tree).within(objects.read_tree, tree.entry):
        private |= permissions.notes_for_path(path, bits, is_folder=bool(bits & stat.S_IXUSR))
    return archives.scan_stored(tree.entry, request, objects, ingest)._replace(private=private)


def _commit(seen: RunHistory, found: Scan, result: Result, ingest: Ingest, **sandbox: object) -> RunHistory:
    pause.point("out.scanned")
    with Recording(found, ingest).committing() as transaction:
        # This refuses a run that was released meanwhile, since the scan may have seen it half deleted.
        transitions.update_sandbox(transaction, seen.ref, **sandbox)
        return transitions.record_result(transaction, found.read_tree, seen, result)


def _skipped(
    session: Session,
    ingest: Ingest,
    run: RunHistory,
    base: bytes,
    workspace: Workspace | None,
    found: Scan,
    rules: RuleOptions,
) -> IgnoredWork:
    ignored = ignored_work.search(session.objects, ingest, run, base, workspace, found, rules.exclude)
    lent = runs.require_sandbox(run.record).lent
    others = [
        SkippedPath(item.path, item.reason, item.detail)
        for item in found.skipped
        if item.reason not in (*IGNORED_REASONS, SkipReason.UNUSUAL_MODE)
        and not (item.reason is SkipReason.GIT and item.path in lent)
    ]
    return ignored._replace(skipped=ignored.skipped + others)


def _skipped_earlier(latest: Result, source: Source, found: Scan) -> list[SkippedPath]:
    """A partial tar says nothing about the paths that were skipped in an earlier one."""
    if source.tar is None or not source.is_partial:
        return []
    mentioned = {*source.tar.deleted, *(item.path for item in found.skipped)}
    earlier = (item for item in latest.skipped if not paths.is_within(item.path, mentioned))
    return [item for item in earlier if trees.find(found.read_tree, found.root, item.path) is None]


def _added_private(run: RunHistory, base: bytes, found: Scan) -> dict[bytes, int]:
    notes: dict[bytes, int] = {}
    if private := PrivatePaths(found.private):
        read = found.read_tree
        # A fork and a follow-up start with work that their base lacks.
        since = (trees.root_entry(read, tree) for tree in {run.start.tree, base})
        for path, old, new in chain.from_iterable(
            differences(read, tree, read, found.root) for tree in since
        ):
            if old is None and new is not None and (bits := private.bits(path, new.kind)):
                notes |= permissions.notes_for_path(path, bits, is_folder=new.kind is Kind.DIRECTORY)
    return notes


def _lacks_work(read: ReadTree, tree: bytes, base: bytes, result: bytes) -> bool:
    """Whether `tree` lacks any of the changes from `base` to `result`."""
    present = TreeTarget(read, trees.root_entry(read, tree))
    return any(present.state(edit.path) != edit.new for edit in visible(all_edits(read, base, result)))


def _check_not_empty(session: Session, name: str, base: bytes, found: Scan, options: Options) -> None:
    before, after = (
        {entry.name for entry in trees.children(found.read_tree, root) if entry.kind is not Kind.UNREADABLE}
        for root in (session.objects.root(base), found.root)
    )
    if before and before.isdisjoint(after) and not options.allow_empty:
        message = f"the result of run {name} deletes every file of its base; nothing was staged"
        raise InputError(
            "empty_result",
            message,
            Hint(
                "if you intend that, copy out with `allow_empty`",
                f"if you intend that, run `snap out --run {name} --allow-empty`",
            ),
        )


def _staged(
    session: Session, run: RunHistory, read_files: int = 0, *, more_skipped: Iterable[SkippedPath] = ()
) -> CopyOut:
    objects, base = session.objects, session.base_of(run)
    result = run.result.tree if run.result else base
    _, by_apply = edits_to_apply(objects.read_tree, base, result)
    old, new = (sources.stored_view(session, objects.root(tree)) for tree in (base, result))
    skipped = skipped_by_write(by_apply, [*run.latest.skipped, *more_skipped])
    return CopyOut(result.hex(), Diff(old, new), read_files, skipped)


def _overtaken(ref: RunRef) -> ConflictError:
    message = f"run {ref.name} was copied out or applied again during this copy-out; nothing was staged"
    return ConflictError("unexpected_result", message, "copy out again if this result is the newer one")


def _two_results(name: str, options: Options) -> ConflictError:
    message = (
        f"run {name} has unapplied work in a result from a folder, ref or tar, which its workspace lacks"
    )
    command, effect = (
        ("stop", "drops the workspace's own work") if options.is_last else ("out", "replaces it")
    )
    hint = Hint(
        f"apply that result first; `force` {effect}",
        f"`snap apply {name}` delivers that result first; `snap {command} {name} --force` {effect}",
    )
    return ConflictError("two_results", message, hint)


def _with_way_out(error: SnapstoreError, ref: RunRef, workspace: Workspace) -> MachineError:
    """Gives a full-disk error a better hint: `gc` frees nothing if the run itself has filled the disk."""
    hint = Hint(
        "the work is still in the sandbox; a copy-out can exclude large files",
        f"the work is still in the sandbox; `snap out {ref.name} --exclude PATTERN` skips large files",
    )
    if workspace.folder is not None:
        largest = ", ".join(
            f"{os.fsdecode(path)} ({size / (1 << 20):,.1f} MiB)"
            for path, size in disk.largest_files(workspace.folder, 3)
        )
        other_way = f", or delete them from {os.fsdecode(workspace.folder)} first. The largest: {largest}"
        hint = Hint(*(way + other_way for way in hint))
    return MachineError(error.kind, error.message, hint)
