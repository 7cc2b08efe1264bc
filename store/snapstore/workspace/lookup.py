"""Finds the run whose workspace a folder lies in.

Even `snap log` asks, so this goes by the records alone and imports none of the kinds of workspace.
"""

import os

from snapstore.history import projects, runs
from snapstore.history.runs import RunRef, SandboxRecord
from snapstore.objects.layout import Layout
from snapstore.objects.object_store import ObjectStore
from snapstore.workspace import locations


def run_around(objects: ObjectStore, start: bytes) -> RunRef | None:
    """The run whose workspace is nearest at or above `start`, unless a project with runs is nearer."""
    around = []
    with objects.database.reading() as transaction:
        nearest = projects.nearest_project(transaction, start, None)
        nearest_depth = len(nearest.folder) if projects.load_project(transaction, nearest).run_count else 0
        for project in projects.all_projects(transaction):
            for run in runs.all_runs(transaction, project):
                folder = _folder_of(objects.layout, run.sandbox or SandboxRecord())
                if folder and len(folder) > nearest_depth and os.path.commonpath([folder, start]) == folder:
                    around.append((len(folder), run.created_ns, run.ref(project._replace(folder=run.folder))))
    return max(around, key=lambda item: item[:2])[2] if around else None


def _folder_of(layout: Layout, sandbox: SandboxRecord) -> bytes | None:
    if sandbox.location is None:
        return sandbox.own_folder
    is_plain = not locations.provider_of(sandbox.location) and sandbox.copy != "overlay"
    return locations.workspace_path(layout, sandbox.location) if is_plain else None
