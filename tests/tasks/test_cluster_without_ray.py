"""What is refused before Ray is asked anything, and what a node decides by itself. No Ray is started."""

import importlib.util
import os
import shlex
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

import pytest

from snapstore import InputError, MachineError, SandboxOptions, TaskBoard
from snapstore.history.tree_notes import TreeNotes
from snapstore.sandbox.policy import loading
from snapstore.sandbox.process.supervision import Launch
from snapstore.tasks.cluster import node_attempt, node_cache, portable_policy
from snapstore.tasks.cluster.messages import OpenRuns, Order
from snapstore_bench import containers
from support import needs
from support.files import Executable, write
from support.processes import snap

pytestmark = pytest.mark.slow

NONE_CLOSED = OpenRuns(frozenset(), 0)

_STAND_IN = """if True:
    import os, types
    exceptions = types.SimpleNamespace(WorkerCrashedError=(), RayTaskError=())
    def init(**_):
        raise RuntimeError(" ".join("=".join(each) for each in os.environ.items() if "RAY_" in each[0]))
"""


@pytest.fixture(autouse=True)
def no_real_ray(tmp_path, monkeypatch):
    """These tests have this machine's network, so not even a refusal that fails may lead to Ray."""
    folder = write(tmp_path / "python", {"ray.py": _STAND_IN})
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)


@contextmanager
def answering(data):
    """Yields the address of a server that gives this to its first client."""

    def serve():
        with server.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(data)

    with socket.create_server(("127.0.0.1", 0)) as server:
        Thread(target=serve, daemon=True).start()
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can listen there."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"


@pytest.fixture
def refusal(project, host, tmp_path, config):
    write(config, {"settings.toml": ""})
    TaskBoard(project).add([{"task_id": "a", "command": ["true"]}])

    def refused(*flags):
        error = snap("tasks", "run", "--json", *flags, cwd=host, code=None).json["error"]
        assert project.runs(all=True) == [] and not (tmp_path / "remote").exists()
        assert TaskBoard(project).status().find("a").status == "pending"
        return error

    return refused


@pytest.mark.parametrize("address", ["", "local", "auto", "head", "ray://head:10001", "head:0", "head:99999"])
def test_an_address_that_could_start_or_find_another_ray_is_refused(refusal, tmp_path, address):
    assert "HOST:PORT" in refusal("--ray", address, "--remote", f"file://{tmp_path}/remote")["message"]


def test_the_two_flags_need_each_other(refusal, tmp_path):
    assert "--remote URL" in refusal("--ray", "head.example.com:6379")["hint"]
    assert "--ray ADDRESS" in refusal("--remote", f"file://{tmp_path}/remote")["hint"]


def test_an_address_where_nothing_listens_is_named(refusal, closed_port, tmp_path):
    error = refusal("--ray", closed_port, "--remote", f"file://{tmp_path}/remote")
    assert error["kind"] == "cluster_down" and f"{closed_port}: Connection refused" in error["message"]


@pytest.mark.parametrize("answer", [b"HTTP/1.1 400 Bad Request\r\n\r\n", b"-ERR unknown command\r\n", b""])
def test_another_service_is_not_taken_for_ray(refusal, tmp_path, answer):
    with answering(answer) as address:
        error = refusal("--ray", address, "--remote", f"file://{tmp_path}/remote")
    assert error["kind"] == "cluster_down" and "is not Ray's head" in error["message"]


def test_ray_is_told_to_report_and_upload_nothing(refusal, tmp_path, monkeypatch):
    names = ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    for name in names:
        monkeypatch.setenv(name, "1")
    with answering(bytes([0, 0, 0, 4, 0, 0, 0, 0, 0])) as address:
        told = refusal("--ray", address, "--remote", f"file://{tmp_path}/remote")["message"]
    assert all(f"{name}=0" in told for name in names)


def test_the_missing_extra_is_named(project, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda _: None)
    with pytest.raises(MachineError) as raised:
        TaskBoard(project).run(ray="head.example.com:6379", remote="file:///unused")
    assert raised.value.kind == "missing_extra" and "snapstore[ray]" in raised.value.hint


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        ("--dev", "{}", "--dev cannot work"),
        ("--git", "{}", "Git repository"),
        ("--with data", "{}", "cannot borrow data"),
        ("--ro data", "{}", "does not have"),
        ("--ro TMP", "{}", "holds this machine's store"),
        ("--provider local", "{}", "without isolation"),
        ("--network allow_all", "{}", "could reach Ray"),
        ("--agent claude", "{}", "--agent claude cannot work"),
        ("--agent claude --no-dev", "{}", "login of Claude Code stays"),
        ("", '{"type": "insecure_none"}', "could use Ray"),
        ("", '{"additionalReadwritePaths": ["TMP/out"]}', "would stay on its node"),
    ],
)
def test_what_no_node_can_give_is_refused(
    refusal, closed_port, tmp_path, host, config, monkeypatch, flags, settings, cause
):
    for name in [name for name in os.environ if name.startswith(("ANTHROPIC_", "CLAUDE_"))]:
        monkeypatch.delenv(name)
    write(tmp_path, {"host/data/file": "", "out/file": ""})
    write(config, {"sandbox.json": settings.replace("TMP", str(tmp_path))})
    flags = flags.replace("TMP", str(tmp_path)).split()
    error = refusal("--ray", closed_port, "--remote", f"file://{tmp_path}/remote", *flags)
    assert error["kind"] == "unenforceable" and cause in error["message"]


