"""Keeps the fact that an event was lost, and tells the store once it can listen again."""

import os
import time
from collections.abc import Callable
from functools import partial
from math import inf
from pathlib import Path

from snapstore import AGENTS, Agent, Project
from snapstore_cli import resident_client
from snapstore_cli.context import Context
from snapstore_cli.hooks import failures, places
from snapstore_cli.hooks.events import Event
from snapstore_cli.hooks.failures import Gap, storable


def gap_of(context: Context, event: Event, folder: str, error: BaseException) -> Gap | None:
    """None for a folder that can have no checkpoints."""
    if not os.path.isdir(folder) or Path.home().resolve().is_relative_to(os.path.realpath(folder)):
        return None
    return Gap(
        _store(context),
        os.fsencode(os.path.realpath(folder)),
        context.args.project,
        event.agent.name,
        storable(event.conversation),
        # Without an id, the lost turn would be taken for the rest of the one before it.
        storable(event.turn) or (f"{time.time_ns():x}" if event.moment == "turn_start" else ""),
        failures.describe(error)[1],
        time.time(),
    )


def deliver(
    context: Context, project: Project, deadline: float = inf, on_late: Callable[[], None] | None = None
) -> None:
    """A gap is kept until the store has taken it."""
    for gap in failures.gaps():
        folder = os.fsdecode(gap.folder)
        if (gap.store, gap.project) != (_store(context), context.args.project) or gap.agent not in AGENTS:
            continue
        if not _is_in(context, project, folder, AGENTS[gap.agent]):
            continue
        project.checkpoint(
            "gap",
            agent=gap.agent,
            conversation=gap.conversation,
            turn=gap.turn,
            message=gap.cause,
            deadline=deadline,
            on_noted=partial(failures.forget, gap),
            on_late=on_late,
        )


def prepare_rewind(context: Context) -> None:
    """Chooses the project as the hooks do, and tells it what they could not."""
    context.project = places.unless_ignored_worktree(context, context.project, ".")
    deliver(context, context.project)


def _is_in(context: Context, project: Project, folder: str, agent: Agent) -> bool:
    if not Path(folder).is_relative_to(project.folder):
        return False
    return not os.path.isdir(folder) or places.project_around(context, folder, agent).folder == project.folder


def _store(context: Context) -> bytes:
    return os.fsencode(os.path.realpath(context.args.store or resident_client.default_store()))
