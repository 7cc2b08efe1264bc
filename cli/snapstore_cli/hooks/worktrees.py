"""Gives an agent that asks for a worktree a run's workspace, and stages its work."""

from functools import partial
from typing import TYPE_CHECKING

from snapstore import InputError, Project, Store
from snapstore_cli.hooks.events import Event

if TYPE_CHECKING:
    from snapstore import Run, RunInfo

_LABEL = "worktree"


def create(project: Project, event: Event) -> "Run":
    """A conversation that is resumed asks for the same name again, and gets its earlier work."""
    for info in project.runs():
        is_open = info.kind == "worktree" and info.workspace is not None
        if (
            is_open
            and event.worktree
            and info.labels.get(_LABEL) == event.worktree
            and _is_owner(event, info)
        ):
            return project.run(info.name)
    labels = {"agent": event.agent.name, "conversation": event.conversation, _LABEL: event.worktree}
    # The agent needs a real folder, so the settings may not choose an overlay.
    # A reused one would have the path of an earlier worktree, whose removal may yet arrive.
    start = partial(project.copy_in, worktree=True, dev=True, copy="auto", isolation="fresh", labels=labels)
    try:
        return start(name=event.worktree or None)
    except InputError as error:
        if error.kind == "untrusted":
            # The agent made this call, so the user has no command to which to add a flag.
            hint = "`snap policy show --dev --trust` allows it"
            raise InputError(error.kind, error.message, hint) from None
        if error.kind not in ("bad_name", "run_exists"):
            raise
    return start()


def _is_owner(event: Event, info: "RunInfo") -> bool:
    return info.labels.get("conversation") == event.conversation


def give_back(store: Store, event: Event) -> None:
    run = store.find_run(event.worktree) if event.worktree else None
    if run is None or run.info().kind != "worktree":
        message = f"'{event.worktree}' is not a worktree that snapstore made, so it was left alone"
        raise InputError("unknown_run", message, "`snap ps` lists the project's runs")
    if not _is_owner(event, run.info()):
        message = f"the worktree '{event.worktree}' belongs to another conversation, so it was left alone"
        raise InputError("usage", message, f"`snap stop {run.name}` stages its work and removes it")
    run.stop()
    if run.info().workspace is not None:
        message = f"some work in the worktree could not be staged, so run {run.name} keeps its workspace"
        raise InputError("usage", message, f"`snap out {run.name}` lists it")
