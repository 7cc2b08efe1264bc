"""A Ray cluster for the tests of one module. The driver runs on its head, which takes no tasks."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import psutil

from snapstore_bench.ray_cluster import ADDRESS, Cluster
from support import needs
from support.processes import Result, command

NODE_SECRET = "the-node-key"
_PATIENCE_SECONDS = 240
# Which nodes take part must not depend on how fast each has answered its check.
_AWAITING_EVERY_NODE = f"""if True:
    import runpy, sys
    from snapstore.tasks.cluster import cluster
    cluster._SECONDS_FOR_SLOW_NODES = {_PATIENCE_SECONDS}
    del sys.argv[0]
    runpy.run_path(sys.argv[0], run_name="__main__")
"""


@contextmanager
def started(folder, nodes=3):
    needs.ray_hosts()
    with Cluster(folder) as cluster:
        cluster.add(cpus=0)
        for _ in range(nodes):
            add_node(cluster, folder)
        yield cluster


def add_node(cluster, folder, **variables):
    """A test can put programs into `bin` in its home, and packages into `python`."""
    home = folder / f"host{len(cluster.hosts) + 1}"
    for name in ("bin", "python"):
        (home / name).mkdir(parents=True)
    own = {"PATH": f"{home}/bin:{os.environ['PATH']}", "PYTHONPATH": f"{home}/python"}
    return cluster.add(1, {**own, "AWS_SECRET_ACCESS_KEY": NODE_SECRET, **variables})


def wait_for(condition):
    """For what happens on another host, which no pause point of ours reaches."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def processes_with(host, word):
    found = []
    for process in host.processes():
        with suppress(psutil.Error):
            if any(word in part for part in process.cmdline()):
                found.append(process)
    return found


class Driver:
    """Runs `snap tasks run --ray` in one project."""

    def __init__(self, host, project, remote):
        self.host, self.project, self.remote = host, project, remote
        self._started = []

    def close(self):
        """A driver that a failed test has left would keep the nodes busy."""
        for each in self._started:
            if each.poll() is None:
                signal_snap(each, signal.SIGKILL)
                each.communicate()

    def start(self, *args, at=None, address=ADDRESS, env=None):
        args = ["tasks", "run", "--ray", address, "--remote", self.remote, "--json", *args]
        python, *words = command(args, at or "list:none:1")
        process = subprocess.Popen(
            [*self.host.prefix(self.project), python, "-P", "-c", _AWAITING_EVERY_NODE, *words],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **(env or {})},
        )
        self._started.append(process)
        return process

    def run(self, *args, code=0, **options):
        return ended(self.start(*args, **options), code)


def await_pause(driver):
    assert b"paused\n" in iter(driver.stderr.readline, b"")


def signal_snap(driver, number):
    """`driver` is nsenter, which passes no signal on."""
    psutil.Process(driver.pid).children()[0].send_signal(number)


def ended(driver, code=0):
    out, err = driver.communicate(timeout=600)
    result = Result(driver.returncode, out, os.fsdecode(err))
    assert "Traceback" not in result.err, result.err
    assert code is None or result.code == code, f"exit {result.code}\n{result.out[:3000]}\n{result.err}"
    return result
