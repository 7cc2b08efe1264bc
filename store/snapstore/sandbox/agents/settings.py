"""The files that an agent takes orders from: the user's, which a run gets copies of, and the project's."""

import glob
import os
from collections.abc import Iterable, Iterator

from snapstore.agents import Agent
from snapstore.compare.protected import is_protected
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import Origin, Sourced, is_within


def users_path(agent: Agent, path: str) -> str:
    """Where the user's own agent keeps what the sandbox's has at `path` of its home."""
    for variable, folder in agent.preset.moved_by.items():
        if (moved := os.environ.get(variable)) and (not folder or is_within(path, folder)):
            return os.path.abspath(
                os.path.join(os.path.expanduser(moved), os.path.relpath(path, folder or "."))
            )
    return os.path.join(loading.home(), path)


def users_files(agent: Agent, copied_anyway: Iterable[str]) -> dict[str, str]:
    """The real path of each, by its path in the sandbox's home."""
    found, copied_anyway = {}, list(copied_anyway)
    for pattern in agent.preset.user_files:
        folder, names = os.path.split(pattern)
        real_folder = users_path(agent, folder)
        for name in glob.glob(names, root_dir=real_folder):
            path, source = os.path.join(folder, name), os.path.join(real_folder, name)
            if (os.path.isfile(source) or os.path.isdir(source)) and not is_within(path, *copied_anyway):
                found[path] = source
    return found


def project_openings(agent: Agent, project: str) -> Iterator[Sourced[str]]:
    """Where snap answers the agent's own question about the folder, the user must have answered snap's."""
    if not agent.preset.skips_trust_question:
        return
    inside = glob.glob(f"{agent.settings_folder}/*", root_dir=project, include_hidden=True)
    for path in sorted([*(inside if agent.settings_folder else ()), *agent.other_settings]):
        real = os.path.join(project, path)
        below = b"/settings" if os.path.isdir(real) else b""
        if os.path.exists(real) and is_protected(os.fsencode(path) + below) and not path.endswith("ignore"):
            what = f"follow {path}, which can run programs that see the login of {agent.title}"
            yield Sourced(what, Origin("project", key=path))
