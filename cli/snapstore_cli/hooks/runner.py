"""`hook run`: acts on one event, without ever blocking the agent or speaking to it."""

import os
import select
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from snapstore import Checkpoint, MachineError, Project, SnapstoreError, Store
from snapstore_cli.context import Context
from snapstore_cli.hooks import events, failures, gaps, places, tools, worktrees
from snapstore_cli.hooks.events import Event

_PATIENCE_SECONDS = 5
_BRIEF_PATIENCE_SECONDS = 2.5
# Below this, checking every file takes less time than starting Python does.
_FILES_WORTH_WATCHING = 10_000


def run(context: Context) -> None:
    started = time.time()
    event = events.read(sys.stdin.fileno(), started + _PATIENCE_SECONDS)
    if event is None:
        return
    if event.moment == "worktree_create":
        project = places.project_around(context, event.project_folders[0], event.agent)
        context.console.print([str(worktrees.create(project, event).workspace)], page=False)
    elif event.moment == "worktree_remove":
        worktrees.give_back(context.store, event)
    elif "SNAPSTORE_RUN" not in os.environ:
        patience = _BRIEF_PATIENCE_SECONDS if event.is_brief else _PATIENCE_SECONDS
        _Recorder(context, event, started + patience).in_background()


def _by_folder(event: Event) -> list[tuple[str, Event]]:
    """An agent that has entered a Git worktree works there, but its turn also goes on where it started."""
    starts = event.project_folders
    at_home = {None, *map(places.worktree_around, starts)}
    entered = places.worktree_around(event.working_folder)
    # A worktree that is only written to hears no prompt, so it needs ids to tell the turns apart.
    written = [path for path in event.files or () if event.turn and _is_below(path, starts)]
    worktrees = dict.fromkeys([entered, *map(places.worktree_around, written)])
    at_start = event
    # A shell command counts where it began, so its end takes nothing away.
    if entered not in at_home and event.moment == "tool_start" and event.files is None:
        named = tools.paths_in(event.message, event.working_folder)
        if not any(_is_below(path, starts) and not _is_below(path, [str(entered)]) for path in named):
            at_start = event._replace(files=[])
    return [
        *((str(worktree), event) for worktree in worktrees if worktree not in at_home),
        *((folder, at_start) for folder in starts),
    ]


def _is_below(path: str, folders: list[str]) -> bool:
    return any(Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)) for folder in folders)


class _Recorder:
    """Takes an event's checkpoints in a process that can go on after the hook has returned."""

    def __init__(self, context: Context, event: Event, deadline: float) -> None:
        self._context, self._event, self._deadline = context, event, deadline
        self._places = _by_folder(event)
        self._unrecorded_failure = ""
        self._unheard = {folder for folder, _ in self._places}
        """The folders whose projects have not noted the event."""

    def in_background(self) -> None:
        """Returns at the deadline, or once the agent may go on."""
        reader, self._writer = os.pipe()
        if not os.fork():
            os.close(reader)
            self._detached()
        os.close(self._writer)
        if not select.select([reader], [], [], max(0, self._deadline - time.time()))[0]:
            return
        if news := os.read(reader, select.PIPE_BUF):
            self._unrecorded_failure = news.partition(b"\0")[0].decode(errors="replace")
        else:
            message = "the process that was taking a checkpoint was killed"
            for folder, _ in self._places:
                self._note(MachineError("io", message, "check the free memory"), folder)
        if self._unrecorded_failure:
            self._context.console.warn(f"no checkpoint was taken: {self._unrecorded_failure}")

    def _release(self) -> None:
        with suppress(OSError):
            os.write(self._writer, self._unrecorded_failure.encode() + b"\0")

    def _detached(self) -> NoReturn:
        try:
            with self._noting_failure("."):
                # An agent waits for the end of its hook's output, and may kill the hook's process group.
                os.setsid()
                nowhere = os.open(os.devnull, os.O_RDWR)
                for stream in range(3):
                    os.dup2(nowhere, stream)
                self._record()
            self._release()
        finally:
            os._exit(0)

    def _note(self, error: Exception, folder: str) -> None:
        gap = gaps.gap_of(self._context, self._event, folder, error) if folder in self._unheard else None
        if not failures.record(error, folder, gap):
            self._unrecorded_failure = failures.describe(error)[1]

    @contextmanager
    def _noting_failure(self, folder: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._note(error, folder)

    def _record(self) -> None:
        failures.reserve_room()
        taken: list[tuple[Project, Checkpoint]] = []
        told: dict[Path, str] = {}
        for folder, event in self._places:
            with self._noting_failure(folder):
                if (run := self._context.store.find_run(event.working_folder)) is not None:
                    self._unheard.clear()
                    break
                project = self._project_of(folder)
                if project.folder in told and told[project.folder] not in self._unheard:
                    continue
                told[project.folder] = folder
                if (checkpoint := self._checkpoint(folder, project, event)) is not None:
                    taken.append((project, checkpoint))
                    _require_complete(checkpoint)
        else:
            self._release()
            self._keep_up(taken)
            return
        # An agent that keeps its worktree never gives it back, and its work should be staged all the same.
        if self._event.moment == "turn_end" and run.info().kind == "worktree":
            run.copy_out()

    def _project_of(self, folder: str) -> Project:
        """A turn stays in one project if that records the worktree, even one with a history of its own."""
        starts = self._event.project_folders
        outer = None if folder in starts else next((s for s in starts if _is_below(folder, [s])), None)
        project = places.project_around(self._context, outer or folder, self._event.agent)
        return places.unless_ignored_worktree(self._context, project, folder) if outer else project

    def _checkpoint(self, folder: str, project: Project, event: Event) -> Checkpoint | None:
        assert event.moment != "session_end"
        assert event.moment != "worktree_create" and event.moment != "worktree_remove"
        # A gap that is not taken stays, and the event is likely to fail in the same way.
        with suppress(SnapstoreError):
            gaps.deliver(self._context, project, self._deadline, self._release)
        return project.checkpoint(
            event.moment,
            agent=event.agent.name,
            conversation=event.conversation,
            turn=event.turn,
            tool=event.tool,
            message=event.message,
            call=event.call,
            files=event.files,
            task=event.task,
            background=event.background,
            answers=event.answers,
            deadline=self._deadline,
            on_noted=partial(self._unheard.discard, folder),
            on_late=self._release,
        )

    def _keep_up(self, taken: list[tuple[Project, Checkpoint]]) -> None:
        for project, checkpoint in taken:
            with self._noting_failure(str(project.folder)):
                if self._event.moment not in ("turn_start", "tool_start"):
                    project.trim_checkpoints()
                elif checkpoint.files >= _FILES_WORTH_WATCHING and not checkpoint.watched:
                    _start_watching(self._context.store, project)


def _require_complete(checkpoint: Checkpoint) -> None:
    missing = [item.path for item in checkpoint.skipped if item.reason == "unreadable"]
    if missing and checkpoint.entry is not None:
        more = f" and {len(missing) - 1:,} more" if len(missing) > 1 else ""
        message = f"checkpoints lack {missing[0]}{more}, which could not be read"
        raise MachineError("permission", message, "make it readable, or list it in .snapignore")


def _start_watching(store: Store, project: Project) -> None:
    from snapstore_cli import resident

    # Checkpoints are right without a watcher, so one that cannot start is no failure of theirs.
    with suppress(SnapstoreError):
        if not project.watcher().running:
            project.start_watcher()
            resident.start(str(store.path))
