"""The guards against signalling a stranger. Each scene plays in a PID namespace of its own."""

import subprocess
import sys
import textwrap

import pytest

from support import needs

PRELUDE = """
import os, signal, subprocess, psutil
from snapstore.sandbox.process.processes import Group, ProcessTree, birth_of
from snapstore.sandbox.providers import docker
assert os.getpid() == 1

def start(script="", pid=None):
    if pid:
        with open("/proc/sys/kernel/ns_last_pid", "w") as file:
            file.write(str(pid - 1))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    child = subprocess.Popen(["sh", "-c", script or "echo; read line"], process_group=0, **pipes)
    child.stdout.readline()
    assert pid in (None, child.pid)
    return child

def was_spared(child):
    child.communicate(b"\\n")
    return child.returncode == 0
"""


def play(scene):
    prefix = [*needs.own_namespaces(), "--pid", "--fork", "--kill-child", "--mount-proc", "setsid"]
    done = subprocess.run(
        [*prefix, sys.executable, "-c", PRELUDE + textwrap.dedent(scene)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", ["Group", "ProcessTree"])
def test_a_later_process_with_the_same_id_is_left_alone(kind):
    play(f"""
        ours = start()
        handle = {kind}(ours.pid, birth := birth_of(ours.pid))
        assert handle.send(signal.SIGTERM) and ours.wait() == -signal.SIGTERM
        # Start times count in ticks of 10 ms.
        while birth_of((stranger := start(pid=ours.pid)).pid) == birth:
            assert was_spared(stranger)
        for each in (handle, {kind}(ours.pid, ""), {kind}(ours.pid, "Thu Dec 31 09:00:00 2026")):
            assert not each.send(signal.SIGKILL)
            each.end(0)
        assert was_spared(stranger)
    """)


def test_the_ids_that_mean_everyone_get_no_signal():
    play("""
        bystander = start()
        for pid in (-1, 0, 1):
            for handle in (Group(pid, None), Group(pid, birth_of(pid)), ProcessTree(pid, birth_of(1))):
                assert not handle.send(signal.SIGKILL)
        assert was_spared(bystander)
    """)


def test_a_member_that_outlives_its_leader_is_still_ended():
    play("""
        leader = start("(trap '' TERM; echo; exec sleep 600) & wait")
        (member,) = psutil.Process(leader.pid).children()
        group = Group(leader.pid, birth_of(leader.pid))
        assert group.send(signal.SIGTERM) and leader.wait() == -signal.SIGTERM
        group.end(0)
        assert member.wait(20) == -signal.SIGKILL
    """)


def test_the_script_for_containers_signals_nothing_where_process_1_is_not_ours():
    play("""
        bystander = start()
        done = subprocess.run(["sh", "-c", docker._SIGNAL, "sh", "KILL", docker._INIT], capture_output=True)
        assert done.returncode == 1 and b"shares its processes" in done.stderr
        assert was_spared(bystander)
    """)
