"""Notes an agent's event, and records the folder as it is at that moment."""

import fcntl
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, get_args

from snapstore import pause
from snapstore.agents import AGENTS
from snapstore.compare.skipped import worth_telling
from snapstore.compare.tree_diff import Difference, differences
from snapstore.errors import InputError, SnapstoreError, os_errors
from snapstore.folder.ignore.rules import RuleOptions
from snapstore.folder.scan.request import Scan, ScanRequest
from snapstore.history import checkpoints, log, projects
from snapstore.history.evidence import Event, Failure, Look, Record, TurnEvent
from snapstore.history.log import LogRecord
from snapstore.history.notebook import NotebookFile
from snapstore.objects.ids import short_digest
from snapstore.objects.locks import open_lock, try_lock
from snapstore.objects.paths import printable
from snapstore.objects.trees import REGULAR_KINDS
from snapstore.operations.checkpoints import checkpoint_budget, moved_in
from snapstore.operations.checkpoints.masking import masked
from snapstore.results.entries import public_skipped
from snapstore.results.snapshots import Checkpoint
from snapstore.session import Recording, Session, StrPath
from snapstore.work import Work

_LONGEST_MESSAGE = 100
_LONGEST_SEARCHED = 2000
_LONGEST_LABEL = 200
_POLL_SECONDS = 0.01
_SECONDS_TO_POST_A_DEADLINE = 0.2
# Each event rewrites the notebook, so an entry takes its records over even if no file has changed.
_MOST_RECORDS_NOTED = 2000
_AFTER_WRITING = ("tool", "interrupt")


class Step(NamedTuple):
    """The arguments of `Project.checkpoint`."""

    event: TurnEvent
    agent: str
    conversation: str
    turn: str
    tool: str
    message: str
    call: str
    files: Iterable[StrPath] | None
    task: str
    background: Iterable[str] | None
    answers: str | None


class _Noted(NamedTuple):
    event: Event
    message: str
    prompt: str


def _one_line(text: str, most: int) -> str:
    """Also replaces lone surrogates, which appear when an agent truncates a string inside a character."""
    line = " ".join(text.lstrip()[: 10 * most].split()).encode(errors="replace").decode()
    return line if len(line) <= most else line[: most - 3] + "..."


def _as_message(text: str) -> str:
    # A credential that was cut short might no longer be recognised.
    return _one_line(masked(_one_line(text, _LONGEST_SEARCHED)), _LONGEST_MESSAGE)


def take(
    session: Session,
    step: Step,
    deadline: float,
    on_noted: Callable[[], object] | None,
    on_late: Callable[[], object] | None,
    waiting: Work,
) -> Checkpoint | None:
    """Returns None if it takes no snapshot, as when another call will record the changes."""
    project = session.require_project()
    if step.event not in get_args(TurnEvent):
        message = f"'{step.event}' is not a checkpoint event"
        raise InputError("usage", message, f"give one of {', '.join(get_args(TurnEvent))}")
    if isinstance(step.files, str | bytes) or isinstance(step.background, str):
        raise InputError("usage", "`files` and `background` are lists", "put a single one in brackets")
    if projects.is_too_wide(project.folder):
        message = f"{printable(project.folder)} is or contains your home folder, so it gets no checkpoints"
        raise InputError("usage", message, "start the agent in a project's folder")
    notebook = NotebookFile(session.objects.layout, project)
    lock_path = session.objects.layout.lock(f"checkpoint-{project.key.hex()}")

    def let_agent_go() -> None:
        nonlocal deadline
        deadline = min(deadline, time.time())
        if on_late is not None:
            on_late()

    with os_errors():
        # The event is noted first, so that a scan that fails or is killed leaves a known gap.
        noted = _note(notebook, project.folder, step, deadline)
        pause.point("checkpoint.noted")
        if on_noted is not None:
            on_noted()
        if step.event == "task_start":
            return None
        with (
            _noting_failure(notebook, noted.event),
            _one_at_a_time(lock_path, deadline, let_agent_go, waiting) as is_ours,
        ):
            if not is_ours:
                return None
            with (
                session.working(waiting.progress, waiting.cancel) as work,
                session.read_lock(project.folder, work),
            ):
                return _look(session, notebook, noted, deadline, work)


