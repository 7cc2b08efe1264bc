"""Restore: makes an existing folder match a tree, after logging what it holds."""

import os
from collections.abc import Iterable

from msgspec.structs import replace

from snapstore.compare.edits import Edit, edited_tree, edits_from, screened
from snapstore.compare.skipped import SkippedPath, SkipReason, worth_telling
from snapstore.compare.tree_diff import PathFilter, differences
from snapstore.errors import InputError
from snapstore.folder.ignore import repositories
from snapstore.folder.ignore.rules import RuleOptions, Rules
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.history import refs
from snapstore.history.projects import ProjectRef
from snapstore.history.refs import Named
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects import exact, paths, trees
from snapstore.objects.trees import MemoryTrees
from snapstore.operations.snapshots import private_bits, sources
from snapstore.operations.writes import restore_points
from snapstore.operations.writes.folder_transaction import writing
from snapstore.operations.writes.write_plans import WriteOptions, conflicts_of
from snapstore.remedies import use_option
from snapstore.results.diff import Diff, TreeView, path_filter
from snapstore.results.entries import skipped_by_write
from snapstore.results.writes import ConflictError, Restored
from snapstore.session import Session, StrPath
from snapstore.work import Work


def restore(
    session: Session,
    project: ProjectRef,
    ref: StrPath,
    to: bytes | None,
    options: RuleOptions,
    expect: str | None,
    how: WriteOptions,
    work: Work,
) -> Restored:
    tree = sources.complete(session, ref, work)
    if tree.sub_path and to is None:
        elsewhere = use_option("restores it elsewhere", to=...)
        part = use_option("restores that part of the whole tree in place", paths=[os.fsdecode(tree.sub_path)])
        raise InputError("usage", f"{ref} is only a part of a tree", elsewhere, part)
    folder = to or project.folder
    notes = session.load_notes(refs.rules_of(session.objects, project, tree))
    if notes is not None and not tree.sub_path:
        options = RuleOptions(notes.options.exclude, withheld=notes.options.withheld).with_later(options)
    elif notes is None:
        # The tree may lack an ignored file that Git tracks only because it was recorded without those.
        options = RuleOptions(options.exclude, options.include, options.no_ignore)
    target = sources.stored_view(session, tree.entry)
    with writing(session, project, folder, how, work) as write:
        request = ScanRequest(folder, options, tracked=tree.entry, list_ignored=True)
        if how.dry_run:
            found, rules = session.scan_without_storing(request, work), None
            present = sources.live_view(folder, found)
            only = path_filter(how.paths, present, target)
        else:
            with session.recording(request, work) as recording:
                found = recording.scan
                present = sources.stored_view(session, found.root)._replace(
                    read_tree=found.read_tree, skipped=worth_telling(found.skipped)
                )
                only = path_filter(how.paths, present, target)
                if expect not in (None, present.root.id.hex()):
                    cause = f"{paths.printable(folder)} has changed since the restore was previewed"
                    hint = "try again, to see what it would change now"
                    raise ConflictError("unexpected_result", f"{cause}; nothing was restored", hint)
                rules = recording.store_notes()
                with recording.committing():
                    pass

        edits = edits_from(differences(present.read_tree, present.root, target.read_tree, target.root, only))
        spared = _new_repositories(folder, found, target, notes, tree.sub_path, only)
        edits, once_ignored = restore_points.sparing_ignored(edits, notes or Rules(), tree.sub_path)
        edits, in_repositories = _sparing(edits, spared)
        edits, skipped = screened(edits, links=lambda _: True, protected=True)
        if tree.exact:
            skipped += _missing_git(folder, exact.repository_folders(target.read_tree, tree.exact), only)
        head = notes.git_head if notes and to is None else None
        plan = write.plan(
            edits, private=private_bits.private_paths(session, tree), tighten=True, heads=[head]
        )
        unwritten = Restored(
            id=tree.id.hex(),
            previous=present.root.id.hex(),
            changes=Diff(present, present),
            conflicts=conflicts_of(plan.conflicts, hazards=write.hazards),
            skipped=skipped_by_write(skipped + in_repositories, present.skipped, only),
            ignored=restore_points.ignored_left_behind(folder, found, once_ignored, only),
        )
        write.refuse_hazards(unwritten)
        if plan.steps and not (plan.conflicts or how.dry_run):
            where = "" if folder == project.folder else " in another folder"
            message = f"before restoring {tree.id.hex()[:12]}{where}"
            _, late = restore_points.carry_out(write, plan, Named(found.root.id, rules), message)
            if late:
                unwritten = replace(unwritten, conflicts=conflicts_of([late]))
    if unwritten.conflicts:
        message = f"something is in the way in {paths.printable(folder)}; nothing was restored"
        remedy = use_option("restores other paths", paths=...)
        raise ConflictError("conflict", message, "move it aside", remedy, outcome=unwritten)
    return replace(unwritten, changes=Diff(present, _after(present, plan.steps, target)))


def _missing_git(folder: bytes, repositories: Iterable[bytes], only: PathFilter) -> list[SkippedPath]:
    """A restore writes no `.git`, and must not seem to have brought a deleted one back."""
    wanted = (path for root in repositories if only.selects(path := paths.join(root, b".git")))
    missing = (path for path in wanted if not os.path.lexists(os.path.join(folder, path)))
    return [SkippedPath(path, SkipReason.GIT) for path in missing]


def _new_repositories(
    folder: bytes, found: Scan, target: TreeView, notes: TreeNotes | None, sub_path: bytes, only: PathFilter
) -> set[bytes]:
    """The clones and worktrees that were not there when the target was recorded, unless they are named."""
    new = set()
    for item in found.skipped:
        root, name = paths.split(item.path)
        if name != b".git" or not root or not repositories.is_work_tree(os.path.join(folder, root)):
            continue
        then = trees.find(target.read_tree, target.root, root)
        rules = notes.at(paths.join(sub_path, root)) if notes and not notes.options.no_ignore else None
        was_plain_folder = rules is not None and rules.repository is None
        is_named = any(paths.is_within(path, {root}) for path in only.paths)
        if (then is None or not then.entries_below or was_plain_folder) and not is_named:
            new.add(root)
    return new


def _sparing(edits: list[Edit], roots: set[bytes]) -> tuple[list[Edit], list[SkippedPath]]:
    """Takes out the edits at and below `roots`, and lists the roots that had any."""
    kept, spared = [], set()
    for edit in edits:
        if inside := roots.intersection((edit.path, *paths.parents(edit.path))):
            spared.add(min(inside))
        else:
            kept.append(edit)
    return kept, [SkippedPath(root, SkipReason.REPOSITORY) for root in spared]


def _after(present: TreeView, steps: list[Edit], target: TreeView) -> TreeView:
    """The folder with the steps taken. Its new content is all the target's."""
    memory = MemoryTrees(present.read_tree)
    root = edited_tree(memory.read, present.root, {step.path: step.new for step in steps}, memory.add_tree)
    return TreeView(root, memory.read, target.open)
