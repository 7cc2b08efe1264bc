"""Copy-out: records a workspace as a run's result."""

import os
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from snapstore import pause
from snapstore.compare.skipped import SkippedPath, SkipReason
from snapstore.errors import InputError, MachineError
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.scanner import Scan, ScanRequest
from snapstore.folder.write.reset import usual_mode
from snapstore.history import log, pool, runs
from snapstore.history.projects import ProjectRef
from snapstore.history.runs import RunRecord
from snapstore.objects import paths
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, TreeEntry, children, find
from snapstore.operations import sources, staging
from snapstore.operations.session import Recording, Session, StrPath
from snapstore.results.diff import Diff
from snapstore.results.entries import Skipped
from snapstore.results.runs import CopyOut
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.operations.archives import Incoming


def workspace_request(
    session: Session, folder: bytes, base: bytes, rules: bytes | None, more: RuleOptions, *, in_store: bool
) -> ScanRequest:
    if in_store and (os.path.realpath(folder) != folder or not os.path.isdir(folder)):
        message = f"the workspace {os.fsdecode(folder)} has been deleted or replaced"
        raise InputError(
            "missing_folder",
            message,
            "`snap out --from DIR` takes another folder, and `snap stop --force` gives up on this one",
        )
    starting = session.load_rules(rules) or Rules()
    options = starting.options.with_later(more)
    return ScanRequest(
        folder,
        options,
        tracked=session.objects.root(base),
        earlier_rules=Rules(options, starting.folders),
        is_copy=True,
        usual_mode=usual_mode(folder) if in_store else None,
    )


def require_sandbox(run: RunRecord) -> runs.Sandbox:
    if run.sandbox is None:
        hint = f"`snap diff --run {run.name}` shows what it staged; `snap in` starts a new run"
        raise InputError("released", f"run {run.name} no longer has a sandbox", hint)
    return run.sandbox


class Source(NamedTuple):
    """Where a result comes from, if not from the run's own workspace. At most one is given."""

    folder: bytes | None = None
    tree: TreeEntry | None = None
    tar: "Incoming | None" = None


def source_named(session: Session, ref: StrPath, work: Work) -> Source:
    located = sources.locate(session, ref)
    if isinstance(located, bytes):
        return Source(folder=located)
    return Source(tree=sources.complete(session, ref, work).entry)


def _scan(
    session: Session, run: RunRecord, source: Source, options: RuleOptions, ingest: Ingest, work: Work
) -> tuple[Scan, int]:
    """Also returns the bytes that went to and from a remote sandbox."""
    objects = session.objects
    folder = source.folder or pool.workspace_of(objects.layout, run)
    if source.tar is None and source.tree is None and folder is not None:
        in_store = require_sandbox(run).slot is not None and source.folder is None
        request = workspace_request(session, folder, run.base, run.rules, options, in_store=in_store)
        return session.scan_into(ingest, request, work), 0
    from snapstore.operations import archives

    request = workspace_request(session, b"", run.base, run.rules, options, in_store=False)
    if source.tar is not None:
        return archives.scan_tar(source.tar, request, work, objects, ingest), 0
    if source.tree is not None:
        return archives.scan_stored(source.tree, request, objects, ingest), 0
    if (slot := pool.remote_slot(run)) is None:
        hint = "name its result with `--from` or `--tar`"
        raise InputError("usage", f"run {run.name} has no workspace", hint)
    from snapstore.sandbox.guest import connection, fetch

    remote = connection.awake(objects.layout, slot)
    return fetch.scan_guest(remote, request, objects, ingest, work), remote.moved_bytes


def copy_out(
    session: Session,
    project: ProjectRef,
    run: RunRecord,
    source: Source,
    options: RuleOptions,
    allow_empty: bool,
    work: Work,
    *,
    unless_untouched: bool = False,
) -> CopyOut:
    require_sandbox(run)
    options = run.out_options.with_later(options)
    with Ingest(session.objects, work) as ingest:
        found, moved_bytes = _scan(session, run, source, options, ingest, work)
        if unless_untouched and found.root.id in (run.start, run.base):
            return _staged(session, run)
        if not allow_empty and _keeps_nothing(found, session.objects.root(run.base)):
            message = f"the result of run {run.name} keeps no path of its base; nothing was staged"
            raise InputError(
                "empty_result", message, f"if that is meant: `snap out --run {run.name} --allow-empty`"
            )
        pause.point("out.scanned")
        with Recording(found, ingest).committing() as transaction:
            number, run = run.number, runs.load_run(transaction, project, run.name)
            # If it was released during the scan, the scan may have seen it half deleted or reused.
            if run.number != number:
                run.sandbox = None
            require_sandbox(run)
            run.result, run.out_options, run.delivered = found.root.id, options, False
            run.result_is_foreign = source != Source()
            run.skipped = _still_omitted(run, source, found) + [
                SkippedPath(o.path, o.reason, o.detail)
                for o in found.skipped
                if o.reason not in (SkipReason.IGNORED, SkipReason.UNUSUAL_MODE)
            ]
            staging.count_pending(found.read_tree, run)
            run.settled = run.settled and run.pending == 0
            runs.save_run(transaction, project, run)
            log.append(
                transaction, project, "copy_out", run.result, rules=run.rules, labels=run.labels, run=run.name
            )
    return _staged(session, run, found.read_files, moved_bytes)


def _still_omitted(run: RunRecord, source: Source, found: Scan) -> list[SkippedPath]:
    """A partial tar says nothing of what an earlier one brought and had left out."""
    if source.tar is None or source.tar.onto is None:
        return []
    settled = {*source.tar.deleted, *(item.path for item in found.skipped)}
    earlier = (item for item in run.skipped if not paths.is_within(item.path, settled))
    return [item for item in earlier if find(found.read_tree, found.root, item.path) is None]


def last_copy_out(
    session: Session, project: ProjectRef, run: RunRecord, allow_empty: bool, force: bool, work: Work
) -> CopyOut:
    """Before a release. What is staged from elsewhere stands, unless the workspace has work of its own."""
    require_sandbox(run)
    workspace = pool.workspace_of(session.objects.layout, run)
    if workspace is None and not pool.remote_slot(run):
        return _staged(session, run)
    try:
        untouched = run.result_is_foreign
        return copy_out(
            session, project, run, Source(), RuleOptions(), allow_empty, work, unless_untouched=untouched
        )
    except (InputError, MachineError) as error:
        # With `force`, a workspace that is gone, or whose files cannot be fetched, is given up on.
        is_gone = workspace is not None and not os.path.isdir(workspace)
        if not (force and (is_gone or error.kind in ("sandbox_gone", "transfer_failed"))):
            raise
        staged = _staged(session, run)
        lost = [Skipped(".", "unreadable", error.message)] if error.kind == "transfer_failed" else []
        return replace(staged, skipped=(*lost, *staged.skipped))


def _staged(session: Session, run: RunRecord, read_files: int = 0, moved_bytes: int = 0) -> CopyOut:
    objects, result = session.objects, run.result or run.base
    _, skipped = staging.edits_between(objects.read_tree, run.base, result)
    old, new = (sources.stored_view(session, objects.root(tree)) for tree in (run.base, result))
    return CopyOut(
        result.hex(), Diff(old, new), read_files, staging.skipped_paths(skipped, run.skipped), moved_bytes
    )


def _keeps_nothing(found: Scan, base: TreeEntry | None) -> bool:
    before, after = (
        {entry.name for entry in children(found.read_tree, root) if entry.kind is not Kind.UNREADABLE}
        for root in (base, found.root)
    )
    return bool(before) and before.isdisjoint(after)
