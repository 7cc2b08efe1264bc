"""What several commands tell about errors, and about the paths that they left out."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from snapstore import Conflict, ConflictError, Notice, Skipped, SnapstoreError
from snapstore_cli import exits
from snapstore_cli.output import documents, text
from snapstore_cli.output.console import Console

if TYPE_CHECKING:
    from snapstore import Namespace, Tree

_MOST_LISTED = 20
_MOST_IN_A_LINE = 5
_EXPLANATIONS = {
    "extended_attributes": "kept, but without its extended attributes",
    "git": "Git's own data, which only an exact snapshot keeps and only its checkout writes",
    "ignored": "ignored",
    "link": "a link",
    "newly_ignored": "ignored by a rule that the run added",
    "not_stored": "only in the sandbox",
    "outside_project": "outside the project",
    "protected": "protected, see --allow-protected",
    "repository": "a Git repository that was added since; name it after `--` to restore it too",
    "rule_lifted": "ignored when the run started, but no longer",
    "set_id_bits": "written without its setuid and setgid bits, since root would own it",
    "special_file": "a FIFO, socket or device",
    "submodule": "a submodule",
    "worktree": "another Git worktree, whose files the branch lacks",
    "store": "the store itself",
    "unreadable": "could not be read",
    "unstable": "could not be read",
}
_CONFLICTS = {
    "added_both": "added on both sides",
    "changed_both": "changed on both sides",
    "changed_meanwhile": "changed just now",
    "deleted_here": "deleted here, but would be edited",
    "deleted_there": "edited here, but would be deleted",
    "edited_both": "edited on both sides",
    "in_the_way": "something of yours is in the way",
    "marked": "written with conflict markers",
    "move_blocked": "would be moved, but its new path has a conflict",
    "name_folded": "this file system takes it for another name",
    "parent_is_file": "a folder above it is a file here",
    "parent_is_link": "a folder above it is a link here",
    "unreadable": "cannot be read here",
}


def conflict_explanation(conflict: Conflict) -> str:
    if conflict.can_accept:
        return text.safe(conflict.detail)
    if conflict.moved_to and conflict.reason != "move_blocked":
        return f"edited here, but would be moved to {text.safe(conflict.moved_to)}"
    return _CONFLICTS[conflict.reason]


def conflict_table(conflicts: Iterable[Conflict]) -> Iterator[str]:
    return path_table([(conflict.path, conflict_explanation(conflict)) for conflict in conflicts])


def report_error(console: Console, error: SnapstoreError, *, as_json: bool) -> int:
    """Returns the exit code that goes with it."""
    if as_json:
        with suppress(OSError):
            console.print_json(documents.error(error))
    conflicts = error.conflicts if isinstance(error, ConflictError) else ()
    # The message has one conflict's sentence already. In a list of paths, each needs its row all the same.
    unsaid = [
        item
        for item in conflicts
        if not (item.detail and item.detail in error.message and (item.path == "." or len(conflicts) == 1))
    ]
    console.tell(
        f"{console.paint_notice('red', 'error:')} {text.clipped(text.safe(error.message))}",
        *conflict_table(unsaid),
        console.hint(error.command_hint),
    )
    return exits.for_error(error)


def explanation(item: Skipped) -> str:
    said = _EXPLANATIONS.get(item.reason, item.reason)
    return f"{said}: {text.safe(item.detail)}" if item.detail else said


def path_table(rows: Sequence[tuple[str, str]]) -> Iterator[str]:
    """Paths with a remark each. A long list is cut short."""
    shown = [(text.safe(path), remark) for path, remark in rows[:_MOST_LISTED]]
    column = min(max((text.width(path) for path, _ in shown), default=0), 60)
    lines = (f"  {text.padded(path, column)}   {remark}".rstrip() for path, remark in shown)
    return text.cut_short(map(text.clipped, lines), len(rows), _MOST_LISTED)


def tell_warnings(console: Console, warnings: Iterable[str]) -> None:
    every = list(warnings)
    for warning in every[:_MOST_LISTED]:
        console.warn(warning)
    if len(every) > _MOST_LISTED:
        console.tell(f"and {text.count(len(every) - _MOST_LISTED, 'more warning')}")


def tell_notices(console: Console, notices: Sequence[Notice]) -> None:
    """For those that are not part of the command's result, and so must be added to its JSON document."""
    console.notices += notices
    tell_warnings(console, (item.message for item in notices))


def how_to_apply_held_back(run: str) -> str:
    return (
        f"`snap apply {run}` applies links with `--allow-links`, and protected paths with `--allow-protected`"
    )


def tell_left_behind(console: Console, ignored: Sequence[str]) -> None:
    if ignored:
        console.notice(f"Ignored, so never recorded and left as they are: {in_a_line(ignored)}")


def in_a_line(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - _MOST_IN_A_LINE:,} more" if len(paths) > _MOST_IN_A_LINE else ""
    return text.safe(", ".join(paths[:_MOST_IN_A_LINE])) + more


def tell_skipped(console: Console, skipped: Iterable[Skipped]) -> None:
    by_design: list[tuple[str, str]] = []
    missing: list[tuple[str, str]] = []
    ignored = []
    for item in skipped:
        if item.reason == "ignored" and not item.incomplete:
            ignored.append(item.path)
        else:
            (missing if item.incomplete else by_design).append((item.path, explanation(item)))
    if ignored:
        ignored.sort(key=lambda path: path.count("/"))
        console.notice(f"New but ignored, so not in the result: {in_a_line(ignored)}")
    if by_design:
        console.notice(f"Skipped {text.count(len(by_design), 'path')}:", *path_table(by_design))
    if missing:
        console.warn(f"the result is incomplete at {text.count(len(missing), 'path')}", *path_table(missing))


def report_skipped(console: Console, skipped: Sequence[Skipped]) -> int:
    """Returns the exit code that goes with them."""
    tell_skipped(console, skipped)
    return exits.for_skipped(skipped)


def report_stored(console: Console, space: "Namespace", tree: "Tree") -> int:
    """Prints the id of a tree that a namespace has just logged, and returns the exit code."""
    document = {"id": tree.id, "namespace": space.name, "files": tree.files, "bytes": tree.bytes}
    console.result({**document, "skipped": tree.skipped}, [tree.id], page=False)
    return report_skipped(console, tree.skipped)
