import os

import pytest

from snapstore import AGENTS
from support import needs
from support.files import Executable, write

# It prints its arguments, but for leading settings. Its login writes $LOGIN to the file in $LOGIN_FILE.
STAND_IN = b"""#!/bin/sh
while [ "$1" = -c ]; do shift 2; done
for word; do printf '[%s]' "$word"; done; echo
if [ -n "$LOGIN" ]; then mkdir -p "$HOME/${LOGIN_FILE%/*}"; echo "$LOGIN" > "$HOME/$LOGIN_FILE"; fi
eval "$THEN"
"""


@pytest.fixture
def stand_ins(tmp_path, host, monkeypatch):
    """Scripts under the agents' names come first on the PATH, and none of the user's keys is set."""
    write(tmp_path / "bin", {agent.preset.program: Executable(STAND_IN) for agent in AGENTS.values()})
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    for preset in (agent.preset for agent in AGENTS.values()):
        for name in (*preset.key_variables, *preset.passed_variables, *preset.moved_by):
            monkeypatch.delenv(name, raising=False)
    write(host, {"app.py": "1\n"})
    monkeypatch.chdir(host)


@pytest.fixture(params=["bwrap", "landlock", "local"])
def provider(request, config):
    {"bwrap": needs.bubblewrap, "landlock": needs.landlock, "local": lambda: None}[request.param]()
    write(config, {"settings.toml": f'sandbox.provider = "{request.param}"\n'})
    return request.param
