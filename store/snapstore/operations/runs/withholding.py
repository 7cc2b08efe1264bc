"""Takes out of a run's tree what a snapshot may hold, but a run must not see.

That is the secrets and the links to dependency folders that Git does not track, what `.cursorignore` lists,
what a monorepo hides in the package that is the project, and in a stored tree also what `.snapignore` lists
by now. The run's notes name those paths, so they count as ignored and not as deleted.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.errors import InputError, os_errors
from snapstore.folder import dependencies, monorepos
from snapstore.folder.ignore import mistakes
from snapstore.folder.ignore.hidden import HiddenRules, lines_below
from snapstore.folder.ignore.rule_files import read_rule_file
from snapstore.folder.ignore.rules import (
    CURSORIGNORE,
    SNAPIGNORE,
    FolderRules,
    RuleBook,
    RuleOptions,
    Rules,
)
from snapstore.folder.ignore.stored_trees import ignored_paths, without
from snapstore.folder.scan.tracked_files import TrackedPaths
from snapstore.history.projects import ProjectRef
from snapstore.lending import linked_paths
from snapstore.objects import paths, trees
from snapstore.objects.ingest import Ingest
from snapstore.objects.trees import Kind, MemoryTrees, TreeEntry
from snapstore.operations.runs import sensitive_paths
from snapstore.remedies import use
from snapstore.session import Session
from snapstore.work import Work

if TYPE_CHECKING:
    from snapstore.operations.runs.run_base import Start


class Earlier(NamedTuple):
    """The run that a follow-up, a fork or a task goes on from."""

    base: TreeEntry
    """Whatever the run has added to this tree is its own, and is not hidden from it."""
    has_seen_base: bool = True


def applied(
    session: Session,
    project: ProjectRef,
    start: "Start",
    flags: RuleOptions,
    earlier: Earlier | None,
    work: Work,
    ingest: Ingest | None,
    *,
    reports_secrets: bool = True,
) -> "Start":
    """Raises if a rule that is meant to hide something cannot work.

    Without `reports_secrets`, it reads no file that the run gets whatever that holds.
    """
    read, root, notes = start.view.read_tree, start.view.root, start.notes
    is_sent = partial(_is_sent, RuleBook(Rules(RuleOptions(exclude=flags.include))), tracking(project, notes))
    found = sensitive_paths.search(
        session, project, start.view, work, is_exempt=None if reports_secrets else is_sent
    )
    folders = {b"", *notes.folders}
    present = notes.without_git()
    if start.scan is None:
        below = trees.walk_without_files(read, root)
        folders |= {path for path, entry in below if entry.kind is Kind.DIRECTORY}
        present = read_rules(project.folder, folders, SNAPIGNORE, flags)
    folders |= {above for above, name in map(paths.split, found.protected or ()) if name == CURSORIGNORE}
    cursors = read_rules(project.folder, folders, CURSORIGNORE, replace(flags, exclude=()))
    mistakes.refuse_doubtful(project.folder, present, SNAPIGNORE)
    mistakes.refuse_doubtful(project.folder, cursors, CURSORIGNORE)
    above = _rules_of_monorepo(project.folder, replace(flags, exclude=()), present, cursors)
    unapplied = HiddenRules(cursors, *above) if start.scan else HiddenRules(present, cursors, *above)
    withheld = {path for rules in unapplied.sets for path in ignored_paths(read, root, rules)}
    secrets = {path: reason for path, reason in found.secrets.items() if not paths.is_within(path, withheld)}
    # All that a revision holds is tracked.
    secrets = {} if notes.revision else {path: secrets[path] for path in secrets if not is_sent(path)}
    if not notes.revision:
        links = _dependency_links(project, start, found.outward_links or ())
        withheld |= {path for path in links if not (is_sent(path) or paths.is_within(path, withheld))}
    if earlier is not None:
        in_base = partial(trees.find, session.objects.read_tree, earlier.base)
        if earlier.has_seen_base:
            secrets = {
                path: secrets[path] for path in secrets if in_base(path) != trees.find(read, root, path)
            }
        if start.scan is None:
            withheld = set(filter(in_base, withheld))
            secrets = {path: secrets[path] for path in secrets if in_base(path) and not earlier.has_seen_base}
    start = start._replace(
        hidden=HiddenRules(notes, present, cursors, *above), secrets_left_out=secrets, searched=found
    )
    if not (withheld := withheld | secrets.keys()):
        return start
    memory = MemoryTrees(read)
    root = without(read, root, withheld, (ingest or memory).add_tree)
    options = notes.options.with_later(RuleOptions(withheld=tuple(sorted(withheld))))
    view = start.view._replace(root=root, read_tree=memory.read)
    return start._replace(view=view, notes=replace(notes, options=options))


def _rules_of_monorepo(project: bytes, flags: RuleOptions, present: Rules, cursors: Rules) -> list[Rules]:
    """Those of the folders above a package, rewritten to come before its own, which may make exceptions."""
    if (root := monorepos.root_of(project)) is None:
        return []
    package, found = project[len(root) + 1 :], []
    folders = [b"", *sorted(paths.parents(package))]
    for name, own in ((SNAPIGNORE, present), (CURSORIGNORE, cursors)):
        mistakes.refuse_doubtful(root, rules := read_rules(root, folders, name, flags), name)
        lines = [
            moved
            for folder, line in HiddenRules(rules).lines()
            for moved in lines_below(line, package[len(folder) :].strip(b"/"))
        ]
        if lines:
            lines += (line for folder, line in HiddenRules(Rules(flags, own.folders)).lines() if not folder)
            found.append(Rules(flags, own.folders | {b"": FolderRules(snapignore=b"\n".join(lines))}))
    return found


def _dependency_links(project: ProjectRef, start: "Start", outward: Collection[bytes]) -> Iterator[bytes]:
    """The rule `node_modules/` matches no link. Left in the tree, one would dangle or be written through."""
    read, root, book = start.view.read_tree, start.view.root, RuleBook(start.notes)
    at_top = (entry.name for entry in trees.children(read, root) if entry.kind is Kind.SYMLINK)
    for link in {*outward, *at_top}:
        is_ignored = bool(book.ignoring_pattern(link, True))
        if linked_paths.leads_to_dependencies(project.folder, link, is_ignored_as_folder=is_ignored):
            target = os.path.relpath(os.path.realpath(os.path.join(project.folder, link)), project.folder)
            if link in outward or not trees.find(read, root, target):
                yield link
    # A `.venv` file leads to the original environment as a link would.
    if (entry := trees.find(read, root, b".venv")) and entry.kind is Kind.FILE:
        environment = dependencies.redirected_environment(os.path.join(project.folder, b".venv"))
        if environment and project.folder not in paths.parents(environment):
            yield b".venv"


def _is_sent(included: RuleBook, is_tracked: Callable[[bytes, bool], bool], path: bytes) -> bool:
    return bool(included.ignoring_pattern(path, False)) or is_tracked(path, False)


def tracking(project: ProjectRef, rules: Rules) -> Callable[[bytes, bool], bool]:
    """Tells whether Git tracks a file, or anything in a folder. An unreadable index tracks nothing."""
    index_of, nested = cache(partial(TrackedPaths, project.folder)), set(rules.nested_work_trees())

    def is_tracked(path: bytes, is_folder: bool) -> bool:
        work_tree = next((above for above in paths.parents(path) if above in nested), b"")
        with suppress(InputError, OSError):
            return bool(index_of(work_tree).at(path, is_folder))
        return False

    return is_tracked


def read_rules(project: bytes, folders: Iterable[bytes], name: bytes, flags: RuleOptions) -> Rules:
    """The project's files of that name in `folders`, each taken for a `.snapignore`."""
    found = {}
    for folder in () if flags.no_ignore else folders:
        path = paths.join(folder, name)
        whole_path = os.path.join(project, path)
        if os.path.exists(whole_path):
            with os_errors("cannot read", whole_path):
                found[folder] = FolderRules(
                    snapignore=read_rule_file(None, whole_path, path, follow_link=True)
                )
    return Rules(flags, found)


def as_skipped(project: bytes, notes: Rules, skipped: list[SkippedOnDisk]) -> list[SkippedOnDisk]:
    """Adds the withheld paths to what a scan of the project has skipped, so that they can be lent too."""
    known = {item.path for item in skipped}
    return skipped + [
        SkippedOnDisk(path, SkipReason.IGNORED, "", os.path.isdir(whole) and not os.path.islink(whole))
        for path in notes.options.withheld
        if path not in known and os.path.lexists(whole := os.path.join(project, path))
    ]


def refuse_if_changed(session: Session, name: str, base: bytes, result: bytes, start: "Start") -> None:
    """The next run cannot have a hidden file, and so could not deliver the changes of run `name` to it."""
    read, roots = session.objects.read_tree, [session.objects.root(tree) for tree in (base, result)]
    for path in start.notes.options.withheld:
        old, new = (trees.find(read, root, path) for root in roots)
        if old and new and old != new:
            message = f"run {name} has changes to {paths.printable(path)}, which is hidden from runs now"
            raise InputError("usage", message, use("apply", "delivers them; do that first", run=name))