@pytest.fixture
def portable(project, config):
    needs.bubblewrap()
    return lambda **options: portable_policy.for_nodes(
        project._session, project._project, SandboxOptions(**options)
    )


def test_a_node_keeps_to_its_own_administrator(portable, project, tmp_path, monkeypatch):
    def on_node(policy):
        return node_attempt.plan_for(project._session, policy, "s3://bucket").resolved

    usual, blocked = portable(), portable(network="block")
    monkeypatch.setattr(loading, "ADMINISTRATOR_FOLDER", str(tmp_path / "etc"))
    write(tmp_path, {"etc/settings.toml": 'network.mode = "block"\n'})
    assert on_node(blocked).policy.network.is_blocked
    with pytest.raises(InputError, match="would change the policy's network"):
        on_node(usual)
    switches = "".join(f"sandbox.providers.{name}.enabled = false\n" for name in ("bwrap", "landlock"))
    write(tmp_path, {"etc/settings.toml": switches})
    with pytest.raises(InputError, match="bwrap is disabled"):
        on_node(usual)


def test_a_node_lets_no_task_read_its_keys_or_the_remote(portable, project, tmp_path):
    write(tmp_path, {"home/.aws/credentials": "", "shared/remote/file": "", "tools/file": ""})
    remote, tools = f"file://{tmp_path}/shared/remote", portable(read_only=[str(tmp_path / "tools")])
    for path in ("home", "shared"):
        with pytest.raises(InputError, match="would let the command read"):
            node_attempt.plan_for(project._session, portable(read_only=[str(tmp_path / path)]), remote)
    (tmp_path / "tools").rename(tmp_path / "gone")
    with pytest.raises(InputError, match="it lacks"):
        node_attempt.plan_for(project._session, tools, remote)


@pytest.fixture
def on_node(portable, project, host, tmp_path):
    """Carries out a script in this process, as a node would."""
    write(host, {"seed": "1\n"})
    remote = f"file://{tmp_path}/remote"

    def carry_out(script, cache="first", *, before=lambda: None, number=1, open_runs=NONE_CLOSED, **options):
        tree = bytes.fromhex(project.push(options.pop("start", host), remote).id)
        names = (os.urandom(8).hex(), cache, b"host", "task-a", number, open_runs)
        given = (*names, remote, {}, tree, TreeNotes().to_blob(), {})
        launch = Launch([], prompt=script) if "agent" in options else Launch(["sh", "-c", script])
        order = Order(*given, portable(network="block", **options), launch, False)
        before()
        with open(tmp_path / "log", "wb", buffering=0) as log:
            return node_attempt.carry_out(order, log, Event(), Event())

    return carry_out


def stores():
    return sorted(name for name in os.listdir(f"{node_cache.root()}/stores") if not name.endswith(".lock"))


def test_an_agent_on_a_node_has_the_drivers_key_and_settings(on_node, tmp_path, monkeypatch):
    program = Executable(b'#!/bin/sh\necho "$ANTHROPIC_API_KEY $*"; cat ~/.claude/CLAUDE.md\n')
    write(tmp_path, {"tools/bin/claude": program, "home/.claude/CLAUDE.md": "the driver's\n"})
    monkeypatch.setenv("PATH", f"{tmp_path}/tools/bin:/usr/bin:/bin")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "driver-key")

    def become_the_node():
        monkeypatch.setenv("ANTHROPIC_API_KEY", "node-key")
        write(tmp_path, {"home/.claude/CLAUDE.md": "the node's\n"})

    on_node("fix the bug", before=become_the_node, agent="claude", dev=False, read_only=[f"{tmp_path}/tools"])
    words, instructions = (tmp_path / "log").read_text().splitlines()
    assert words.startswith("driver-key ") and "fix the bug" in words and instructions == "the driver's"


