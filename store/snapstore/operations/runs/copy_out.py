"""Copy-out: records a workspace, or a folder, ref or tar from elsewhere, as a run's result."""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from blake3 import blake3
from msgspec.structs import replace

from snapstore import operations, pause, platforms
from snapstore.compare.edits import State, all_edits, edited_tree, edits_to_apply, visible
from snapstore.compare.skipped import SkippedOnDisk, SkippedPath, SkipReason
from snapstore.compare.tree_diff import differences
from snapstore.compare.tree_target import TreeTarget
from snapstore.errors import InputError, MachineError, SnapstoreError
from snapstore.folder import permissions
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.history import runs, transitions
from snapstore.history.family import Result
from snapstore.history.git_work import GitWork
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRecord, RunRef, WorkspaceState
from snapstore.history.transitions import OvertakenError
from snapstore.objects import disk, keys, paths, reserve, trees
from snapstore.objects.blobs import BlobReader
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import BLOB_KINDS, REGULAR_KINDS, Kind, ReadTree
from snapstore.operations.runs import ignored_work, run_info
from snapstore.operations.runs.ignored_work import IgnoredWork
from snapstore.operations.snapshots import private_bits, sources
from snapstore.remedies import Remedy, use
from snapstore.results.diff import Diff
from snapstore.results.entries import skipped_by_write
from snapstore.results.runs import CopyOut
from snapstore.results.writes import ConflictError
from snapstore.session import Recording, Session, StrPath
from snapstore.work import Monitor, Work
from snapstore.workspace import kinds, power_cut
from snapstore.workspace.protocol import Workspace, copy_request

if TYPE_CHECKING:
    from snapstore.operations.exchange.archives import Incoming

_ATTEMPTS = 5


class CopyOutOptions(NamedTuple):
    rules: RuleOptions = RuleOptions()
    allow_empty: bool = False
    is_last: bool = False
    """The workspace is about to be released, so whatever the scan misses is lost."""
    force: bool = False
    """Continue even if that drops work: the workspace's with `is_last`, or else a result's from elsewhere."""
    only_if_changed: bool = False
    is_partial: bool = False
    """The tar holds only what has changed since the last result."""


def from_workspace(session: Session, ref: RunRef, options: CopyOutOptions, monitor: Monitor) -> CopyOut:
    workspace = kinds.of_run(session, session.load_run(ref))
    if not workspace.has_files and (options.rules.include or options.rules.no_ignore):
        with session.working(*monitor) as work:
            return _from_stored(session, ref, options.rules, work)
    with session.working(*monitor, transfer=workspace.may_stall) as work:
        try:
            # Another copy-out that commits first may have seen a later state, so this one starts again.
            for _ in range(_ATTEMPTS):
                with suppress(OvertakenError), reserve.available(session.objects.layout):
                    return _from_workspace(session, ref, workspace, options, work)
            raise _overtaken(ref)
        except (InputError, MachineError) as error:
            if error.kind == "disk_full":
                raise _with_way_out(error, ref, workspace) from error
            is_unreachable = error.kind in ("sandbox_gone", "transfer_failed")
            if not (options.force and (workspace.is_gone() or is_unreachable)):
                raise
            run = session.load_history(ref)
            runs.require_sandbox(run.record)
            lost = [SkippedPath(b".", SkipReason.UNREADABLE, error.message)]
            return _staged(session, run, more_skipped=lost if error.kind == "transfer_failed" else [])


def from_elsewhere(
    session: Session, ref: RunRef, source: "StrPath | Incoming", options: CopyOutOptions, work: Work
) -> CopyOut:
    """From a folder, a ref or a tar. The caller holds the store's lock."""
    from snapstore.operations.exchange import archives

    run, is_partial = session.load_history(ref), options.is_partial
    latest, base = run.latest, session.base_of(run)
    rules = latest.options.with_later(options.rules)
    with session.ingest(work) as ingest:
        request, deleted = _request(session, run, base, rules), set()
        if isinstance(source, archives.Incoming):
            onto, deleted = session.objects.root(latest.tree) if is_partial else None, set(source.deleted)
            found = archives.scan_tar(source._replace(onto=onto), request, work, session.objects, ingest)
        else:
            found = _scan_ref(session, source, request, ingest, work)
        stored_earlier = ignored_work.files_of(ingest.read_tree, latest.ignored)
        if is_partial:
            included = ignored_work.matching(_still_there(stored_earlier, deleted, found), options.rules)
            found = found._replace(root=ignored_work.added_to(found.root, included, ingest)[0])
        _check_not_empty(session, run.name, base, found, options)
        new = ignored_work.Search(session, run, None, found, rules).run(base, ingest, work)
        stored = _still_there(stored_earlier, deleted, found) | new.stored
        earlier = _skipped_earlier(latest, deleted, found) if is_partial else []
        still_ignored = {item.path for item in earlier}
        still_moved = {a: b for a, b in latest.moved_away.items() if paths.is_within(b, still_ignored)}
        still_private = {path: bits for path, bits in latest.private.items() if is_partial or path in stored}
        # Beside a workspace, nothing says that a whole tree holds the workspace's work.
        goes_on = is_partial or not kinds.of_run(session, run.record).has_files
        result = Result(
            "elsewhere",
            found.root.id,
            parent=latest.number if goes_on else 0,
            base=None if goes_on else base,
            rules=latest.rules,
            options=rules,
            skipped=earlier + new.skipped,
            moved_away=new.moved_away | still_moved,
            ignored=ignored_work.tree_of(stored, ingest),
            git=latest.git,
            private=still_private | new.private | _added_private(run, base, found),
        )
        try:
            run = _commit(run, found, result, ingest)
        except OvertakenError:
            raise _overtaken(ref) from None
    return _staged(session, run, found.read_files)


