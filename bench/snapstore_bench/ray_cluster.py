"""A real Ray cluster on this machine, for the trials and the tests. It needs root.

Ray listens on every interface and asks for cloud metadata. So each host has a network namespace of its own,
and their bridge lies in another that has no route out. Each also has a PID namespace, whose first process
ends with this one: nothing of a host outlives it.
"""

import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psutil

from snapstore import MachineError

ADDRESS = "10.77.0.1:6379"

_RAY = (sys.executable, "-m", "ray.scripts.scripts")
_START_SECONDS = 180
_SET_UP_HOST = 'hostname "$1" && mount -t tmpfs tmpfs /run && ip link set lo up'
# The caller opens the driver's store too, and LMDB cannot tell two processes with one id apart.
_KEEP_IDS_APART = (
    "echo $((({pid} + $(cat /proc/sys/kernel/pid_max) / 2) % $(cat /proc/sys/kernel/pid_max)))"
    " > /proc/sys/kernel/ns_last_pid"
)
_SET_UP_BRIDGE = "ip link add bridge0 type bridge && ip link set bridge0 up"


def _run(*command: str, variables: Mapping[str, str] | None = None, log: Path | None = None) -> None:
    # Ray's daemons would hold a pipe open.
    with open(log or os.devnull, "ab") as output:
        done = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output if log else None,
            timeout=_START_SECONDS,
        )
    if done.returncode != 0:
        cause = log.read_text()[-1000:] if log else f"exit {done.returncode}"
        raise MachineError("bench_failed", f"`{' '.join(command)}` failed: {cause}", "run it as root")


class _Namespaces:
    def __init__(self, script: str, name: str) -> None:
        kinds = ("--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc")
        command = ["unshare", *kinds, "sh", "-c", f"{script} && echo ready && cat; exit", "sh", name]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout is not None
        if not self._holder.stdout.readline():
            self.close()
            raise MachineError("bench_failed", "cannot make namespaces for Ray", "run it as root")
        self.pid = psutil.Process(self._holder.pid).children()[0].pid

    def ip(self, *words: str) -> None:
        _run("nsenter", f"--target={self.pid}", "--net", "ip", *words)

    @property
    def is_up(self) -> bool:
        return self._holder.returncode is None

    def close(self) -> None:
        """Returns once every process in them has ended."""
        if self.is_up:
            self._holder.communicate()


class Host(_Namespaces):
    def __init__(self, bridge: _Namespaces, folder: Path, number: int, variables: Mapping[str, str]) -> None:
        self.name, self.address = f"host{number}", f"10.77.0.{number}"
        super().__init__(f"{_SET_UP_HOST} && {_KEEP_IDS_APART.format(pid=os.getpid())}", self.name)
        self._bridge = bridge
        self.home = folder / self.name
        self.home.mkdir(parents=True, exist_ok=True)
        self._variables = {"PATH": os.environ["PATH"], "HOME": str(self.home), **variables}

    def plug_in(self) -> None:
        self._bridge.ip("link", "add", self.name, "type", "veth", "peer", "eth0", "netns", str(self.pid))
        self._bridge.ip("link", "set", self.name, "up")
        self.reconnect()
        self.ip("address", "add", f"{self.address}/24", "dev", "eth0")
        self.ip("link", "set", "eth0", "up")

    def start_ray(self, cpus: int, *, is_head: bool) -> None:
        flags = [f"--node-ip-address={self.address}", f"--num-cpus={cpus}", "--disable-usage-stats"]
        flags += [f"--object-store-memory={100 << 20}"]
        flags += ["--head", "--include-dashboard=false"] if is_head else [f"--address={ADDRESS}"]
        _run(
            *self.prefix(self.home),
            *_RAY,
            "start",
            *flags,
            variables=self._variables,
            log=self.home / "ray.log",
        )

    def prefix(self, folder: Path) -> list[str]:
        """For a command that is to run on this host, in `folder`."""
        kinds = ("--net", "--mount", "--uts", "--ipc", "--pid")
        # Ray's sockets need a short path, which is the same on every host.
        variables = (
            "RAY_TMPDIR=/run",
            "RAY_USAGE_STATS_ENABLED=0",
            f"RAY_AUTH_TOKEN_PATH={self.home.parent}/token",
        )
        return ["nsenter", f"--target={self.pid}", *kinds, "env", f"--chdir={folder}", *variables]

    def processes(self) -> list[psutil.Process]:
        """Those that Ray has started, and their descendants."""
        return psutil.Process(self.pid).children(recursive=True)

    def cut_off(self) -> None:
        """Its packets vanish, in both directions."""
        self._bridge.ip("link", "set", self.name, "nomaster")

    def reconnect(self) -> None:
        self._bridge.ip("link", "set", self.name, "master", "bridge0")

    def kill(self) -> None:
        """As in a power cut, it says goodbye to no one."""
        self.cut_off()
        self.close()


class Cluster(ExitStack):
    """The first host is Ray's head. All hosts see this machine's files, and each has a home of its own."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.hosts: list[Host] = []
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "token").write_text(os.urandom(32).hex())
        self._bridge = self.enter_context(closing(_Namespaces(_SET_UP_BRIDGE, "bridge")))

    def add(self, cpus: int | None = 1, variables: Mapping[str, str] | None = None) -> Host:
        """With no `cpus`, the host is on the network but runs no Ray."""
        host = Host(self._bridge, self._folder, len(self.hosts) + 1, variables or {})
        self.hosts.append(self.enter_context(closing(host)))
        host.plug_in()
        if cpus is not None:
            host.start_ray(cpus, is_head=len(self.hosts) == 1)
        return host


@contextmanager
def cluster(
    folder: Path, cpus: Sequence[int], variables: Mapping[str, str] | None = None
) -> Iterator[Cluster]:
    """`cpus` has a number for each host."""
    with Cluster(folder) as started:
        for count in cpus:
            started.add(count, variables)
        yield started
