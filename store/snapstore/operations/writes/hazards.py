"""Finds the reasons not to write a plan that has no conflict of content. The user can accept each."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import chain, islice
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from snapstore.compare.edits import Edit, State, has_kind, is_folder
from snapstore.compare.plan import Plan, Target
from snapstore.compare.skipped import SkippedOnDisk, SkipReason
from snapstore.folder.ignore import git_head
from snapstore.folder.ignore.git_head import GitHead
from snapstore.folder.ignore.rules import GITIGNORE, SNAPIGNORE, RuleBook, Rules
from snapstore.folder.scan.request import Scan
from snapstore.objects import paths
from snapstore.objects.blobs import BlobReader
from snapstore.objects.trees import REGULAR_KINDS, Kind
from snapstore.sandbox import secrets

HazardReason: TypeAlias = Literal[
    "conflict_markers",
    "database_log",
    "discards_uncommitted",
    "exposes_ignored",
    "forgotten_entries",
    "includes_uncommitted",
    "left_history",
    "needs_skipped",
    "other_branch",
    "related_run",
    "stored_form",
    "unfinished_merge",
    "unknown_author",
]

WHOLE_WRITE = b"."

_RULE_FIELDS = {GITIGNORE: "gitignore", SNAPIGNORE: "snapignore"}
_MOST_FILES_SEARCHED = 10_000
_SQLITE_HEADER = b"SQLite format 3\0"


class Hazard(NamedTuple):
    reason: HazardReason
    path: bytes
    detail: str
    cause: bytes | None = None
    """The path whose edit is to blame, if that is not `path`."""


def other_branch(plan: Plan, folder: bytes, heads: Iterable[GitHead | None]) -> Iterator[Hazard]:
    """For the first of `heads` that the project has left."""
    known = [head for head in heads if head]
    if not (plan.steps and known and (now := git_head.head_of(folder))):
        return
    for then in (head for head in known if head.branch != now.branch):
        commits = {then.commit, git_head.tip_of(folder, then.branch.encode())}
        if now.commit not in (commits - {None} or {None}):
            yield Hazard("other_branch", WHOLE_WRITE, f"the project was on {then}, and is on {now} now")
            return


def database_logs(plan: Plan, folder: bytes, target: Target, blobs: BlobReader) -> Iterator[Hazard]:
    """A log belongs to the database beside it, and may hold its latest rows."""
    written = {step.path for step in plan.steps}
    combined = plan.merged | {conflict.path for conflict in plan.conflicts}
    for step in plan.steps:
        above, name = paths.split(step.path)
        for suffix in (b"-wal", b"-journal"):
            log = step.path + suffix
            if name + suffix not in target.names_in(above) or log in written:
                continue
            # SQLite can keep a finished journal, either emptied or with its header zeroed.
            is_hot = suffix == b"-wal" or _beginning(folder, log)[:1] not in (b"", b"\0")
            new = step.new if step.old is None and step.new and step.new.kind in REGULAR_KINDS else None
            new = None if step.path in combined else new
            header = next(blobs.stream(new.id), b"") if new else _beginning(folder, step.path)
            if is_hot and header.startswith(_SQLITE_HEADER):
                detail = f"{paths.printable(log)} belongs to the database that is here now"
                yield Hazard("database_log", step.path, detail)


def _beginning(folder: bytes, path: bytes) -> bytes:
    whole_path = os.path.join(folder, path)
    with suppress(OSError), open(os.open(whole_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        return file.read(len(_SQLITE_HEADER)) or b""
    return b""


def is_rule_file(path: bytes) -> bool:
    return paths.split(path)[1] in _RULE_FIELDS


def rules_after(rules: Rules, steps: Iterable[Edit], read: Callable[[bytes], bytes]) -> Rules:
    folders = dict(rules.folders)
    for step in steps:
        folder, name = paths.split(step.path)
        if name in _RULE_FIELDS:
            text = read(step.new.id) if step.new and step.new.kind in REGULAR_KINDS else None
            folders[folder] = replace(folders.get(folder, rules.at(folder)), **{_RULE_FIELDS[name]: text})
    return replace(rules, folders=folders)


def exposed_files(
    plan: Plan,
    folder: bytes,
    scan: Callable[[], Scan],
    read: Callable[[bytes], bytes],
    moved_to: Callable[[bytes], bytes | None],
) -> Iterator[Hazard]:
    """Any ignored path whose rule file or folder moves away. Where rules are only edited, just secrets."""
    rule_steps = [step for step in plan.steps if is_rule_file(step.path)]
    if not rule_steps:
        return
    found, written = scan(), {step.path for step in plan.steps}
    before, after = RuleBook(found.rules), RuleBook(rules_after(found.rules, rule_steps, read))
    arrivals = {paths.split(step.path)[1] for step in rule_steps if step.old is None}
    removed = {step.path for step in plan.steps if step.new is None}
    moved = {s.path for s in rule_steps if s.new is None and paths.split(s.path)[1] in arrivals}

    @cache
    def moved_out_of() -> set[bytes]:
        return {parent for path in removed if moved_to(path) for parent in paths.parents(path)}

    def is_left_behind(parent: bytes, rule_file: bytes) -> bool:
        loses_rule = rule_file in removed and rule_file.startswith(parent + b"/")
        # A folder is received only if the write removes it.
        return parent in plan.received and (loses_rule or parent in moved_out_of())

    def is_exposed(item: SkippedOnDisk) -> bool:
        is_ignored = item.reason is SkipReason.IGNORED and item.path not in written
        return is_ignored and not after.ignoring_pattern(item.path, item.is_folder)

    for item in filter(is_exposed, found.skipped):
        rule = before.ignoring_pattern(item.path, item.is_folder)
        if rule and (
            rule.source in moved
            or any(is_left_behind(parent, rule.source) for parent in paths.parents(item.path))
            or _holds_secret(folder, item.path)
        ):
            cause = rule.source if rule.source in written else WHOLE_WRITE
            detail = f"{paths.printable(rule.source)} would no longer ignore it"
            yield Hazard("exposes_ignored", item.path, detail, cause)


def _holds_secret(folder: bytes, path: bytes) -> bool:
    walk = os.walk(os.path.join(folder, path))
    inside = (os.path.join(top, name) for top, _, names in walk for name in names)
    return any(map(secrets.reason_by_name, chain([path], islice(inside, _MOST_FILES_SEARCHED))))


def needing_skipped(
    plan: Plan, skipped: list[Edit], moved_to: Callable[[bytes], bytes | None], blobs: BlobReader
) -> Iterator[Hazard]:
    """`skipped` are the edits that the apply leaves out."""
    if not skipped:
        return
    arrivals = {edit.path for edit in skipped if edit.new is not None}
    # Renames are found by content, which an empty file lacks and a rewritten one has lost.
    by_name = {paths.split(edit.path)[1]: edit.path for edit in skipped if edit.old is None}
    targets = {
        posixpath.normpath(posixpath.join(paths.split(edit.path)[0], blobs.read(edit.old.id))): edit.path
        for edit in skipped
        if edit.old is not None and has_kind(edit.old, Kind.SYMLINK)
    }
    gone = {step.path for step in plan.steps if step.new is None}
    for step in plan.steps:
        if step.new is not None or is_folder(step.old):
            continue
        arrival = moved_to(step.path) or by_name.get(paths.split(step.path)[1])
        linked = (path for path in (step.path, *paths.parents(step.path)) if path in targets and path in gone)
        if arrival is not None and arrival in arrivals:
            yield Hazard("needs_skipped", step.path, f"its new place {paths.printable(arrival)} is skipped")
        elif target := next(linked, None):
            link = os.fsdecode(targets[target])
            yield Hazard("needs_skipped", step.path, f"the link {link} leads here, and its change is skipped")


def conflict_markers(
    plan: Plan, edits: list[Edit], marked: set[bytes], blobs: BlobReader
) -> Iterator[Hazard]:
    """`marked` are the files into which a follow-up wrote markers. The run may have moved them since."""
    written = {step.path for step in plan.steps}

    def has_markers(state: State | None) -> bool:
        is_text = state is not None and state.kind in REGULAR_KINDS and state.size < 1 << 27
        text = b"\n" + blobs.read(state.id) if state and is_text else b""
        return b"\n<<<<<<< yours" in text or b"\n>>>>>>> run " in text

    for edit in edits if marked else ():
        is_suspect = edit.path in written and has_markers(edit.new)
        if is_suspect and (edit.path in marked or not has_markers(edit.old)):
            yield Hazard("conflict_markers", edit.path, "it still has the markers that a follow-up wrote")


def only_copies(plan: Plan, moved_in: dict[bytes, bytes]) -> Iterator[Hazard]:
    """`moved_in` has the id of each file that came from an ignored path, or from outside the project."""
    ids = set(moved_in.values())
    for step in plan.steps if moved_in else ():
        if step.old is not None and (step.path in moved_in or step.old.id in ids):
            detail = "it was moved here from an ignored path or from outside, and may be the only copy"
            yield Hazard("unknown_author", step.path, detail)
