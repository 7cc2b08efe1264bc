import socket
import sys
from contextlib import suppress

import psutil
import pytest

from support import needs
from support.background import ends_runs, eventually, log_of
from support.processes import snap

__all__ = ["ends_runs"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ends_runs")]

ECHO = """
import socket, sys
server = socket.create_server((sys.argv[1], int(sys.argv[2])))
print("up", flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(client.makefile("rb").read().upper())
"""


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def answer(port, question=b"hello"):
    with socket.create_connection(("127.0.0.1", port), timeout=60) as client, suppress(ConnectionError):
        client.sendall(question)
        client.shutdown(socket.SHUT_WR)
        with client.makefile("rb") as received:
            return received.read()


@pytest.mark.parametrize("network", [["--network", "block"], ["--allow-host", "example.com"]], ids=str)
def test_a_server_behind_a_restricted_network_is_reached_on_loopback_only(box, project, network):
    same, other = free_ports(2)
    flags = ["--publish", str(same), "--publish", f"{other}:{same}", *network]
    box.snap("run", "--detach", *flags, "--", sys.executable, "-c", ECHO, "127.0.0.1", str(same))
    eventually(lambda: "up" in log_of(project.run()))
    assert answer(same) == b"HELLO" and answer(other, b"a" * 3_000_000) == b"A" * 3_000_000
    listening = [each.laddr for each in psutil.net_connections() if each.status == psutil.CONN_LISTEN]
    assert {ip for ip, port in listening if port in (same, other)} <= {"127.0.0.1", "::1"}
    box.snap("stop", "--yes")
    box.snap("wait", code=143)
    with pytest.raises(ConnectionRefusedError):
        answer(same)


@pytest.mark.parametrize("provider", ["bwrap", "landlock", "local"])
def test_with_an_open_network_the_server_has_its_port_and_another_is_forwarded(provider, project, host):
    {"bwrap": needs.bubblewrap, "landlock": needs.landlock, "local": lambda: None}[provider]()
    same, other = free_ports(2)
    flags = ["--provider", provider, "--publish", str(same), "--publish", f"{other}:{same}"]
    snap("run", "--detach", *flags, "--", sys.executable, "-c", ECHO, "127.0.0.1", str(same), cwd=host)
    eventually(lambda: "up" in log_of(project.run()))
    assert answer(same) == answer(other) == b"HELLO"


def test_a_port_in_use_is_refused_before_anything_starts(project, host):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--publish", f"{taken.getsockname()[1]}:80", "--setup", "echo started >&2", "--json"]
        refused = snap("run", *flags, "--", "true", cwd=host, code=125)
    assert refused.json["error"]["kind"] == "port_in_use" and "started\n" not in refused.err
    assert project.runs() == []


@pytest.mark.parametrize("ports", ["0", "65536", "web", "0.0.0.0:80:80", "80:", "80:81 80:82"])
def test_what_is_no_port_is_refused(project, host, ports):
    flags = [f"--publish={entry}" for entry in ports.split()]
    assert snap("run", "--json", *flags, "--", "true", cwd=host, code=125).json["error"]["kind"] == "usage"
    assert project.runs() == []


def test_landlock_cannot_publish_behind_a_restricted_network(host):
    needs.landlock()
    flags = ["--provider", "landlock", "--network", "block", "--publish", "8000", "--json"]
    for more in ([], ["--dry-run"]):
        refused = snap("run", *flags, *more, "--", "true", cwd=host, code=125)
        assert refused.json["error"]["kind"] == "unenforceable" and "copied in" not in refused.err
