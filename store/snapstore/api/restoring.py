"""Restore: makes an existing folder match a tree, after logging what it holds."""

import os
from collections.abc import Iterable

from snapstore.api import sources, staging
from snapstore.api.applying import conflicts_of
from snapstore.api.diff import Diff, TreeView, path_filter
from snapstore.api.interrupted import refuse_if_interrupted
from snapstore.api.outcomes import ConflictError, Restored
from snapstore.api.session import Session, StrPath
from snapstore.api.writing import writing
from snapstore.compare.edits import Edit, edited_tree, edits_from, is_folder, screened
from snapstore.compare.tree_diff import differences
from snapstore.errors import InputError
from snapstore.folder.journal import Purpose
from snapstore.folder.rules import RuleBook, RuleOptions, Rules
from snapstore.folder.scanner import ScanRequest
from snapstore.history import log, refs
from snapstore.history.projects import ProjectRef
from snapstore.objects import names
from snapstore.objects.trees import MemoryTrees
from snapstore.work import Work


def restore(
    session: Session,
    project: ProjectRef,
    ref: StrPath,
    to: bytes | None,
    paths: Iterable[StrPath],
    options: RuleOptions,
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
                present_rules = recording.store_rules()
                with recording.committing() as transaction:
                    message = f"before restoring {tree.entry.id.hex()[:12]}"
                    log.append(
                        transaction, project, "restore", present.root.id, rules=present_rules, message=message
                    )

        edits = edits_from(differences(present.read_tree, present.root, target.read_tree, target.root, only))
        edits, remarks = screened(_sparing_ignored(edits, rules, tree.sub_path), links=True, protected=True)
        plan = write.plan(edits)
        conflicts = plan.conflicts
        if not conflicts and not dry_run and plan.steps:
            late = write.carry_out(plan, Purpose("restore", project.folder, project.id))
            conflicts = [late] if late else []
    omitted = ((os.fsencode(item.path), item.reason, item.detail) for item in present.skipped)
    outcome = Restored(
        id=tree.entry.id.hex(),
        previous=present.root.id.hex(),
        changes=Diff(present, present if conflicts else _after(present, plan.steps, target)),
        conflicts=conflicts_of(conflicts),
        skipped=staging.skipped_paths(remarks, omitted, only),
    )
    if conflicts:
        message = f"something is in the way in {os.fsdecode(folder)}; nothing was restored"
        raise ConflictError(
            "conflict", message, "move it aside, or restore other paths with `-- PATH`", outcome
        )
    return outcome


def _sparing_ignored(edits: list[Edit], rules: Rules, sub_path: bytes) -> list[Edit]:
    """What the snapshot's own rules ignored is missing from it for that reason, not because it was absent."""
    book = RuleBook(rules)
    return [
        edit
        for edit in edits
        if edit.new is not None
        or not book.ignoring_pattern(names.join(sub_path, edit.path), is_folder(edit.old))
    ]


def _after(present: TreeView, steps: list[Edit], target: TreeView) -> TreeView:
    """The folder with the steps taken. Its new content is all the target's."""
    memory = MemoryTrees(present.read_tree)
    root = edited_tree(memory.read, present.root, {step.path: step.new for step in steps}, memory.add_tree)
    return TreeView(root, memory.read, target.open)
