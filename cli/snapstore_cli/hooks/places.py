"""Which project an agent works in, given the folder in which it was started."""

from pathlib import Path

from snapstore import Agent, Project
from snapstore_cli.context import Context, is_same_folder, require_folder


def project_around(context: Context, start: str, agent: Agent) -> Project:
    """The nearest folder with history or with the agent's hooks, or else the top of the repository."""
    store, id = context.store, context.args.project
    require_folder(start)
    here, home = Path(start).resolve(), Path.home().resolve()
    known = store.find_project(here, id=id)
    folders = [folder for folder in (here, *here.parents) if not home.is_relative_to(folder)]
    for folder in folders:
        if (folder / agent.project_file).exists() or (
            is_same_folder(folder, known.folder) and known.log(limit=1)
        ):
            return store.project(folder, id=id)
    return store.project(next((folder for folder in folders if (folder / ".git").exists()), here), id=id)
