"""What an isolated command needs of this machine: variables, programs and a temporary folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from snapstore.agents import AGENTS
from snapstore.folder.write.removal import remove_absolute
from snapstore.sandbox import home
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.process.supervision import cannot_start
from snapstore.sandbox.providers import installations, overlays, pnpm_store
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Job, SandboxPaths
from snapstore.sandbox.toolchains import versions
from snapstore.sandbox.toolchains.inventory import Inventory
from snapstore.sandbox.toolchains.table import ECOSYSTEMS

_OF_THIS_MACHINE = ("PATH", "USER", "LOGNAME", "SHELL", "VIRTUAL_ENV")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")
# Java ignores the variables, and Maven ignores Java's own properties unless it is told otherwise.
_JAVA_PROXY = (
    "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort={port} -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={port}"
    " -Dhttp.nonProxyHosts= -Daether.connector.http.useSystemProperties=true"
)


class Needs(NamedTuple):
    """The paths are the host's."""

    variables: dict[str, str]
    """All but HOME."""
    toolchains: list[str]
    other_programs: list[str]
    """What links on the PATH lead to."""
    inventory: Inventory
    version_files: dict[str, str]


def of(job: Job, workspace: str) -> Needs:
    """`workspace` is as the command sees it."""
    paths, project = job.paths, job.paths.places.project
    variables = _variables(job, workspace)
    search_path = variables.get("PATH", os.defpath)
    exposed = [paths.project_root, paths.workspace_root, *(grant.real for grant in job.policy.writable)]
    inventory = Inventory(
        project, {**job.caller_variables, "PATH": search_path, **_moved_pnpm_store(paths)}, exposed
    )
    if paths.has_dependencies:
        inventory.add_ecosystems(start_in_project(job), job.launch.command[0])
    # They come second, since an ecosystem's settings may name a manager's folder.
    inventory.add_managers()
    if not paths.at_project_path:
        inventory.variables |= versions.rustup_override(inventory.variables, start_in_project(job))
    needed = _installations(job, search_path, inventory)
    toolchains = [*inventory.toolchains, *needed.paths]
    needed.add_linked_programs()
    return Needs(
        inventory.variables | variables, toolchains, needed.paths, inventory, version_files(job, inventory)
    )


def version_files(job: Job, inventory: Inventory) -> dict[str, str]:
    paths, root = job.paths, job.paths.project_root

    def in_workspace(path: str) -> bool:
        copy = paths.workspace_root + path.removeprefix(root)
        return is_within(path, root) and os.path.lexists(overlays.on_host(paths.overlays, copy))

    return versions.outside_files(
        inventory.managers, paths.places.project, start_in_project(job), in_workspace
    )


def start_in_project(job: Job) -> str:
    return os.path.normpath(os.path.join(job.paths.places.project, job.launch.folder))


def _moved_pnpm_store(paths: SandboxPaths) -> dict[str, str]:
    """It is not in the home if the project is on another disk. The path may have come with the project."""
    store = pnpm_store.of_project(paths) or ""
    return {"@pnpm": store} if os.path.basename(store) == ".pnpm-store" else {}


@contextmanager
def temporary_folder(paths: SandboxPaths) -> Iterator[str]:
    """It lasts for one command, and is on the store's disk, since memory could not hold a large build."""
    if not paths.temporary:
        with home.temporary() as folder:
            yield folder
        return
    os.makedirs(os.path.dirname(paths.temporary), exist_ok=True)
    remove_absolute(paths.temporary)
    os.mkdir(paths.temporary)
    try:
        yield paths.temporary
    finally:
        remove_absolute(paths.temporary)


