import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from snapstore import Store, pause
from support import needs
from support.daytona_stand_in import daytona
from support.files import write
from support.sampling import EXHAUSTIVE

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("sampled", settings.get_profile("seeded"), max_examples=20)
settings.register_profile("long", settings.get_profile("seeded"), derandomize=False, max_examples=3000)
settings.load_profile("seeded" if EXHAUSTIVE else "sampled")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a server, a terminal or a time limit."""
    return os.cpu_count() + 1


def pytest_collection_modifyitems(config, items):
    if not EXHAUSTIVE:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("exhaustive")])
        items[:] = [item for item in items if not item.get_closest_marker("exhaustive")]


@pytest.fixture(scope="session", autouse=True)
def signals_arrive():
    """`nohup` and a script's `&` ignore these signals, and the programs that tests signal would too."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The first process of a container may block those of job control.
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU])
    for number in (signal.SIGHUP, signal.SIGQUIT):
        if signal.getsignal(number) is signal.SIG_IGN:
            # A handler keeps the signal harmless here, and a new program does not inherit it.
            signal.signal(number, lambda *_: None)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test sees the user's store, settings or Git configuration."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "XDG_", "DAYTONA_", "DOCKER_", "AWS_", "WATCHMAN_")) or name in (
            "NO_COLOR",
            "PAGER",
            "LESS",
        ):
            monkeypatch.delenv(name)
    (tmp_path / "home/.config/snapstore").mkdir(parents=True)
    if not needs.has_bubblewrap():
        write(tmp_path / "home/.config/snapstore", {"settings.toml": 'sandbox.provider = "local"\n'})
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("SNAPSTORE_DIR", str(tmp_path / "store"))
    monkeypatch.setenv("SNAPSTORE_DOCKER", "no-container-client")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def config(tmp_path):
    """The user's folder of settings."""
    return tmp_path / "home/.config/snapstore"


@pytest.fixture
def local_provider(config):
    """For a test that is about `local`, or whose commands must reach outside their workspace."""
    write(config, {"settings.toml": '[sandbox]\nprovider = "local"\n'})


@pytest.fixture
def store():
    with Store.open() as opened:
        yield opened


@pytest.fixture
def host(tmp_path):
    (tmp_path / "host").mkdir()
    return tmp_path / "host"


@pytest.fixture
def project(store, host):
    return store.project(host)


@pytest.fixture
def at_point(monkeypatch):
    """at_point(name, action) runs `action` in this process when that pause point is next reached."""
    planned = []

    def hook(name):
        for plan in planned:
            if plan[0] == name:
                planned.remove(plan)
                plan[1]()
                return

    monkeypatch.setattr(pause, "hook", hook)
    yield lambda name, action: planned.append((name, action))
    assert not planned, "a pause point was never reached"


@pytest.fixture
def one_second_disk(tmp_path):
    with needs.one_second_file_system(tmp_path / "coarse") as point:
        yield point


@pytest.fixture
def folding_disk(tmp_path):
    with needs.case_folding_file_system(tmp_path / "folding") as point:
        yield point


@pytest.fixture(scope="session")
def first_release(tmp_path_factory):
    return needs.release(1, tmp_path_factory.mktemp("release"))


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    with daytona(tmp_path / "cloud") as service:
        for name, value in service.variables.items():
            monkeypatch.setenv(name, value)
        # Any other spelling of the variable would send the SDK to the real service.
        from daytona import Daytona

        with Daytona() as client:
            assert service.url in repr(vars(client.v2._impl._api)) or service.url in repr(
                vars(client.v2._impl)
            )
        yield service