def test_an_agent_on_a_node_follows_no_settings_that_were_not_trusted(on_node, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "key")
    start = write(tmp_path / "later", {".gemini/settings.json": "{}"})
    with pytest.raises(InputError, match=r"follow \.gemini/settings\.json"):
        on_node("fix the bug", agent="gemini", dev=False, start=start)


def test_a_node_runs_a_task_in_a_container_and_deletes_that_with_its_store(on_node, project, monkeypatch):
    needs.podman()
    with containers.podman_folder() as folder, containers.private_podman(folder) as variables:
        containers.make_busybox_image(folder, variables, "localhost/busybox")
        for name, value in {**variables, "SNAPSTORE_DOCKER": "podman"}.items():
            monkeypatch.setenv(name, value)
        outcome = on_node("cp seed copy", provider="docker", image="localhost/busybox")
        assert (outcome.provider, outcome.ended.exit_code) == ("docker", 0)
        assert project.pull(outcome.result.tree.hex(), f"file://{project.folder.parent}/remote").files == 2
        listing = ["podman", "ps", "--all", "--quiet"]
        assert subprocess.check_output(listing)
        monkeypatch.setenv("SNAPSTORE_NODE_SIZE", "0")
        on_node("true", "second")
        assert stores() == ["second"] and not subprocess.check_output(listing)


def test_a_nodes_store_stays_small_and_its_workspace_warm(on_node, tmp_path, monkeypatch):
    monkeypatch.setattr(node_cache, "_GROWTH_BETWEEN_TIDYING", 2 << 20)
    places = set()
    for _ in range(12):
        on_node("stat -c %i seed; head -c 1000000 /dev/urandom > large")
        places.add((tmp_path / "log").read_text())
    packs = (tmp_path / "home/.cache/snapstore/node/stores/first/store/packs").iterdir()
    assert len(places) == 1 and sum(pack.stat().st_blocks * 512 for pack in packs) < 6 << 20


def test_a_node_evicts_the_store_that_was_used_longest_ago(on_node, monkeypatch):
    for name in ("first", "second"):
        on_node("head -c 20000000 /dev/urandom > large", name)
    assert stores() == ["first", "second"]
    monkeypatch.setenv("SNAPSTORE_NODE_SIZE", "70M")
    on_node("true", "third")
    assert stores() == ["second", "third"]
    long_ago = time.time() - 15 * 24 * 3600
    os.utime(f"{node_cache.root()}/stores/third/state", (long_ago, long_ago))
    on_node("true", "fourth")
    assert stores() == ["fourth", "second"]


def kept_files():
    return sorted(path.name for path in Path(node_cache.root()).glob("stores/*/store/workspaces/*/*/*.big"))


def too_much_ignored(name="a"):
    return f"echo '*.big' > .gitignore; truncate -s 101M {name}.big"


def test_a_node_keeps_unstored_work_until_the_driver_has_closed_its_run(on_node):
    for number in (1, 2, 3):
        on_node(too_much_ignored(number), number=number)
    on_node("true", number=4, open_runs=OpenRuns(frozenset({1}), 2))
    assert kept_files() == ["1.big", "3.big"]


@pytest.mark.parametrize("later", ["first-1.0", "first-2.0"])
def test_a_store_is_evicted_only_once_its_unstored_work_is_given_up(on_node, monkeypatch, later):
    on_node(too_much_ignored(), "first-1.0")
    monkeypatch.setenv("SNAPSTORE_NODE_SIZE", "0")
    on_node("true", "second", open_runs=OpenRuns(frozenset(), 1))
    assert kept_files() == ["a.big"]
    on_node("true", later, number=2, open_runs=OpenRuns(frozenset(), 1))
    on_node("true", "third")
    assert stores() == ["third"]


def test_a_damaged_store_with_unstored_work_is_set_aside(on_node):
    on_node(too_much_ignored())
    for pack in Path(node_cache.root()).glob("stores/first/store/packs/*"):
        pack.write_bytes(b"")
    assert on_node("cat seed", number=2).ended.exit_code == 0
    assert stores() == ["first", "first+"] and kept_files() == ["a.big"]
    on_node("true", number=3, open_runs=OpenRuns(frozenset(), 2))
    assert kept_files() == []


@pytest.mark.parametrize("copy", ["plain", "overlay"])
def test_the_command_that_a_node_names_reaches_the_kept_work(on_node, copy):
    if copy == "overlay":
        needs.bubblewrap()
    outcome = on_node("echo mine > work; truncate -s 200M .gitignore", copy=copy)
    on_node("true", number=2)
    assert ".gitignore" in outcome.failure[1]
    again = snap(*shlex.split(outcome.out_command)[1:], "--no-ignore", "--exclude", ".gitignore", "--json")
    assert [(each["path"], each["status"]) for each in again.json["changes"]] == [("work", "added")]