def _note(file: NotebookFile, folder: bytes, step: Step, deadline: float) -> _Noted:
    agent, conversation, turn_id, tool, call, task = (
        _one_line(text, _LONGEST_LABEL)
        for text in (step.agent, step.conversation, step.turn, step.tool, step.call, step.task)
    )
    message = _as_message(step.message)
    files = None if step.files is None else _inside(folder, step.files)
    tasks = (
        None if step.background is None else tuple(_one_line(id, _LONGEST_LABEL) for id in step.background)
    )
    likeness = short_digest(f"{tool} {message}".encode()).hex() if step.event.startswith("tool") else ""
    note = message if step.event in ("turn_start", "gap") else ""
    # If a power cut lost one of these, what the agent went on to write would count as the user's.
    with file.editing(flush=step.event in ("turn_start", "tool_start")) as notebook:
        number = notebook.next_number()
        joined = (
            None if step.answers is None else notebook.join_previous(conversation, _as_message(step.answers))
        )
        if agent in AGENTS and not AGENTS[agent].subagents_name_parent:
            notebook.follow_nameless_tasks(step.event, conversation, task)
        overdue_since = int(max(1, deadline * 1e9)) if deadline < time.time() else 0
        turn, is_new, prompt = notebook.place(
            step.event, conversation, turn_id, task, message, is_overdue=bool(overdue_since)
        )
        for each in tasks if tasks and step.event != "tool_start" else ():
            notebook.name_task(each, turn)
        task = task or ("" if turn.conversation == conversation else conversation)
        pairing = (call or likeness, bool(call))
        event = Event(
            number,
            step.event,
            agent,
            turn,
            task,
            tool,
            *pairing,
            files,
            tasks,
            note,
            joined,
            is_new,
            overdue_since,
        )
        notebook.records.append(event)
    return _Noted(event, "" if step.event in ("turn_resume", "tool_start", "gap") else message, prompt)


def _inside(folder: bytes, files: Iterable[StrPath]) -> tuple[bytes, ...] | None:
    """Relative to the project. A tool may write through a link, or replace it."""
    found = set()
    for file in files:
        try:
            above, name = os.path.split(os.path.join(folder, os.fsencode(file)).rstrip(b"/"))
            itself = os.path.normpath(os.path.join(os.path.realpath(above), name))
            found |= {itself, os.path.realpath(itself)}
        except ValueError:
            return None
    if folder in found:
        return None
    return tuple(sorted(path[len(folder) + 1 :] for path in found if path.startswith(folder + b"/")))


@contextmanager
def _noting_failure(file: NotebookFile, event: Event) -> Iterator[None]:
    try:
        with os_errors():
            yield
    except SnapstoreError as error:
        with suppress(OSError, SnapstoreError), file.editing() as notebook:
            cause = _one_line(error.message, _LONGEST_LABEL)
            notebook.records.append(Failure(notebook.next_number(), event.number, cause))
        raise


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


