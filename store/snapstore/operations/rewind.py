"""Chooses the checkpoints that a rewind takes back: the agent's own, in the last turns of a conversation."""

from snapstore.errors import Hint, InputError
from snapstore.history import checkpoints, log
from snapstore.history.log import LogRecord
from snapstore.history.projects import ProjectRef
from snapstore.operations.revert import Choice, Span
from snapstore.session import Session


def steps_to_rewind(session: Session, project: ProjectRef, turns: int, conversation: str | None) -> Choice:
    if turns < 1:
        raise InputError("usage", f"cannot rewind {turns} turns", "give 1 or more")
    with session.objects.database.reading() as transaction:
        by_number = {entry.number: entry for entry in log.newest_first(transaction, project)}
    taken_back = {n for entry in by_number.values() if not entry.undone for n in entry.taken_back or ()}
    steps = _of_last_turns(project, list(checkpoints.among(by_number.values())), turns, conversation)
    entries: list[LogRecord] = []
    spans: list[Span] = []
    gaps = []
    for step in steps:
        if step.number in taken_back:
            continue
        before = by_number.get(step.follows or 0)
        if before is None or checkpoints.is_partly_recorded(step):
            gaps.append(_gap(step))
            continue
        # Taking a row of steps back at once spares the conflicts with what the agent itself overwrote.
        after = spans.pop().after if entries and checkpoints.continues(entries[-1], step) else step
        spans.append(Span(before, after))
        entries.append(step)
    count = len(set(map(checkpoints.turn_of, steps)))
    description = f"rewinding {count} turn{'s' * (count > 1)} of {steps[0].labels['agent']}"
    return Choice("rewind", description, entries, spans, tuple(gaps))


def _of_last_turns(
    project: ProjectRef, recorded: list[LogRecord], turns: int, conversation: str | None
) -> list[LogRecord]:
    """The checkpoints that hold, or may hold, the agent's changes. A turn without any does not count."""
    steps = [e for e in recorded if e.labels["by"] == "agent" or checkpoints.is_partly_recorded(e)]
    chosen = _conversation(project, steps, conversation)
    steps = [step for step in steps if step.labels["conversation"] == chosen]
    last_turns = set(list(dict.fromkeys(map(checkpoints.turn_of, steps)))[:turns])
    return [step for step in steps if checkpoints.turn_of(step) in last_turns]


def _conversation(project: ProjectRef, steps: list[LogRecord], prefix: str | None) -> str:
    if not steps:
        raise InputError(
            "nothing_to_undo",
            f"no checkpoint of {project.name} holds an agent's changes",
            Hint(
                "take a checkpoint when a turn starts, and after each tool",
                "`snap hook install AGENT` records its steps, and `snap hook status` shows if that works",
            ),
        )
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