def _from_workspace(
    session: Session, ref: RunRef, workspace: Workspace, options: CopyOutOptions, work: Work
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
        found = _as_if_updated(session, ingest, record, workspace, workspace.scan(request, ingest, work))
        found, damaged = power_cut.without_damage(session.objects, ingest, workspace, record, found)
        left_out = ignored_work.Search(session, run, workspace, found, rules).run(base, ingest, work)
        git = run.latest.git
        if workspace.repositories():
            git, skipped = operations.git_work.stored(workspace, git, left_out.skipped, ingest)
            left_out = left_out._replace(skipped=skipped)
        is_same = (
            found.root.id == previous.tree and run.latest is previous and not previous.unstored_repositories
        )
        if options.only_if_changed and is_same:
            return _with_same_tree(session, run, left_out, git, ingest)
        if run.latest is not previous:
            adds_work = _lacks_work(found.read_tree, run.latest.tree, base, found.root.id)
            drops_work = _lacks_work(found.read_tree, found.root.id, session.base_of(run), run.latest.tree)
            if drops_work and (adds_work or not options.is_last) and not options.force:
                raise _two_results(run.name, options)
            if options.is_last and (drops_work or not adds_work):
                return _with_same_tree(session, run, left_out, git, ingest)
        _check_not_empty(session, run.name, base, found, options)
        result = Result(
            "workspace",
            found.root.id,
            parent=previous.number,
            rules=previous.rules,
            options=rules,
            skipped=left_out.skipped,
            moved_away=left_out.moved_away,
            ignored=ignored_work.tree_of(left_out.stored, ingest),
            git=git,
            private=left_out.private | _added_private(run, base, found),
        )
        seen = WorkspaceState(found.root.id, began_ns, platforms.boot_id(), damaged)
        run = _commit(run, found, result, ingest, last_seen=seen)
    return replace(_staged(session, run, found.read_files), transferred_bytes=workspace.transferred_bytes())


def _with_same_tree(
    session: Session, run: RunHistory, left_out: IgnoredWork, git: list[GitWork], ingest: Ingest
) -> CopyOut:
    """The latest result stays, but gains the ignored files and the Git work that the workspace has."""
    latest = run.latest
    earlier = ignored_work.files_of(ingest.read_tree, latest.ignored)
    if (files := earlier | left_out.stored) != earlier or git != latest.git:
        skipped = {item.path: item for item in (*left_out.skipped, *latest.skipped)}
        private = latest.private | left_out.private
        run = _amend(run, ingest, files, git=git, private=private, skipped=list(skipped.values()))
    return _staged(session, run, more_skipped=left_out.skipped)


def _from_stored(session: Session, ref: RunRef, more: RuleOptions, work: Work) -> CopyOut:
    """For a run without a workspace: stages ignored files that were stored with its result."""
    run = session.load_history(ref)
    latest = run.require_result()
    with session.ingest(work) as ingest:
        files = ignored_work.files_of(ingest.read_tree, latest.ignored)
        chosen = ignored_work.matching(files, more)
        root, added = ignored_work.added_to(session.objects.root(latest.tree), chosen, ingest)
        options = latest.options.with_later(more)
        if not added and options == latest.options:
            return _staged(session, run)
        if not added:
            message = f"run {ref.name} has no workspace, and no ignored file that was stored with it matches"
            have = f"it has {paths.listed(sorted(files), 3)}" if files else "none was stored"
            raise InputError("unknown_path", message, have)
        for path in added:
            del files[path]
        staged, left = (
            {each for path in group for each in (path, *paths.parents(path))} for group in (added, files)
        )
        skipped = [item for item in latest.skipped if item.path in left or item.path not in staged]
        moves = {a: b for a, b in latest.moved_away.items() if b not in staged}
        try:
            run = _amend(run, ingest, files, tree=root.id, options=options, skipped=skipped, moved_away=moves)
        except OvertakenError:
            raise _overtaken(ref) from None
    return _staged(session, run)


def _amend(run: RunHistory, ingest: Ingest, ignored: ignored_work.Files, **fields: object) -> RunHistory:
    """Adds a result that is the latest one but for its `ignored` files and `fields`."""
    latest = replace(run.latest, ignored=ignored_work.tree_of(ignored, ingest))
    origin = "elsewhere" if latest.origin == "elsewhere" else "workspace"
    result = replace(latest, origin=origin, parent=latest.number, base=None, marked=[], **fields)
    with ingest.committing() as transaction:
        return transitions.record_result(transaction, ingest.read_tree, run, result)


def _request(session: Session, run: RunHistory, base: bytes, rules: RuleOptions) -> ScanRequest:
    starting = session.load_notes(run.latest.rules) or Rules()
    return copy_request(session.objects.root(base), starting, rules, runs.require_sandbox(run.record).extras)


def _as_if_updated(
    session: Session, ingest: Ingest, run: RunRecord, workspace: Workspace, found: Scan
) -> Scan:
    """Treats the edits that an interrupted follow-up did not get to write as if they were in the workspace.

    Otherwise their absence would look like a change that the run made.
    """
    if not (outdated := runs.require_sandbox(run).outdated):
        return found
    on_disk = TreeTarget(found.read_tree, found.root)
    explained = {
        edit.path
        for edit in outdated
        if (state := on_disk.state(edit.path)) in (edit.old, edit.new, None)
        or workspace.shows_layer_at(edit.path)
        or (workspace.updates_in_place and _is_start_of(session, state, edit.new))
    }
    wanted = {edit.path: edit.new for edit in outdated}
    detail = "it has changed since a follow-up was cut short; save what you need of it, then delete it there"
    unexplained = [SkippedOnDisk(path, SkipReason.UNSTABLE, detail) for path in wanted.keys() - explained]
    root = edited_tree(found.read_tree, found.root, wanted, ingest.add_tree)
    return found._replace(root=root, skipped=sorted(found.skipped + unexplained))


def _is_start_of(session: Session, part: State | None, whole: State | None) -> bool:
    if not (part and whole and part.kind in REGULAR_KINDS and whole.kind in BLOB_KINDS):
        return False
    if session.objects.missing(keys.BLOB, [whole.id]):
        return False
    hasher, remaining = blake3(), part.size
    for piece in BlobReader(session.objects).stream(whole.id):
        hasher.update(piece[:remaining])
        remaining -= min(remaining, len(piece))
    return hasher.digest() == part.id


def _scan_ref(session: Session, ref: StrPath, request: ScanRequest, ingest: Ingest, work: Work) -> Scan:
    from snapstore.operations.exchange import archives

    if isinstance(folder := sources.locate_strictly(session, ref), bytes):
        return session.scan_into(ingest, request._replace(root=folder), work)
    objects, tree = session.objects, sources.complete(session, ref, work)
    private: dict[bytes, int] = {}
    for path, bits in private_bits.private_paths(session, tree).within(objects.read_tree, tree.entry):
        private |= permissions.notes_for_path(path, bits, is_folder=bool(bits & stat.S_IXUSR))
    return archives.scan_stored(tree.entry, request, objects, ingest)._replace(private=private)


def _commit(seen: RunHistory, found: Scan, result: Result, ingest: Ingest, **sandbox: object) -> RunHistory:
    pause.point("out.scanned")
    with Recording(found, ingest).committing() as transaction:
        # This refuses a run that was released meanwhile, since the scan may have seen it half deleted.
        transitions.update_sandbox(transaction, seen.ref, **sandbox)
        return transitions.record_result(transaction, found.read_tree, seen, result)


def _skipped_earlier(latest: Result, deleted: set[bytes], found: Scan) -> list[SkippedPath]:
    """A partial tar says nothing about the paths that were skipped in an earlier one."""
    mentioned = deleted | {item.path for item in found.skipped}
    earlier = (item for item in latest.skipped if not paths.is_within(item.path, mentioned))
    return [item for item in earlier if trees.find(found.read_tree, found.root, item.path) is None]


def _still_there(files: ignored_work.Files, deleted: set[bytes], found: Scan) -> ignored_work.Files:
    """Whoever made a tar or a folder may never have had the ignored files, so lacking one deletes nothing."""
    result = TreeTarget(found.read_tree, found.root)
    return {path: files[path] for path in files if not (paths.is_within(path, deleted) or result.state(path))}


def _added_private(run: RunHistory, base: bytes, found: Scan) -> dict[bytes, int]:
    notes: dict[bytes, int] = {}
    if private := PrivatePaths(found.private):
        read = found.read_tree
        # A fork and a follow-up start with work that their base lacks.
        since = (trees.root_entry(read, tree) for tree in {run.start.tree, base})
        for path, old, new in (item for tree in since for item in differences(read, tree, read, found.root)):
            if old is None and new is not None and (bits := private.bits(path, new.kind)):
                notes |= permissions.notes_for_path(path, bits, is_folder=new.kind is Kind.DIRECTORY)
    return notes


def _lacks_work(read: ReadTree, tree: bytes, base: bytes, result: bytes) -> bool:
    """Whether `tree` lacks any of the changes from `base` to `result`."""
    present = TreeTarget(read, trees.root_entry(read, tree))
    return any(present.state(edit.path) != edit.new for edit in visible(all_edits(read, base, result)))


def _check_not_empty(session: Session, name: str, base: bytes, found: Scan, options: CopyOutOptions) -> None:
    before, after = (
        {entry.name for entry in trees.children(found.read_tree, root) if entry.kind is not Kind.UNREADABLE}
        for root in (session.objects.root(base), found.root)
    )
    if before and before.isdisjoint(after) and not options.allow_empty:
        message = f"the result of run {name} deletes every file of its base; nothing was staged"
        remedy = use("copy_out", "stages it, if you intend that", run=name, allow_empty=True)
        raise InputError("empty_result", message, remedy)


def _staged(
    session: Session, run: RunHistory, read_files: int = 0, *, more_skipped: Iterable[SkippedPath] = ()
) -> CopyOut:
    objects, base = session.objects, session.base_of(run)
    result = run.result.tree if run.result else base
    _, by_apply = edits_to_apply(objects.read_tree, base, result)
    old, new = (sources.stored_view(session, objects.root(tree)) for tree in (base, result))
    skipped = skipped_by_write(by_apply, [*run.latest.skipped, *more_skipped])
    ignored = objects.root(run.latest.ignored) if run.latest.ignored else trees.EMPTY_ROOT
    beside = TreeTarget(objects.read_tree, ignored)
    stored = tuple(item.path for item in skipped if beside.state(os.fsencode(item.path)))
    copied = CopyOut(result.hex(), Diff(old, new), read_files, skipped, stored_ignored=stored)
    return replace(copied, refs=run_info.refs_of(run), commits=run_info.commits_of(run))


def left_behind(ref: RunRef, copied: CopyOut) -> str:
    path = next(item.path for item in copied.skipped if item.incomplete or item.reason == "not_stored")
    return f"the sandbox of run {ref.name} holds work that could not be copied out, at {path}"


def _overtaken(ref: RunRef) -> ConflictError:
    message = f"run {ref.name} was copied out or applied again during this copy-out; nothing was staged"
    return ConflictError("unexpected_result", message, "copy out again if this result is the newer one")


def _two_results(name: str, options: CopyOutOptions) -> ConflictError:
    message = (
        f"run {name} has unapplied work in a result from a folder, ref or tar, which its workspace lacks"
    )
    first = use("apply", "delivers that result first", run=name)
    stop = use("stop", "drops the workspace's own work", run=name, force=True)
    replace_it = use("copy_out", "replaces it", run=name, force=True)
    return ConflictError("two_results", message, first, stop if options.is_last else replace_it)


def _with_way_out(error: SnapstoreError, ref: RunRef, workspace: Workspace) -> MachineError:
    """Gives a full-disk error a better hint: `gc` frees nothing if the run itself has filled the disk."""
    ways: list[Remedy | str] = ["the work is still in the sandbox"]
    ways.append(use("copy_out", "skips large files", run=ref.name, exclude=...))
    if workspace.folder is not None:
        largest = disk.largest_files(workspace.folder, 3)
        in_home, size = max(workspace.home_usage().items(), key=lambda item: item[1], default=(b"", 0))
        if size > sum(size for _, size in largest):
            name = paths.printable(os.path.basename(in_home))
            cause = f"its ~/{name} takes {_mebibytes(size)} and is no part of the work"
            ways[1:] = cause, f"clear {paths.printable(in_home)}", use("copy_out", "then works", run=ref.name)
        else:
            named = ", ".join(f"{paths.printable(path)} ({_mebibytes(size)})" for path, size in largest)
            ways.append(f"or delete them from {paths.printable(workspace.folder)}. The largest: {named}")
    return MachineError(error.kind, error.message, *ways)


def _mebibytes(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"
