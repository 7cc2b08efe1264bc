"""Chooses the checkpoints that a rewind takes back: the agent's own, in the last turns of a conversation."""

import math
from itertools import takewhile

from snapstore.errors import InputError
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import checkpoints, log, writes
from snapstore.history.log import LogRecord
from snapstore.history.open_turns import TurnFile
from snapstore.history.projects import ProjectRef
from snapstore.notices import notice
from snapstore.operations.writes.revert import Span, Steps
from snapstore.remedies import use
from snapstore.session import Session
from snapstore.work import Work

_UNRECORDED = (
    "the latest turn was interrupted or is still going on, and files have changed since its last checkpoint"
)


def steps_to_rewind(session: Session, turns: int, conversation: str | None, work: Work) -> Steps:
    project = session.require_project()
    if turns < 1:
        raise InputError("usage", f"cannot rewind {turns} turns", "give 1 or more")
    with session.objects.database.reading() as transaction:
        by_number = {entry.number: entry for entry in log.newest_first(transaction, project)}
        standing = writes.standing(writes.newest_first(transaction, project))
        # A restore may have brought back what an earlier rewind took.
        since_restore = takewhile(
            lambda each: (each.kind, each.folder) != ("restore", project.folder), standing
        )
        taken_back = {number for write in since_restore for number in write.taken_back}
    recorded = list(checkpoints.among(by_number.values()))
    # These hold, or may hold, an agent's changes. A turn without any does not count.
    steps = [e for e in recorded if e.labels["by"] == "agent" or checkpoints.is_partly_recorded(e)]
    chosen = _conversation(project, steps, conversation)
    steps = [step for step in steps if step.labels["conversation"] == chosen]
    agent, gaps, notices = steps[0].labels["agent"], [], []
    unrecorded = _turn_with_unrecorded_changes(session, project, steps[0], recorded[0], work)
    if unrecorded == steps[0].labels["turn"]:
        notices.append(notice("unrecorded_changes", f"{_UNRECORDED}; those changes count as yours, and stay"))
    elif unrecorded is not None:
        # The user means that turn, so an earlier one must not be taken back in its place.
        gaps.append(f"{_UNRECORDED}; those changes cannot be told from yours, so they stay")
        turns -= 1
    last_turns = set(list(dict.fromkeys(map(checkpoints.turn_of, steps)))[:turns])
    steps = [step for step in steps if checkpoints.turn_of(step) in last_turns]
    entries: list[LogRecord] = []
    spans: list[Span] = []
    for step in steps:
        if step.number in taken_back:
            continue
        before = by_number.get(step.follows or 0)
        if before is None or checkpoints.is_partly_recorded(step):
            gaps.append(_gap(step))
            continue
        # Consecutive steps are reversed as one, which avoids conflicts between the agent's own edits.
        after = spans.pop().after if entries and checkpoints.continues(entries[-1], step) else step
        spans.append(Span(before, after))
        entries.append(step)
    description = f"rewinding {len(last_turns)} turn{'s' * (len(last_turns) > 1)} of {agent}"
    incomplete = tuple(notice("turn_incomplete", gap) for gap in gaps)
    return Steps(description, entries, spans, incomplete, tuple(notices))


def _turn_with_unrecorded_changes(
    session: Session, project: ProjectRef, step: LogRecord, latest: LogRecord, work: Work
) -> str | None:
    """The id of the turn that the conversation of `step` has begun and not ended."""
    turn = TurnFile(session.objects.layout, project, step.labels["conversation"]).read()
    if turn is None or turn.end != math.inf:
        return None
    with session.objects.database.reading() as transaction:
        start = log.find(transaction, project, turn.base)
    known = start if start and start.number > latest.number else latest
    request = ScanRequest(project.folder, RuleOptions(tracked=True), trusts_watcher=True)
    return None if session.scan_without_storing(request, work).root.id == known.tree else turn.id


def _conversation(project: ProjectRef, steps: list[LogRecord], prefix: str | None) -> str:
    if not steps:
        message = f"no checkpoint of {project.name} holds an agent's changes"
        remedy = use("checkpoint", "records an agent's steps, when a turn starts and after each tool")
        raise InputError("nothing_to_undo", message, remedy)
    known = list(dict.fromkeys(step.labels["conversation"] for step in steps))
    if prefix is None or prefix in known:
        return known[0] if prefix is None else prefix
    matching = [id for id in known if id.startswith(prefix)]
    if len(matching) == 1:
        return matching[0]
    kind, how_many = ("ambiguous_ref", "more than one") if matching else ("unknown_ref", "no")
    message = f"{how_many} conversation that changed {project.name} has an id that begins with '{prefix}'"
    raise InputError(kind, message, f"the latest are {', '.join((matching or known)[:5])}")


def _gap(step: LogRecord) -> str:
    if not step.follows:
        cause = f"the first checkpoint, @{step.number}, was finished only after the agent had begun"
    elif checkpoints.is_partly_recorded(step):
        cause = f"in @{step.number} the agent's changes cannot be told from yours, so they stay"
    else:
        cause = f"the checkpoint before @{step.number} has been dropped, so the changes up to there stay"
    return f"a turn is not fully recorded: {cause}"
