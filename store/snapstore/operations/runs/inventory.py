"""Lists the sandboxes that exist, by asking each provider."""

import os
import threading
import time
from collections.abc import Iterator

from snapstore.errors import SnapstoreError
from snapstore.history import projects, runs
from snapstore.results.inventory import Inventory, ProviderFailure, SandboxInfo
from snapstore.results.snapshots import public_time
from snapstore.sandbox import resolution
from snapstore.sandbox.guest import engine
from snapstore.sandbox.guest.engine import Listed
from snapstore.sandbox.policy.loading import Places
from snapstore.session import Session
from snapstore.workspace import kinds


def take(session: Session, project_folder: str | None, timeout: float) -> Inventory:
    disabled = resolution.disabled_providers(
        Places(project_folder or os.devnull, session.objects.layout.root)
    )
    answers: dict[str, list[Listed] | str] = {}
    asked = [name for name in resolution.GUEST_PROVIDERS if name not in disabled]
    # A provider that hangs keeps its thread, which must not keep the process.
    threads = [threading.Thread(target=_ask, args=(name, timeout, answers), daemon=True) for name in asked]
    for thread in threads:
        thread.start()
    holders: dict[str, str] = {}
    found = [item for item in _on_this_machine(session, holders) if item.provider not in disabled]
    deadline = time.monotonic() + timeout
    failures = []
    for name, thread in zip(asked, threads, strict=True):
        thread.join(max(0, deadline - time.monotonic()))
        answer = answers.get(name, f"it did not answer within {timeout:g} s")
        if isinstance(answer, str):
            failures.append(ProviderFailure(name, answer.encode(errors="replace").decode()))
        else:
            found += [_described(name, item, holders) for item in answer]
    return Inventory(tuple(sorted(found, key=lambda item: (item.provider, item.id))), tuple(failures))


def _ask(name: str, timeout: float, answers: dict[str, list[Listed] | str]) -> None:
    try:
        # A little less, so that a client which hangs is ended before the caller goes on.
        answers[name] = resolution.engine_named(name).listed(timeout * 0.95)
    except SnapstoreError as error:
        answers[name] = error.message
    except Exception as error:
        answers[name] = f"its answer could not be understood ({type(error).__name__}: {error})"


def _described(provider: str, item: Listed, holders: dict[str, str]) -> SandboxInfo:
    mode, *ranges = item.labels.get(engine.NETWORK_LABEL, "").split(",")
    return SandboxInfo(
        provider=provider,
        id=item.id,
        state=item.state,
        labels=item.labels,
        network=mode or None,
        allowed_ranges=tuple(ranges),
        image=item.image,
        project=item.labels.get(engine.PROJECT_LABEL),
        run=holders.get(item.labels.get(engine.WORKSPACE_LABEL, "")),
        created=item.created,
        started=item.started,
    )


def _on_this_machine(session: Session, holders: dict[str, str]) -> Iterator[SandboxInfo]:
    """For `local` and `bwrap` the store is the authority. `holders` gets the run of each workspace's id."""
    layout = session.objects.layout
    with session.objects.database.reading() as transaction:
        held = [(p, run) for p in projects.all_projects(transaction) for run in runs.all_runs(transaction, p)]
    for project, run in held:
        workspace = kinds.of_run(session, run)
        if workspace.id is None:
            continue
        holders[workspace.id] = run.name
        if workspace.folder is not None:
            yield SandboxInfo(
                provider=run.provider,
                id=workspace.id,
                state="running" if runs.is_running(layout, project, run.name) else "idle",
                labels=run.labels,
                network=None,
                allowed_ranges=(),
                image=None,
                project=project.name,
                run=run.name,
                created=public_time(run.created_ns),
                started=None,
            )
