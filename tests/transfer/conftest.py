import os
import threading

import pytest

from snapstore import Store
from snapstore_bench import s3_server
from support import needs
from support.files import write


@pytest.fixture
def other(tmp_path):
    with Store.open(tmp_path / "other-store") as opened:
        yield opened


@pytest.fixture
def far(other, tmp_path):
    return other.project(write(tmp_path / "far", {}))


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    for program in ("weed", "curl"):
        needs.program(program)
    with s3_server.seaweed(tmp_path_factory.mktemp("seaweed")) as port:
        yield port


class Faulty(s3_server.Relayed):
    def answer(self, body):
        fault = next(self.server.faults, None)
        self.close_connection = fault is not None
        if fault == "500":
            self.send_error(500)
        elif fault == "silence":
            self.server.ending.wait()
        elif fault == "lost answer":
            self.forwarded(body)
        elif fault == "cut":
            self.wfile.write(self.forwarded(body)[:-3])
        else:
            super().answer(body)


@pytest.fixture
def relay(seaweed, monkeypatch):
    with s3_server.relay(seaweed, Faulty) as started:
        started.faults, started.ending = iter(()), threading.Event()
        for name, value in s3_server.variables_for(started.server_port).items():
            monkeypatch.setenv(name, value)
        yield started
        started.ending.set()


@pytest.fixture
def s3_url(relay):
    return f"s3://{s3_server.BUCKET}/{os.urandom(4).hex()}/project"


@pytest.fixture(params=["s3", "file"])
def url(request, tmp_path):
    return request.getfixturevalue("s3_url") if request.param == "s3" else f"file://{tmp_path}/a%20remote"