def _variables(job: Job, workspace: str) -> dict[str, str]:
    variables = job.harmless_variables(*_OF_THIS_MACHINE)
    network = job.policy.network
    if network.is_open:
        # The machine's own proxy may be the only way out, but a password for it is not harmless.
        proxies = job.harmless_variables(*_PROXY_VARIABLES, "NO_PROXY", "no_proxy")
        variables |= {name: value for name, value in proxies.items() if "@" not in value}
    elif not network.is_blocked:
        from snapstore.sandbox.network.proxy import PORT

        variables |= dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PORT}")
        variables["NODE_USE_ENV_PROXY"] = "1"
        variables["JAVA_TOOL_OPTIONS"] = _JAVA_PROXY.format(port=PORT)
    user_base = os.path.join(loading.home(), ".local")
    program = installations.find(job.launch.command[0], variables.get("PATH", ""), job.paths.workspace)
    if program and os.path.dirname(os.path.realpath(program)) == os.path.realpath(f"{user_base}/bin"):
        # Python looks for what `pip install --user` put there below $HOME, which is another folder now.
        variables["PYTHONUSERBASE"] = user_base
    variables |= job.own_variables(workspace)
    if job.paths.at_project_path:
        variables["PWD"] = os.path.normpath(os.path.join(job.paths.places.project, job.launch.folder))
    return variables


def _installations(job: Job, search_path: str, inventory: Inventory) -> installations.Installations:
    paths, name = job.paths, job.launch.command[0]
    folder = os.path.join(paths.workspace, job.launch.folder)
    layers = [item.lower for item in paths.overlays if item.upper == paths.workspace]
    on_host = partial(_on_host, paths)
    needed = installations.Installations(
        search_path, paths.project_root, [paths.workspace_root, *layers], on_host
    )
    for path in paths.lent:
        needed.add_environment(os.path.normpath(os.path.join(paths.places.project, path)))
    # Only a missing program is judged here, and one that may exist only inside the sandbox is not.
    is_inside = name.startswith((SANDBOX_ROOT, "..")) or SANDBOX_ROOT in search_path
    if program := needed.find(name, folder):
        needed.add_program(program, folder)
        for interpreter in installations.interpreter_of(program)[:1]:
            exists = os.path.exists(on_host(os.path.join(folder, interpreter)))
            if not exists and not interpreter.startswith(SANDBOX_ROOT):
                raise cannot_start(name, f"its interpreter {interpreter} does not exist")
    elif not is_inside and not os.path.islink(on_host(os.path.join(folder, name))):
        cause = "there is no such executable file" if "/" in name else "it is not on the PATH"
        agents = (agent for agent in AGENTS.values() if agent.preset.program == name)
        raise cannot_start(name, cause, *(f"install {agent.title} first" for agent in agents))
    for prefix in inventory.prefixes:
        needed.add_prefix(prefix)
    for environment in inventory.environments:
        # Hatch keeps several in one folder.
        for venv in (environment.path, *(entry.path for entry in os.scandir(environment.path))):
            needed.add_environment(venv)
    tools = [tool for ecosystem in ECOSYSTEMS.values() for tool in ecosystem.programs.split()]
    for program in filter(None, (needed.find(tool, folder) for tool in tools)):
        needed.add_program(program, folder)
    if paths.at_project_path:
        versions.check_programs(
            [name, *tools],
            search_path,
            paths.places.project,
            start_in_project(job),
            partial(_is_lacking, paths),
        )
    return needed


def _is_lacking(paths: SandboxPaths, path: str) -> bool:
    """Whether it is in the project, and the run never got it."""
    lent = (os.path.normpath(os.path.join(paths.places.project, each)) for each in paths.lent)
    is_own = is_within(path, paths.project_root) and not is_within(path, *lent)
    return is_own and not os.path.lexists(_on_host(paths, path))


def _on_host(paths: SandboxPaths, path: str) -> str:
    """The file that the sandbox will find at `path`, with the workspace and its overlays in place."""
    if not (paths.at_project_path or paths.overlays):
        return path
    path = os.path.normpath(path)
    for spelling in (paths.project_root, *paths.other_spellings) if paths.at_project_path else ():
        if is_within(path, spelling):
            path = paths.workspace_root + path.removeprefix(spelling)
            break
    return overlays.on_host(paths.overlays, path)
