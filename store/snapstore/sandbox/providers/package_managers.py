"""What package managers need in a sandbox whose home is not the user's, to work with lent dependencies."""

import os
import re
from typing import NamedTuple

from snapstore.folder.ignore.rule_files import read_outside_file
from snapstore.sandbox.policy import loading
from snapstore.sandbox.providers import installations
from snapstore.sandbox.providers.interface import Job

_PNPM_STORE = rb"""(?m)^\s*"?storeDir"?: *["']?(/[^\0\n"']*)/v\d+["']?,?$"""


class Needs(NamedTuple):
    variables: dict[str, str]
    read_only: list[str]
    scratch: list[str]
    """Empty, writable folders."""


def needs_of(job: Job) -> Needs:
    needs, paths = Needs({}, [], []), job.paths
    if not (paths.at_project_path or paths.lent):
        return needs
    # The `cargo` on the PATH only starts a toolchain that it looks for below the home.
    rustup = job.caller_variables.get("RUSTUP_HOME") or os.path.join(loading.home(), ".rustup")
    if os.path.isdir(rustup) and installations.find("rustup", job.caller_variables.get("PATH", ""), "/"):
        needs.variables["RUSTUP_HOME"] = rustup
        needs.read_only.append(rustup)
    # pnpm refuses to add to packages that came from a store at another path.
    for path in paths.lent:
        if os.path.basename(path) == "node_modules":
            state = read_outside_file(os.fsencode(os.path.join(paths.places.project, path, ".modules.yaml")))
            if found := re.search(_PNPM_STORE, state):
                store = os.path.normpath(os.fsdecode(found[1]))
                needs.variables.update(npm_config_store_dir=store, pnpm_config_store_dir=store)
                needs.scratch.append(store)
                break
    return needs
