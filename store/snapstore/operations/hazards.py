"""Finds the reasons not to write a plan that has no conflict of content. The user can accept each."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from snapstore.compare.edits import Edit, has_kind, is_folder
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
    "exposes_ignored",
    "forgotten_entries",
    "needs_skipped",
    "other_branch",
    "related_run",
]

WHOLE_WRITE = b"."

_RULE_FIELDS = {GITIGNORE: "gitignore", SNAPIGNORE: "snapignore"}
_SQLITE_HEADER = b"SQLite format 3\0"


class Hazard(NamedTuple):
    reason: HazardReason
    path: bytes
    detail: str
    cause: bytes | None = None
    """The path whose edit is to blame, if that is not `path`."""


def other_branch(plan: Plan, folder: bytes, then: GitHead | None) -> Iterator[Hazard]:
    now = git_head.head_of(folder) if plan.steps and then else None
    if then and now and now.branch != then.branch:
        commits = {then.commit, git_head.tip_of(folder, then.branch)}
        if now.commit not in (commits - {None} or {None}):
            yield Hazard("other_branch", WHOLE_WRITE, f"the project was on {then}, and is on {now} now")


def database_logs(plan: Plan, folder: bytes, target: Target, blobs: BlobReader) -> Iterator[Hazard]:
    """SQLite would replay the log of the old database into the new one."""
    written = {step.path for step in plan.steps}
    combined = plan.merged | {conflict.path for conflict in plan.conflicts}
    for step in plan.steps:
        if step.new is None or step.new.kind not in REGULAR_KINDS or step.path in combined:
            continue
        above, name = paths.split(step.path)
        for suffix in (b"-wal", b"-journal"):
            log = step.path + suffix
            if (
                name + suffix in target.names_in(above)
                and log not in written
                and (suffix == b"-wal" or _is_hot_journal(os.path.join(folder, log)))
                and next(blobs.stream(step.new.id), b"").startswith(_SQLITE_HEADER)
            ):
                yield Hazard("database_log", step.path, f"SQLite would replay {paths.printable(log)} into it")


def _is_hot_journal(path: bytes) -> bool:
    """SQLite can keep a finished journal, either emptied or with its header zeroed."""
    with suppress(OSError), open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as journal:
        return journal.read(1) not in (b"", b"\0")
    return True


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


def exposed_files(plan: Plan, scan: Callable[[], Scan], read: Callable[[bytes], bytes]) -> Iterator[Hazard]:
    """Any ignored path whose rule file moves away. Where rules are only edited or deleted, just secrets."""
    rule_steps = [step for step in plan.steps if is_rule_file(step.path)]
    if not rule_steps:
        return
    found, written = scan(), {step.path for step in plan.steps}
    before, after = RuleBook(found.rules), RuleBook(rules_after(found.rules, rule_steps, read))
    arrivals = {paths.split(step.path)[1] for step in rule_steps if step.old is None}
    moved = {s.path for s in rule_steps if s.new is None and paths.split(s.path)[1] in arrivals}

    def is_exposed(item: SkippedOnDisk) -> bool:
        is_ignored = item.reason is SkipReason.IGNORED and item.path not in written
        return is_ignored and not after.ignoring_pattern(item.path, item.is_folder)

    for item in filter(is_exposed, found.skipped):
        rule = before.ignoring_pattern(item.path, item.is_folder)
        if rule and (rule.source in moved or secrets.reason_by_name(item.path)):
            cause = rule.source if rule.source in written else WHOLE_WRITE
            yield Hazard(
                "exposes_ignored",
                item.path,
                f"{paths.printable(rule.source)} would no longer ignore it",
                cause,
            )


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
    for edit in edits if marked else ():
        is_suspect = edit.path in written and (edit.path in marked or edit.old is None)
        if is_suspect and edit.new and edit.new.kind in REGULAR_KINDS and edit.new.size < 1 << 27:
            text = b"\n" + blobs.read(edit.new.id)
            if b"\n<<<<<<< yours" in text or b"\n>>>>>>> run " in text:
                yield Hazard("conflict_markers", edit.path, "it still has the markers that a follow-up wrote")
