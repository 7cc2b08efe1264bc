"""Restore: makes an existing folder match a tree, after logging what it holds."""

import os
import stat
from collections.abc import Iterable

from msgspec.structs import replace

from snapstore.compare.edits import Edit, edited_tree, edits_from, is_folder, screened
from snapstore.compare.plan import Plan
from snapstore.compare.tree_diff import differences
from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleBook, RuleOptions, Rules
from snapstore.folder.scan.scanner import ScanRequest
from snapstore.folder.write.journal import Purpose
from snapstore.history import log, refs
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.objects import paths
from snapstore.objects.trees import MemoryTrees
from snapstore.operations import sources, staging
from snapstore.operations.apply import conflicts_of
from snapstore.operations.folder_transaction import writing
from snapstore.operations.interrupted import refuse_if_interrupted
from snapstore.operations.session import Session, StrPath
from snapstore.results.diff import Diff, TreeView, path_filter
from snapstore.results.writes import ConflictError, Restored
from snapstore.work import Work


def restore(
    session: Session,
    project: ProjectRef,
    ref: StrPath,
    to: bytes | None,
    paths: Iterable[StrPath],
    options: RuleOptions,
    expect: str | None,
    dry_run: bool,
    work: Work,
) -> Restored:
    tree = sources.complete(session, ref, work)
    if tree.sub_path and to is None:
        hint = f"give `--to DIR`, or restore that part in place with `-- {os.fsdecode(tree.sub_path)}`"
        raise InputError("usage", f"{ref} is only a part of a tree", hint)
    folder = to or project.folder
    rules = session.load_rules(refs.rules_of(session.objects, project, tree)) or Rules()
    if not tree.sub_path:
        options = RuleOptions(exclude=rules.options.exclude).with_later(options)
    target = sources.stored_view(session, tree.entry)
    with writing(session, folder, work, dry_run=dry_run) as write:
        refuse_if_interrupted(session, folder)
        request = ScanRequest(folder, options, tracked=tree.entry)
        if dry_run:
            present = sources.live_view(folder, session.look(request, work))
            only = path_filter(paths, present, target)
        else:
            with session.recording(request, work) as recording:
                present = sources.stored_view(session, recording.scan.root)._replace(
                    read_tree=recording.scan.read_tree,
                    skipped=sources.live_view(folder, recording.scan).skipped,
                )
                only = path_filter(paths, present, target)
                _check_expected(folder, present, expect)
                present_rules = recording.store_rules()
                with recording.committing() as transaction:
                    message = f"before restoring {tree.entry.id.hex()[:12]}"
                    point = log.append(
                        transaction, project, "restore", present.root.id, rules=present_rules, message=message
                    )

        edits = edits_from(differences(present.read_tree, present.root, target.read_tree, target.root, only))
        edits, remarks = screened(_sparing_ignored(edits, rules, tree.sub_path), links=True, protected=True)
        plan = write.plan(edits)
        conflicts = plan.conflicts
        if not conflicts and not dry_run and plan.steps:
            _keep_private_files_private(session, project, point, plan, tree.entry.id)
            late = write.carry_out(plan, Purpose("restore", project.folder, project.id))
            conflicts = [late] if late else []
    outcome = Restored(
        id=tree.entry.id.hex(),
        previous=present.root.id.hex(),
        changes=Diff(present, present if conflicts else _after(present, plan.steps, target)),
        conflicts=conflicts_of(conflicts),
        skipped=staging.skipped_paths(remarks, present.skipped, only),
    )
    if conflicts:
        message = f"something is in the way in {os.fsdecode(folder)}; nothing was restored"
        raise ConflictError(
            "conflict", message, "move it aside, or restore other paths with `-- PATH`", outcome
        )
    return outcome


def _check_expected(folder: bytes, present: TreeView, expect: str | None) -> None:
    if expect is not None and present.root.id.hex() != expect:
        message = f"{os.fsdecode(folder)} has changed since the list was made; nothing was restored"
        raise ConflictError("unexpected_result", message, "run `snap restore` again to see the new list")


def _keep_private_files_private(
    session: Session, project: ProjectRef, point: LogRecord, plan: Plan, target: bytes
) -> None:
    """A tree has no permission bits, so a restore point notes those of the private paths that it removes."""
    private = {
        step.path: step.old.permissions
        for step in plan.steps
        if step.old and step.old.permissions is not None and not step.old.permissions & stat.S_IROTH
    }
    with session.objects.database.writing() as transaction:
        entries = log.newest_first(transaction, project)
        noted = next(
            (entry.permissions for entry in entries if entry.tree == target and entry.permissions), {}
        )
        if private:
            transaction.save(log.entry_key(project, point.number), replace(point, permissions=private))
    for position, step in enumerate(plan.steps):
        if step.path in noted and step.new is not None and step.new.permissions is None:
            plan.steps[position] = replace(step, new=replace(step.new, permissions=noted[step.path]))


def _sparing_ignored(edits: list[Edit], rules: Rules, sub_path: bytes) -> list[Edit]:
    """What the snapshot's own rules ignored is missing from it for that reason, not because it was absent."""
    book = RuleBook(rules)
    return [
        edit
        for edit in edits
        if edit.new is not None
        or not book.ignoring_pattern(paths.join(sub_path, edit.path), is_folder(edit.old))
    ]


def _after(present: TreeView, steps: list[Edit], target: TreeView) -> TreeView:
    """The folder with the steps taken. Its new content is all the target's."""
    memory = MemoryTrees(present.read_tree)
    root = edited_tree(memory.read, present.root, {step.path: step.new for step in steps}, memory.add_tree)
    return TreeView(root, memory.read, target.open)
