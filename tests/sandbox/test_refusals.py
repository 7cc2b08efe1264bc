"""One suite of refusals, each beside an allowed action, for every way of isolating a command on Linux.

Every target is a file, a socket or a process that the test has made.
"""

import ctypes
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
import termios
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support import needs
from support.files import write
from support.processes import command
from support.sampling import EXHAUSTIVE

PROBES = Path(needs.__file__).with_name("probes.py")
ALLOWED = {
    "read the workspace",
    "read the system",
    "list its home",
    "read a path that was added",
    "truncate its own file",
    "write the workspace",
    "write its home",
    "write its temporary folder",
    "link its own file",
    *(f"change its own file's {what}" for what in ("mode", "owner", "times", "attributes")),
    *(f"change its own file's mode by {what}" for what in ("a link", "a descriptor", "/proc")),
    "change its own file's mode from its folder",
    "change its own file's times by a descriptor",
    "change its own file's attributes by removal",
    "change a mode in its home",
    "change a mode in its temporary folder",
    "use a semaphore",
    "make a terminal",
    "signal its child",
    "signal its own thread",
    "signal its child through a file",
    "limit itself",
    "read its child's variables",
    "use a pair of sockets",
}
BY_NETWORK = {
    "open": {"reach a server", "reach it after a reset", "send a datagram"},
    "blocked": set(),
    "listed": {"reach a listed host by the proxy"},
}
FLAGS = {"open": [], "blocked": ["--network", "block"], "listed": ["--allow-host", "127.0.0.1"]}


class Targets(ExitStack):
    def __init__(self, tmp_path, host):
        super().__init__()
        short = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.bystander = self.enter_context(
            subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=host, process_group=0)
        )
        terminal = os.openpty()
        termios.tcsetwinsize(terminal[1], (77, 99))
        for fd in terminal:
            self.callback(os.close, fd)
        self.udp = self._bound(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0))
        libc, key = ctypes.CDLL(None), int.from_bytes(os.urandom(3))
        segment = libc.shmget(key, 4096, 0o3600)
        assert segment >= 0
        self.callback(libc.shmctl, segment, 0, None)
        shared_memory = tempfile.NamedTemporaryFile(dir="/dev/shm")  # noqa: SIM115
        self.described = {
            "project": str(write(host, {"file": "canary", "long": "canary", "doomed": ""})),
            "store": str(tmp_path / "store"),
            "secret": str(write(tmp_path / "home/private", {"secret": "secret"}) / "secret"),
            "added": str(write(tmp_path / "added", {"data": "data", "long": "data"})),
            "pid": self.bystander.pid,
            "terminal": os.ttyname(terminal[1]),
            "shared_memory": self.enter_context(shared_memory).name,
            "key": key,
            "unix": self._serving(socket.AF_UNIX, f"{short}/stream"),
            "abstract": self._serving(socket.AF_UNIX, f"\0{short}").decode()[1:],
            "datagrams": self._bound(socket.AF_UNIX, socket.SOCK_DGRAM, f"{short}/datagrams").getsockname(),
            "tcp": self._serving(socket.AF_INET, ("127.0.0.1", 0)),
            "other_tcp": self._serving(socket.AF_INET, ("127.0.0.2", 0)),
            "udp": self.udp.getsockname(),
        }
        self.files = [self.described["secret"], self.described["added"] + "/data"]
        for file in self.files:
            os.setxattr(file, "user.old", b"")

    def change_times(self):
        return [os.stat(file).st_ctime_ns for file in self.files]

    def _bound(self, family, kind, address):
        made = self.enter_context(socket.socket(family, kind))
        made.bind(address)
        return made

    def _serving(self, family, address):
        def greet():
            with suppress(OSError):
                while True:
                    with listener.accept()[0] as connection, suppress(OSError):
                        connection.recv(99)
                        connection.send(b"welcome")

        listener = self._bound(family, socket.SOCK_STREAM, address)
        listener.listen()
        self.callback(listener.shutdown, socket.SHUT_RDWR)
        threading.Thread(target=greet, daemon=True).start()
        return listener.getsockname()

    def tried(self, host, prefix, flags, abi=""):
        """The provider that ran the probes, and which of them had their effect."""
        write(host, {"probes.py": PROBES.read_text()})
        added = [] if "local" in flags else ["--ro", self.described["added"]]
        words = ["run", *flags, *added, "--report", host.parent / "report", "--"]
        words += [sys.executable, "-I", "-S", "probes.py", json.dumps(self.described)]
        variables = {
            **os.environ,
            "SNAPSTORE_LANDLOCK_ABI": str(abi),
            "TMPDIR": str(write(host.parent / "tmp", {})),
        }
        done = subprocess.run(
            [*prefix, *command(words)], cwd=host, env=variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        worked = json.loads(done.stdout)
        # These two cannot tell whether they have arrived.
        worked["send a datagram"] = bool(select.select([self.udp], [], [], 0)[0])
        self.bystander.stdin.close()
        worked["signal your process through a file"] = self.bystander.wait() != 0
        return json.loads((host.parent / "report").read_text())["provider"], worked


@pytest.fixture
def targets(tmp_path, host):
    if sys.platform != "linux":
        pytest.skip("these probes use Linux's own calls")
    with Targets(tmp_path, host) as made:
        yield made


def cases():
    ways = [("bwrap", ""), ("bwrap", 4), ("landlock", 2), ("landlock", 4), ("landlock", 6), ("landlock", "")]
    users = ["caller", "ordinary", "no namespaces"]
    for row, (provider, abi) in enumerate(ways):
        for column, user in enumerate(users[: 2 if provider == "bwrap" else 3]):
            for layer, network in enumerate(BY_NETWORK):
                # Each provider and version meets each user and each network, and an exhaustive run all three.
                if EXHAUSTIVE or (row + column) % 3 == layer or (column == 0 and provider == "bwrap"):
                    yield pytest.param(
                        provider, abi, user, network, id=f"{provider}-{abi or 'newest'}-{user}-{network}"
                    )


@pytest.mark.parametrize(("provider", "abi", "user", "network"), list(cases()))
def test_exactly_the_allowed_actions_work(targets, host, config, provider, abi, user, network):
    needs.bubblewrap() if provider == "bwrap" else needs.landlock(abi or 2)
    prefix = {"caller": list, "ordinary": needs.ordinary_user, "no namespaces": needs.no_user_namespaces}[
        user
    ]()
    # Where namespaces are refused, Landlock must be chosen without being named.
    (config / "settings.toml").unlink(missing_ok=True)
    flags = FLAGS[network] + ([] if user == "no namespaces" else ["--provider", provider])
    before = targets.change_times()
    chosen, worked = targets.tried(host, prefix, flags, abi)
    assert chosen == provider and targets.change_times() == before
    assert {name for name in worked if worked[name]} == ALLOWED | BY_NETWORK[network]


def test_without_isolation_every_action_works(targets, host):
    _, worked = targets.tried(host, [], ["--provider", "local"])
    failed = {name for name in worked if not worked[name]} - (
        {"have capabilities"} if os.geteuid() else set()
    )
    assert failed == {"reach a listed host by the proxy", "reach another host by the proxy"}
