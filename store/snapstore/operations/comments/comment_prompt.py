"""Words a run's open comments as a prompt, and adds that to a command."""

import os
from bisect import bisect_right
from functools import lru_cache

from snapstore import pause
from snapstore.compare.line_diff import Block, changed_blocks
from snapstore.errors import InputError, limit_passed
from snapstore.history import comments
from snapstore.history.comments import CommentRecord
from snapstore.history.run_history import RunHistory
from snapstore.history.runs import RunRef
from snapstore.operations.comments import commenting
from snapstore.operations.comments.comment_places import Place, Places, escaped
from snapstore.operations.runs import copy_out
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.remedies import use
from snapstore.results.comments import CommentPrompt
from snapstore.sandbox.agents import commands
from snapstore.sandbox.policy.model import Policy
from snapstore.sandbox.process.supervision import Launch
from snapstore.session import Session
from snapstore.work import Monitor

# Linux allows 128 KiB for one argument. The rest is for what an agent's template and a provider add.
MOST_ARGUMENT_BYTES = 100_000

_OPENING = "Please address these review comments on your changes."


def prompt_of(session: Session, ref: RunRef, most_bytes: int | None = None) -> CommentPrompt:
    """The lines are those of the latest result. The caller holds the store's lock."""
    with session.objects.database.reading() as transaction:
        run = RunHistory.load(transaction, ref)
        waiting = [
            each for each in comments.of_run(transaction, ref.project, run.record) if each.state == "open"
        ]
    wording = _Wording(Places(session.objects), run.latest.tree, session.base_of(run))
    parts, revisions, size = [_OPENING], {}, len(_OPENING)
    for comment, place in wording.places.of_all(waiting, wording.result, wording.base):
        part = wording.of(comment, place)
        size += len(part.encode()) + 2
        if most_bytes is not None and size > most_bytes:
            break
        parts.append(part)
        revisions[comment.id] = comment.revision
    return CommentPrompt("\n\n".join(parts) if revisions else "", revisions)


def require_open(session: Session, ref: RunRef) -> None:
    with session.objects.database.reading() as transaction:
        run = RunHistory.load(transaction, ref)
        states = {each.state for each in comments.of_run(transaction, ref.project, run.record)}
    if "open" not in states:
        ways = [use("add_comment", "adds one", run=ref.name, text=...)]
        if "sent" in states:
            ways.append(use("edit_comment", "puts a sent one into the next prompt", run=ref.name, resend=...))
        raise InputError("no_comments", f"run {ref.name} has no open comments", *ways)


def with_comments(session: Session, ref: RunRef, launch: Launch, policy: Policy, sent: list[str]) -> Launch:
    """Once the command runs, its comments are marked, and their ids are added to `sent`.

    The caller holds the run's command lock, so no other command can send the same comments.
    """
    typed = commands.understand(launch.command, launch.prompt, policy)
    require_open(session, ref)
    # The agent sees the workspace, which may have been edited since the latest result.
    copy_out.from_workspace(session, ref, CopyOutOptions(only_if_changed=True), Monitor(cancel=launch.cancel))
    before = "" if typed.prompt is None else f"{typed.prompt}\n\n"
    with session.working(cancel=launch.cancel):
        prompt = prompt_of(session, ref, MOST_ARGUMENT_BYTES - len(os.fsencode(before)))
    if not prompt.revisions:
        require_open(session, ref)
        message = f"the prompt leaves no room for a comment in one argument of {MOST_ARGUMENT_BYTES:,} bytes"
        raise limit_passed(message, "shorten the prompt")
    pause.point("comments.worded")

    def on_start() -> None:
        sent.extend(commenting.mark_sent(session, ref, prompt.revisions))
        if launch.on_start:
            launch.on_start()

    words = typed.command or typed.arguments
    return launch._replace(command=words, prompt=before + prompt.text, on_start=on_start)


class _Wording:
    """Every line that it names is one of the result, since the agent sees no other files."""

    def __init__(self, places: Places, result: bytes, base: bytes) -> None:
        self.places, self.result, self.base = places, result, base
        self._blocks = lru_cache(1)(self._compare)

    def of(self, comment: CommentRecord, place: Place) -> str:
        quote = [] if comment.quote is None else [f"> {comment.quote}"]
        return "\n".join([self._heading(comment, place), *quote, *map(escaped, comment.text.split("\n"))])

    def _heading(self, comment: CommentRecord, place: Place) -> str:
        if place.path is None:
            return "On the changes as a whole"
        now = place
        if comment.side == "old" and not place.is_outdated:
            now = self.places.follow(self.base, place.path, place.line, self.result)
        assert now.path is not None
        name = escaped(now.path)
        if not self.places.has(self.result, now.path):
            return f"{name}, which is no longer there"
        if comment.line is None:
            return f"{name}, the whole file"
        if now.line is not None:
            return f"{name}:{now.line}"
        if place.line is None:
            return f"{name}, at an earlier line that may have changed or moved since"
        blocks = self._blocks(place.path, now.path)
        at = bisect_right(blocks, place.line - 1, key=lambda block: block.old_start) - 1
        if at < 0 or blocks[at].old_end < place.line:
            return f"{name}, at a line of the original"
        above = blocks[at].new_start
        return f"{name}, at a line that was removed {f'after line {above}' if above else 'from the start'}"

    def _compare(self, old_path: bytes, new_path: bytes) -> list[Block]:
        new = self.places.lines(self.result, new_path)
        return [] if new is None else changed_blocks(self.places.lines(self.base, old_path) or [], new)
