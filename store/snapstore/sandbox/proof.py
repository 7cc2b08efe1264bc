"""Has a provider show with real refusals that it works, once for each version of the system."""

import os
from contextlib import suppress
from typing import cast

from snapstore.errors import InputError, MachineError
from snapstore.objects.ids import short_digest
from snapstore.sandbox import home
from snapstore.sandbox.policy import loading
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.merging import merge
from snapstore.sandbox.policy.model import Layers
from snapstore.sandbox.policy.schema import ProviderName, SandboxOptions
from snapstore.sandbox.providers.interface import Provider, SandboxPaths
from snapstore.work import Work

# Raising it has every machine prove the providers again.
_REVISION = 2

_proven: set[str] = set()


def require(provider: Provider, name: str, version: str) -> None:
    """Raises a MachineError unless it has refused all that it must, now or earlier."""
    key = short_digest(os.fsencode(f"{version} {os.geteuid()} {_REVISION}")).hex()
    mark = os.path.join(loading.xdg_folder("XDG_CACHE_HOME", ".cache"), "proofs", f"{name}-{key}")
    if mark in _proven or os.path.exists(mark):
        return
    if problem := _first_problem(provider, cast(ProviderName, name)):
        remedy = f"a sandbox or a container around snap may keep {name} from working"
        raise MachineError("provider_down", f"{name} does not work here ({problem})", remedy)
    _proven.add(mark)
    # Where it cannot be remembered, each process proves it again.
    with suppress(OSError):
        os.makedirs(os.path.dirname(mark), exist_ok=True)
        open(mark, "w").close()


def _first_problem(provider: Provider, name: ProviderName) -> str | None:
    from snapstore.sandbox.policy_check import prove

    policy = merge(Layers(), SandboxOptions(provider=name, network="block"))
    with home.temporary() as top, Work() as work:
        project, store, own_home = (os.path.join(top, part) for part in ("project", "store", "store/home"))
        for folder in (project, workspace := os.path.join(own_home, "project")):
            os.makedirs(folder)
        for file in (f"{project}/canary", f"{store}/snapstore.json"):
            open(file, "w").close()
        try:
            checks = prove(
                provider, policy, SandboxPaths(workspace, own_home, "", Places(project, store)), work
            )
        except (InputError, MachineError) as error:
            return error.message
    said = {
        "allowed": "a command could",
        "refused": "a command could not",
        "broken": "no command could try to",
    }
    return next((f"{said[check.observed]} {check.action}" for check in checks if not check.ok), None)