def _look(session: Session, file: NotebookFile, noted: _Noted, deadline: float, work: Work) -> Checkpoint:
    project, event = session.require_project(), noted.event
    so_far, file_clock_ns = file.read(), file.clock_ns()
    last, snapshots = _latest_entries(session)
    looks = [
        record
        for record in (*(last.evidence[-1:] if last else ()), *so_far.records)
        if isinstance(record, Look)
    ]
    previous = next((each for each in snapshots if each.number in (look.entry for look in looks)), last)
    # Watchman on macOS cannot prove that it is up to date.
    is_trusted = sys.platform == "linux" or event.kind.startswith("tool")
    request = ScanRequest(project.folder, RuleOptions(tracked=True), trusts_watcher=is_trusted)
    with session.ingest(work) as ingest:
        found = session.scan_into(ingest, request, work)
        changed = changes_since(session, previous, found)
        if previous is not None and _has_hidden_files(session, previous, found, changed, event):
            request = request._replace(tracked=session.objects.root(previous.tree))
            found = session.scan_into(ingest, request, work)
            changed = changes_since(session, previous, found)
        pause.point("checkpoint.scanned")
        recording = Recording(found, ingest, project.folder)
        if event.kind == "turn_start":
            previous = next((each for each in snapshots if each.tree == found.root.id), previous)
        with file.editing() as notebook:
            logged = last.evidence[-1].number if last and last.evidence else 0
            notebook.records = [record for record in notebook.records if record.number > logged]
            is_same = previous is not None and previous.tree == found.root.id
            entry = (
                previous.number if previous and is_same and len(notebook.records) < _MOST_RECORDS_NOTED else 0
            )
            for_event = event.number if time.time() < deadline else 0
            notebook.records.append(
                Look(notebook.next_number(), so_far.last_number, entry, for_event, file_clock_ns)
            )
        pause.point("checkpoint.looked")
        added = None
        if not entry:
            since_ns = max(
                (look.file_clock_ns for look in looks if look.entry or look.number == logged), default=0
            )
            arrived = {} if is_same else moved_in.among(changed, project.folder, since_ns)
            added = _log(session, recording, noted, previous, notebook.records, arrived)
        elif found.cache is not None and found.cache.has_news():
            with recording.committing():
                pass
    return Checkpoint(
        id=found.root.id.hex(),
        entry=added,
        files=found.root.files_below,
        skipped=public_skipped(worth_telling(found.skipped)),
        watched=found.cache is not None and found.cache.was_narrowed,
    )


def _latest_entries(session: Session) -> tuple[LogRecord | None, list[LogRecord]]:
    """The last checkpoint, and the snapshots since. One of those stands in for a checkpoint of its tree."""
    snapshots: list[LogRecord] = []
    with session.objects.database.reading() as transaction:
        for entry in log.newest_first(transaction, session.require_project()):
            if entry.follows is not None:
                return entry, snapshots
            if entry.kind == "snapshot":
                snapshots.append(entry)
    return None, snapshots


def changes_since(session: Session, previous: LogRecord | None, found: Scan) -> list[Difference]:
    if previous is None:
        return []
    objects = session.objects
    return list(differences(objects.read_tree, objects.root(previous.tree), found.read_tree, found.root))


def _has_hidden_files(
    session: Session, previous: LogRecord, found: Scan, changed: list[Difference], event: Event
) -> bool:
    """Whether the agent has ignored recorded files. They stay recorded for the rest of its conversation."""
    folder = session.require_project().folder
    gone = (path for path, old, new in changed if old and not new and old.kind in REGULAR_KINDS)
    if not any(os.path.isfile(os.path.join(folder, path)) for path in gone):
        return False
    if event.kind in _AFTER_WRITING:
        return True
    notes = session.load_notes(previous.rules)
    has_same_rules = notes is not None and notes.folders == found.rules.folders
    return has_same_rules and previous.labels.get("conversation") == event.turn.conversation


def _log(
    session: Session,
    recording: Recording,
    noted: _Noted,
    previous: LogRecord | None,
    evidence: list[Record],
    arrived: dict[bytes, bytes],
) -> int:
    project, event, found = session.require_project(), noted.event, recording.scan
    is_awaited = isinstance(evidence[-1], Look) and bool(evidence[-1].for_event)
    labels = {
        "agent": event.agent,
        "conversation": event.turn.conversation,
        "turn": event.turn.id,
        **({"tool": event.tool} if event.tool and event.kind == "tool" else {}),
        "by": "agent" if event.kind in _AFTER_WRITING else "user",
        **({} if is_awaited else checkpoints.PARTLY_RECORDED),
    }
    rules = recording.store_notes()
    with recording.committing() as transaction:
        added = log.append(
            transaction,
            project,
            "snapshot",
            found.root.id,
            rules=rules,
            message=noted.message or noted.prompt,
            labels=labels,
            follows=previous.number if previous else 0,
            prompt=noted.prompt,
            evidence=evidence,
            moved_in=arrived,
        )
        checkpoint_budget.charge(transaction, added, recording.ingest.stored_bytes if previous else 0)
    return added.number
