"""For tests of runs that go on while the test does something else."""

import time

import pytest

from snapstore import Store

UNTIL_DONE = "until [ -e done ]; do sleep 0.05; done"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def log_of(run):
    return b"".join(run.logs()).decode()


@pytest.fixture
def ends_runs(own_home, host):
    """A test that fails leaves no detached command behind."""
    yield
    with Store.open() as store:
        project = store.project(host)
        for info in project.runs():
            project.run(info.name).terminate()
