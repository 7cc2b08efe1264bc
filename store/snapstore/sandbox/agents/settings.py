"""The files that an agent takes orders from: the user's, which a run gets copies of, and the project's."""

import glob
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from blake3 import blake3

from snapstore.agents import AGENTS, Agent
from snapstore.compare.protected import is_protected
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import Origin, Sourced, is_within

_KEY_FOLDERS = (".ssh", ".gnupg", ".aws")
_MOST_HASHED = 1 << 24


def users_path(agent: Agent, path: str) -> str:
    """Where the user's own agent keeps what the sandbox's has at `path` of its home."""
    for variable, folder in agent.preset.moved_by.items():
        if (moved := os.environ.get(variable)) and (not folder or is_within(path, folder)):
            return os.path.abspath(
                os.path.join(os.path.expanduser(moved), os.path.relpath(path, folder or "."))
            )
    return os.path.join(loading.home(), path)


def users_secrets() -> list[str]:
    """The real paths of the user's keys and own logins, also from before a variable moved them."""
    logins = [(agent, path) for agent in AGENTS.values() if (path := agent.preset.login_file)]
    usual = (os.path.join(loading.home(), path) for path in (*_KEY_FOLDERS, *(path for _, path in logins)))
    return [os.path.realpath(path) for path in (*usual, *(users_path(*login) for login in logins))]


def users_files(agent: Agent, copied_anyway: Iterable[str]) -> dict[str, str]:
    """The real path of each, by its path in the sandbox's home."""
    found, copied_anyway, secrets = {}, list(copied_anyway), users_secrets()
    for pattern in agent.preset.user_files:
        folder, names = os.path.split(pattern)
        real_folder = users_path(agent, folder)
        for name in glob.glob(names, root_dir=real_folder):
            path, source = os.path.join(folder, name), os.path.join(real_folder, name)
            real = os.path.realpath(source)
            if is_within(real, *secrets) or any(is_within(secret, real) for secret in secrets):
                continue
            if (os.path.isfile(source) or os.path.isdir(source)) and not is_within(path, *copied_anyway):
                found[path] = source
    return found


def project_openings(agent: Agent, project: str, *, is_workspace: bool = False) -> Iterator[Sourced[str]]:
    """Where snap answers the agent's own question about the folder, the user must have answered snap's."""
    if not agent.preset.skips_trust_question:
        return
    inside = glob.glob(f"{agent.settings_folder}/*", root_dir=project, include_hidden=True)
    for path in sorted([*(inside if agent.settings_folder else ()), *agent.other_settings]):
        real = os.path.join(project, path)
        below = b"/settings" if os.path.isdir(real) else b""
        if os.path.exists(real) and is_protected(os.fsencode(path) + below) and not path.endswith("ignore"):
            yield _following(agent, project, path)
    # In the project, that file is usually ignored, and then no run gets it.
    if is_workspace and (path := agent.preset.variables_file) and os.path.isfile(os.path.join(project, path)):
        yield _following(agent, project, path)


def _following(agent: Agent, project: str, path: str) -> Sourced[str]:
    """The text is what the user trusts, so it changes with the file."""
    version = ""
    if os.path.isfile(real := os.path.join(project, path)):
        with suppress(OSError), open(real, "rb") as file:
            content = file.read(min(os.path.getsize(real), _MOST_HASHED))
            version = f" (version {blake3(content).hexdigest(8)})"
    what = f"follow {path}{version}, which can get at the login of {agent.title}"
    return Sourced(what, Origin("project", key=path))
