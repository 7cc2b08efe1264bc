"""Makes each tool in a run the version that it is in the project, or refuses the command."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator

from snapstore.errors import InputError
from snapstore.remedies import use_option
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.model import folders_above
from snapstore.sandbox.providers import installations
from snapstore.sandbox.toolchains import settings
from snapstore.sandbox.toolchains.table import MISE_KEYS, Manager

_PLAIN_NAME = r"\.?([a-z]+-version|nvmrc|tool-versions|rust-toolchain(\.toml)?)"
_MISE_FILE = "mise.toml"
_FOR_ALL_FOLDERS = (".tool-versions", ".config/mise/")
_SAME_TOOLS = {"nodejs": "node", "golang": "go"}


def outside_files(
    managers: Iterable[Manager], project: str, start: str, in_workspace: Callable[[str], bool]
) -> dict[str, str]:
    """The version files that count in the folder `start`, and that the workspace lacks.

    They are joined by name, to lie in one folder above the workspace. There they cannot override a file
    that the workspace has, so one that would is refused.
    """
    joined: dict[str, str] = {}
    for manager in managers:
        chosen: set[str] = set()
        files: dict[str, str] = {}
        overriding = None
        for path, name in _version_files(manager, start):
            try:
                text, tools = _choices(path, name, chosen)
            except InputError:
                # The run's own tool will complain, and the run may be there to repair the file.
                if in_workspace(path):
                    continue
                raise
            if in_workspace(path):
                if overriding and not overriding[1].isdisjoint(_choices(path, name, set())[1]):
                    raise _refusal(overriding[0], project, f"overrides {os.path.relpath(path, project)}")
            elif text:
                files[name] = files.get(name, "") + text
                overriding = (overriding[0], overriding[1] | tools) if overriding else (path, tools)
            chosen |= tools
        joined = files | joined
    return joined


def _version_files(manager: Manager, start: str) -> Iterator[tuple[str, str]]:
    """Each with the name of the file in which a run gets it."""
    home, patterns = os.path.realpath(loading.home()), manager.version_files.split()
    places = [(folder, pattern) for folder in (start, *folders_above(start), "/") for pattern in patterns]
    places += ((home, pattern) for pattern in patterns if pattern.startswith(_FOR_ALL_FOLDERS))
    for folder, pattern in dict.fromkeys(places):
        # A run gets that one among its settings.
        if (folder, pattern) == (home, ".config/mise/config.toml"):
            continue
        for name in sorted(glob.glob(pattern, root_dir=folder), reverse=True):
            if not os.path.isfile(path := os.path.join(folder, name)):
                continue
            if "mise" in pattern:
                yield path, _MISE_FILE
            # A link may have come with a project, and lead to a secret. Of mise's, only some keys are read.
            elif folder == home or re.fullmatch(_PLAIN_NAME, os.path.basename(os.path.realpath(path))):
                yield path, name


def _choices(path: str, name: str, chosen: set[str]) -> tuple[str, set[str]]:
    """What the file says of the tools and settings that are not `chosen` yet, and their names."""
    tools = set()
    if name not in (_MISE_FILE, ".tool-versions"):
        return ("", {""}) if chosen else (settings.read_text(path), {""})

    def keeps(key: str) -> bool:
        if name == _MISE_FILE and not settings.is_among(key, MISE_KEYS):
            return False
        tool = key.split(".")[1] if key.startswith("tools.") else key
        if (tool := _SAME_TOOLS.get(tool, tool)) not in chosen:
            tools.add(tool)
        return tool not in chosen

    return settings.filtered(path, keeps).text, tools


def _refusal(path: str, project: str, effect: str) -> InputError:
    shown = os.path.relpath(path, project)
    message = f"a tool would have another version than in your project: the run lacks {shown}, which {effect}"
    return InputError("unenforceable", message, use_option("lends it to a new run", with_paths=[shown]))


def rustup_override(variables: dict[str, str], start: str) -> dict[str, str]:
    """`rustup override` goes by a folder's path, which the workspace may not have."""
    if "RUSTUP_HOME" not in variables or "RUSTUP_TOOLCHAIN" in variables:
        return {}
    values = settings.filtered(os.path.join(variables["RUSTUP_HOME"], "settings.toml"), bool).values
    for folder in (start, *folders_above(start), "/"):
        if toolchain := values.get(f"overrides.{folder}"):
            return {"RUSTUP_TOOLCHAIN": toolchain}
        if any(os.path.exists(f"{folder}/rust-toolchain{ending}") for ending in ("", ".toml")):
            break
    return {}


def check_programs(
    names: Iterable[str], search_path: str, project: str, start: str, is_lacking: Callable[[str], bool]
) -> None:
    """Refuses if the workspace lacks a program of the project, and the PATH would give another one."""
    for name in names:
        outside = installations.find(name, search_path, start)
        if outside and is_lacking(outside := os.path.normpath(outside)):
            inside = installations.find(
                name, search_path, start, lambda path: "" if is_lacking(path) else path
            )
            if inside and os.path.realpath(inside) != os.path.realpath(outside):
                raise _refusal(os.path.dirname(outside), project, f"comes before {inside} on the PATH")
