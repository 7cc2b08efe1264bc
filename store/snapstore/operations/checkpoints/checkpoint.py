"""Takes a checkpoint after an agent's step, and decides whose changes it holds."""

import fcntl
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Literal, NamedTuple, TypeAlias, get_args

from snapstore import pause
from snapstore.compare.skipped import worth_telling
from snapstore.errors import InputError, os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import ScanRequest
from snapstore.history import checkpoints, log, projects
from snapstore.history.log import LogRecord
from snapstore.history.open_turns import OVER, OpenTurn, TurnFile
from snapstore.history.projects import ProjectRef
from snapstore.objects.locks import open_lock, try_lock
from snapstore.objects.paths import printable
from snapstore.objects.transaction import Transaction
from snapstore.operations.checkpoints import checkpoint_budget
from snapstore.operations.checkpoints.masking import masked
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Checkpoint
from snapstore.session import Recording, Session
from snapstore.work import Work

TurnEvent: TypeAlias = Literal["turn_start", "tool", "turn_end"]

_LONGEST_MESSAGE = 100
_LONGEST_SEARCHED = 2000
_LONGEST_LABEL = 200
_POLL_SECONDS = 0.01
_SECONDS_TO_POST_A_DEADLINE = 0.2


class Step(NamedTuple):
    event: TurnEvent
    agent: str
    conversation: str
    turn: str
    tool: str
    message: str

    def shortened(self) -> "Step":
        agent, conversation, turn, tool = (_one_line(text, _LONGEST_LABEL) for text in self[1:5])
        # A credential that was cut short might no longer be recognised.
        message = _one_line(masked(_one_line(self.message, _LONGEST_SEARCHED)), _LONGEST_MESSAGE)
        return Step(self.event, agent, conversation, turn, tool, message)

    def labels(self, turn: str) -> dict[str, str]:
        tool = {"tool": self.tool} if self.tool else {}
        by = "user" if self.event == "turn_start" else "agent"
        return {"agent": self.agent, "conversation": self.conversation, "turn": turn, **tool, "by": by}


def _one_line(text: str, most: int) -> str:
    """Also replaces lone surrogates, which appear when an agent truncates a string inside a character."""
    line = " ".join(text.lstrip()[: 10 * most].split()).encode(errors="replace").decode()
    return line if len(line) <= most else line[: most - 3] + "..."


def take(
    session: Session, step: Step, deadline: float, on_late: Callable[[], object] | None, waiting: Work
) -> Checkpoint | None:
    """Returns None if another call, which is already waiting, will record the changes."""
    project = session.require_project()
    if step.event not in get_args(TurnEvent):
        message = f"'{step.event}' is not a checkpoint event"
        raise InputError("usage", message, "give turn_start, tool or turn_end")
    if projects.is_too_wide(project.folder):
        message = f"{printable(project.folder)} is or contains your home folder, so it gets no checkpoints"
        raise InputError("usage", message, "start the agent in a project's folder")
    step = step.shortened()
    turn_file = TurnFile(session.objects.layout, project, step.conversation)
    lock_path = session.objects.layout.lock(f"checkpoint-{project.key.hex()}")

    def let_agent_go() -> None:
        nonlocal deadline
        deadline = min(deadline, time.time())
        if step.event == "turn_end":
            turn_file.end_at(deadline)
        if on_late is not None:
            on_late()

    with os_errors():
        # The turn is closed first, so that after a failure or a kill the user's edits are not taken for
        # the agent's.
        if step.event == "turn_start":
            turn_file.remove()
        elif step.event == "turn_end":
            turn_file.end_at(deadline)
        with _one_at_a_time(lock_path, deadline, let_agent_go, waiting) as is_ours:
            if not is_ours:
                return None
            request = ScanRequest(project.folder, RuleOptions(tracked=True), trusts_watcher=True)
            with (
                session.working(waiting.progress, waiting.cancel) as work,
                session.read_lock(project.folder, work),
                session.recording(request, work) as recording,
            ):
                pause.point("checkpoint.scanned")
                return _conclude(session, step, recording, turn_file, deadline)


