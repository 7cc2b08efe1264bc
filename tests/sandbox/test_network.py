import sys

import pytest

from support import needs
from support.files import write
from support.servers import canary_server


@pytest.fixture
def servers():
    needs.program("curl")
    with canary_server() as listed, canary_server("127.0.0.2") as unlisted:
        yield listed, unlisted


def ways(server):
    """Through the proxy, through its tunnel, and around it."""
    return [f"curl -fsS {flag} {server.url}/" for flag in ("", "--proxytunnel", "--noproxy '*'")]


def test_an_open_network_connects_and_a_blocked_one_does_not(box, servers):
    direct = ways(servers[0])[2]
    assert box.works(direct) == [True]
    assert box.works(direct, "test $(grep -c : /proc/net/dev) = 1", flags=["--network", "block"]) == [
        False,
        True,
    ]
    assert len(servers[0].requests) == 1


@pytest.mark.parametrize("how", ["flag", "policy", "deny", "range", "both"])
def test_a_listed_host_connects_and_an_unlisted_one_does_not(box, servers, how):
    if how in ("range", "both"):
        allow = "127.0.0.0/31" if how == "range" else "127.0.0.0/8"
        write(box.config, {"settings.toml": f'[network]\nmode = "cidr_allow_list"\nallow = ["{allow}"]'})
    if how in ("policy", "both"):
        box.policy(networkPolicy={"allow": ["*.example.com", "127.0.0.1"]})
    if how == "deny":
        box.policy(networkPolicy={"default": "allow", "allow": ["127.0.0.0/8"], "deny": ["127.0.0.2"]})
    listed, unlisted = servers
    flags = ["--allow-host", "127.0.0.1"] if how == "flag" else []
    assert box.works(*ways(listed), *ways(unlisted), flags=flags) == [True, True] + [False] * 4
    assert (len(listed.requests), unlisted.requests) == (2, [])


def test_refused_connections_are_reported_with_the_flag_that_permits_them(box, servers):
    box.policy(networkPolicy={"allow": ["localhost"], "deny": ["denied.example.com"]})
    port = servers[0].server_port
    script = f"curl -f http://localhost:{port}/; curl https://example.com/; curl http://denied.example.com/"
    done = box.sh(script, flags=["--json", "--keep"])
    assert done.json["refused"] == [
        {"host": "localhost", "port": port, "reason": "private_address", "allow_host": "127.0.0.1"},
        {"host": "example.com", "port": 443, "reason": "not_listed", "allow_host": "example.com"},
        {"host": "denied.example.com", "port": 80, "reason": "denied", "allow_host": None},
    ]
    assert "`--allow-host 127.0.0.1 --allow-host example.com` would permit that" in done.err
    again = box.snap("exec", "--allow-host", "127.0.0.1", "--", "curl", "-fsS", f"http://localhost:{port}/")
    assert again.out == "canary"


def test_the_proxy_carries_bodies_and_asks_only_for_the_host_that_it_checked(box, servers):
    listed = servers[0]
    script = """cd /tmp; head -c 3000000 /dev/urandom > sent
        curl -fsS -H 'Host: other.example.com' -H Expect: --data-binary @sent "$1/a?b=c" | cmp - sent"""
    box.sh(script, listed.url, flags=["--allow-host", "127.0.0.1"])
    assert listed.requests == [("/a?b=c", listed.url.removeprefix("http://"))]


OWN_SERVER = """
import http.server, threading, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(urllib.request.urlopen(f"http://localhost:{server.server_port}/file").read().decode(), end="")
"""


def test_a_server_inside_the_sandbox_is_reached_under_any_list(box):
    done = box.snap("run", "--allow-host", "example.com", "--", sys.executable, "-c", OWN_SERVER)
    assert done.out == "canary\n" and "refused" not in done.err
