"""What an isolated command needs of this machine: variables, programs and a temporary folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from snapstore.folder.write.removal import remove_absolute
from snapstore.sandbox import home
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import is_within
from snapstore.sandbox.process.supervision import cannot_start
from snapstore.sandbox.providers import installations, overlays
from snapstore.sandbox.providers.interface import SANDBOX_ROOT, Job, SandboxPaths

_OF_THIS_MACHINE = ("PATH", "USER", "LOGNAME", "SHELL", "PYENV_VERSION", "VIRTUAL_ENV")
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "http_proxy", "https_proxy", "all_proxy")


def variables_and_programs(job: Job, own_home: str, workspace: str) -> tuple[dict[str, str], list[str]]:
    """`own_home` and `workspace` are as the command sees them. The programs are paths of the host."""
    variables = _variables(job, own_home, workspace)
    programs = _needed_paths(job, variables.get("PATH", os.defpath))
    if rustup := _rustup_home(job):
        return {"RUSTUP_HOME": rustup} | variables, [*programs, rustup]
    return variables, programs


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


def _variables(job: Job, own_home: str, workspace: str) -> dict[str, str]:
    variables = {**job.harmless_variables(*_OF_THIS_MACHINE), "HOME": own_home}
    network = job.policy.network
    if network.is_open:
        # The machine's own proxy may be the only way out, but a password for it is not harmless.
        proxies = job.harmless_variables(*_PROXY_VARIABLES, "NO_PROXY", "no_proxy")
        variables |= {name: value for name, value in proxies.items() if "@" not in value}
    elif not network.is_blocked:
        from snapstore.sandbox.network.proxy import PORT

        variables |= dict.fromkeys(_PROXY_VARIABLES, f"http://127.0.0.1:{PORT}")
        variables["NODE_USE_ENV_PROXY"] = "1"
    user_base = os.path.join(loading.home(), ".local")
    program = installations.find(job.launch.command[0], variables.get("PATH", ""), job.paths.workspace)
    if program and os.path.dirname(os.path.realpath(program)) == os.path.realpath(f"{user_base}/bin"):
        # Python looks for what `pip install --user` put there below $HOME, which is another folder now.
        variables["PYTHONUSERBASE"] = user_base
    variables |= job.own_variables(workspace)
    if job.paths.at_project_path:
        variables["PWD"] = os.path.normpath(os.path.join(job.paths.places.project, job.launch.folder))
    return variables


def _rustup_home(job: Job) -> str | None:
    """The `cargo` on the PATH only starts a toolchain that it looks for below the home."""
    rustup = job.caller_variables.get("RUSTUP_HOME") or os.path.join(loading.home(), ".rustup")
    if (job.paths.has_dependencies or job.paths.lent) and os.path.isdir(rustup):
        return rustup if installations.find("rustup", job.caller_variables.get("PATH", ""), "/") else None
    return None


def _needed_paths(job: Job, search_path: str) -> list[str]:
    paths, name = job.paths, job.launch.command[0]
    folder = os.path.join(paths.workspace, job.launch.folder)
    layers = [item.lower for item in paths.overlays if item.upper == paths.workspace]
    on_host = partial(_on_host, paths)
    needed = installations.Installations(search_path, [paths.workspace_root, *layers], on_host)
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
        raise cannot_start(name, cause)
    return needed.paths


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
