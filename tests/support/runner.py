"""The fixture `runner`, for tests that hold under each provider on this machine."""

import pytest

from support import needs
from support.processes import snap


class Runner:
    """Runs shell scripts in a project under one provider, through the command line."""

    def __init__(self, folder, provider, ordinary):
        self.folder, self.provider, self.ordinary = folder, provider, ordinary

    def snap(self, *args, **options):
        return snap(*args, cwd=self.folder, ordinary=self.ordinary, **options)

    def sh(self, script, *flags, **options):
        return self.snap("run", "--provider", self.provider, *flags, "--", "sh", "-ec", script, **options)


@pytest.fixture(params=["bwrap", "bwrap as an ordinary user", "local", "landlock"])
def runner(request, host):
    provider = request.param.split()[0]
    if provider == "bwrap":
        needs.bubblewrap()
    if provider == "landlock":
        needs.landlock()
    return Runner(host, provider, ordinary="ordinary" in request.param)
