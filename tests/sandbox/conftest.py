import json

import pytest

from snapstore.sandbox.policy import loading
from support import needs
from support.files import write
from support.processes import snap


@pytest.fixture
def administrator(tmp_path, monkeypatch):
    """The administrator's folder, for calls in this process."""
    monkeypatch.setattr(loading, "ADMINISTRATOR_FOLDER", str(tmp_path / "etc"))
    return tmp_path / "etc"


class Box:
    """Runs commands under bubblewrap, through the command line."""

    def __init__(self, host, config, ordinary):
        self.host, self.config, self.ordinary = host, config, ordinary

    def policy(self, **fields):
        write(self.config, {"sandbox.json": json.dumps(fields)})

    def snap(self, *args, **options):
        return snap(*args, cwd=self.host, ordinary=self.ordinary, **options)

    def sh(self, script, *arguments, flags=(), **options):
        return self.snap("run", *flags, "--", "sh", "-c", script, "sh", *arguments, **options)

    def works(self, *scripts, flags=(), **options):
        """Which of the scripts succeed, all in one sandbox."""
        loop = 'for script; do if sh -c "$script" >/dev/null 2>&1; then echo yes; else echo no; fi; done'
        return [word == "yes" for word in self.sh(loop, *scripts, flags=flags, **options).out.split()]


@pytest.fixture(params=["as the caller", "as an ordinary user"])
def box(request, host, config):
    needs.bubblewrap()
    write(host, {"file": "canary\n"})
    return Box(host, config, ordinary=request.param == "as an ordinary user")