@contextmanager
def _one_at_a_time(
    path: str, deadline: float, let_agent_go: Callable[[], None], work: Work
) -> Iterator[bool]:
    """Keeps a project's checkpoints in the order of their scans.

    The lock file's mtime is its holder's deadline. Once that has passed, waiting calls let their agents
    continue. Only one of them keeps waiting. The others yield False, since its scan will cover their changes.
    """
    with ExitStack() as held:
        held.callback(os.close, lock := open_lock(path))
        with ExitStack() as queued:
            patient_until, is_queued = time.time() + _SECONDS_TO_POST_A_DEADLINE, False
            while not try_lock(lock, fcntl.LOCK_EX):
                now, holders_deadline = time.time(), max(os.fstat(lock).st_mtime, patient_until)
                if not is_queued and math.isfinite(deadline) and now > min(deadline, holders_deadline):
                    queued.callback(os.close, place := open_lock(f"{path}-next"))
                    deadline, is_queued = now, try_lock(place, fcntl.LOCK_EX)
                    let_agent_go()
                    if not is_queued:
                        yield False
                        return
                work.check_cancelled()
                time.sleep(_POLL_SECONDS)
        held.callback(fcntl.flock, lock, fcntl.LOCK_UN)
        os.utime(lock, (0, min(deadline, time.time() + 3600)))
        yield True


def _conclude(
    session: Session, step: Step, recording: Recording, turn_file: TurnFile, deadline: float
) -> Checkpoint:
    scanned, found, project = time.time(), recording.scan, session.require_project()
    turn = None if step.event == "turn_start" else turn_file.read()
    if turn is not None and step.turn not in ("", turn.id):
        turn = None
    is_within_turn, is_on_time = turn is not None and scanned < turn.end, scanned < deadline
    with session.objects.database.reading() as transaction:
        previous = _previous(transaction, project, turn if is_within_turn else None, found.root.id)
        next_number = projects.load_project(transaction, project).last_entry + 1
    prompt = step.message if step.event == "turn_start" else ""
    turn = turn or OpenTurn(step.turn or str(next_number), prompt, 0)

    added = None
    if previous is None or previous.tree != found.root.id:
        is_sure = is_on_time if step.event == "turn_start" else is_within_turn
        rules = recording.store_notes()
        with recording.committing() as transaction:
            added = log.append(
                transaction,
                project,
                "snapshot",
                found.root.id,
                rules=rules,
                message=step.message or turn.prompt,
                labels=step.labels(turn.id) | ({} if is_sure else checkpoints.PARTLY_RECORDED),
                follows=previous.number if previous else 0,
                prompt=turn.prompt,
            )
            checkpoint_budget.charge(transaction, added, recording.ingest.stored_bytes if previous else 0)
    elif found.cache is not None and found.cache.has_news():
        with recording.committing():
            pass

    latest = added or previous
    assert latest is not None
    if step.event == "turn_end":
        turn_file.end_at(OVER)
    elif not is_within_turn and turn.end != OVER:
        may_vouch = is_on_time or (step.event == "turn_start" and added is None)
        turn_file.write(turn._replace(base=latest.number, end=math.inf if may_vouch else 0))
    return Checkpoint(
        id=found.root.id.hex(),
        entry=None if added is None else added.number,
        files=found.root.files_below,
        skipped=public_skipped(worth_telling(found.skipped)),
        watched=found.cache is not None and found.cache.was_narrowed,
    )


def _previous(
    transaction: Transaction, project: ProjectRef, turn: OpenTurn | None, tree: bytes
) -> LogRecord | None:
    """The last checkpoint, or a snapshot that stands in for one since it had the same tree at the time."""
    for entry in log.newest_first(transaction, project):
        if entry.follows is not None:
            return entry
        if entry.kind == "snapshot" and (entry.number == turn.base if turn else entry.tree == tree):
            return entry
    return None
