"""`hook run`: acts on one event, without ever blocking the agent or speaking to it."""

import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from snapstore import Checkpoint, MachineError, Project, SnapstoreError, Store
from snapstore_cli.context import Context
from snapstore_cli.hooks import events, failures, places, worktrees
from snapstore_cli.hooks.events import Event

_PATIENCE_SECONDS = 5
# Below this, checking every file takes less time than starting Python does.
_FILES_WORTH_WATCHING = 10_000


def run(context: Context) -> None:
    deadline = time.time() + _PATIENCE_SECONDS
    event = events.read(sys.stdin.fileno(), deadline)
    if event is None:
        return
    if event.moment == "worktree_create":
        project = places.project_around(context, event.project_folders[0], event.agent)
        context.console.print([str(worktrees.create(project, event).workspace)], page=False)
    elif event.moment == "worktree_remove":
        worktrees.give_back(context.store, event)
    elif "SNAPSTORE_RUN" not in os.environ:
        _in_background(lambda release: _record(context, event, deadline, release), deadline)


def _in_background(job: Callable[[Callable[[], None]], None], deadline: float) -> None:
    """Returns at the deadline, or once the job calls the function that it is given. The job goes on."""
    reader, writer = os.pipe()
    if not os.fork():
        os.close(reader)
        _detached(job, writer)
    os.close(writer)
    if select.select([reader], [], [], max(0, deadline - time.time()))[0] and not os.read(reader, 1):
        message = "the process that was taking a checkpoint was killed"
        raise MachineError("io", message, "check the free memory")


def _detached(job: Callable[[Callable[[], None]], None], writer: int) -> NoReturn:
    def release() -> None:
        with suppress(OSError):
            os.write(writer, b".")

    try:
        with _noting_failure("."):
            # An agent waits for the end of its hook's output, and may kill the hook's process group.
            os.setsid()
            nowhere = os.open(os.devnull, os.O_RDWR)
            for stream in range(3):
                os.dup2(nowhere, stream)
            job(release)
        release()
    finally:
        os._exit(0)


@contextmanager
def _noting_failure(folder: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.record(error, folder)


def _record(context: Context, event: Event, deadline: float, release: Callable[[], None]) -> None:
    assert event.moment != "worktree_create" and event.moment != "worktree_remove"
    failures.reserve_room()
    store = context.store
    if (run := store.find_run(event.working_folder)) is not None:
        # An agent that keeps its worktree never gives it back, and its work should be staged all the same.
        if event.moment == "turn_end" and run.info().kind == "worktree":
            run.copy_out()
        return
    taken: list[tuple[Project, Checkpoint]] = []
    for folder in event.project_folders:
        with _noting_failure(folder):
            project = places.project_around(context, folder, event.agent)
            checkpoint = project.checkpoint(
                event.moment,
                agent=event.agent.name,
                conversation=event.conversation,
                turn=event.turn,
                tool=event.tool,
                message=event.message,
                deadline=deadline,
                on_late=release,
            )
            if checkpoint is not None:
                taken.append((project, checkpoint))
                _require_complete(checkpoint)
    release()
    for project, checkpoint in taken:
        with _noting_failure(str(project.folder)):
            if event.moment != "turn_start":
                project.trim_checkpoints()
            elif checkpoint.files >= _FILES_WORTH_WATCHING and not checkpoint.watched:
                _start_watching(store, project)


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
