import pytest

from snapstore.sandbox.toolchains.table import LOCATIONS
from support.runner import runner

__all__ = ["runner"]


@pytest.fixture(autouse=True)
def usual_locations(monkeypatch):
    for name in LOCATIONS:
        monkeypatch.delenv(name, raising=False)
