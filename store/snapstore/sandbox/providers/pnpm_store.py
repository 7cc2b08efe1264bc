"""pnpm adds to a lent `node_modules` only if that names the store which pnpm is about to use."""

import os
import re

from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.folder.roots import open_root
from snapstore.sandbox import home
from snapstore.sandbox.providers.interface import SandboxPaths

_STORE_LINE = rb"""(?m)^\s*"?storeDir"?: *["']?(/[^\0\n"']*)/v\d+["']?,?$"""
_MOST_STATE_BYTES = 16 << 20


def of_project(paths: SandboxPaths) -> str | None:
    """The store that the user's packages came from."""
    for path in _state_files(paths):
        state = read_outside_file(os.fsencode(os.path.join(paths.places.project, path)))
        if found := re.search(_STORE_LINE, state):
            return os.path.normpath(os.fsdecode(found[1]))
    return None


def variables_for(store: str) -> dict[str, str]:
    return {"npm_config_store_dir": store, "pnpm_config_store_dir": store}


def redirect(paths: SandboxPaths, store: str) -> dict[str, str]:
    """Makes the lent copies name `store`, where the user's is read-only. Returns the variables for pnpm."""
    root, variables = os.fsencode(paths.workspace_root), {}
    for path in _state_files(paths):
        below_root = os.fsencode(os.path.normpath(os.path.join(paths.package, path)))
        _, state = home.read_file(root, below_root, _MOST_STATE_BYTES) or (0, b"")
        if found := re.search(_STORE_LINE, state):
            variables = variables_for(store)
            if found[1] != os.fsencode(store):
                with open_root(root) as root_fd:
                    before, after = state[: found.start(1)], state[found.end(1) :]
                    home.replace_file(root_fd, below_root, before + os.fsencode(store) + after)
    return variables


def _state_files(paths: SandboxPaths) -> list[str]:
    return [f"{path}/.modules.yaml" for path in paths.lent if os.path.basename(path) == "node_modules"]
