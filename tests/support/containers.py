"""Real container engines with storage of their own, and images made on the spot."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from snapstore_bench import containers
from support import needs
from support.files import Executable, write
from support.processes import has_ended


@contextmanager
def podman(folder):
    """Yields the variables that lead podman, and nothing else on the machine, to `folder`."""
    needs.podman()
    with containers.private_podman(folder) as variables:
        containers.make_busybox_image(folder, variables, "localhost/busybox")
        containers.import_image(_bare_root(folder / "bare"), variables, "localhost/bare")
        plain = ["podman", "import", "--change", "USER=1000", folder / "busybox.tar", "localhost/plain-user"]
        subprocess.run(plain, env={**os.environ, **variables}, check=True, capture_output=True)
        yield {**variables, "SNAPSTORE_DOCKER": "podman"}


def _bare_root(root):
    """This machine's sh, tar and find, with their libraries and nothing else."""
    for program in map(shutil.which, ("sh", "tar", "find")):
        libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", program], text=True))
        for source, target in [
            (program, f"bin/{os.path.basename(program)}"),
            *((path, path[1:]) for path in libraries),
        ]:
            (root / target).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / target)
    return root


@contextmanager
def docker_client(folder, variables):
    """The real `docker` client, against the socket of that podman."""
    needs.program("docker")
    with _podman_service(folder, variables) as address:
        yield {"SNAPSTORE_DOCKER": "docker", "DOCKER_HOST": address}


@contextmanager
def remote_podman(folder, variables):
    """Podman as a remote client, which is all that it is on macOS."""
    with _podman_service(folder, variables) as address:
        yield {**variables, "CONTAINER_HOST": address}


@contextmanager
def _podman_service(folder, variables):
    path = folder / "podman.sock"
    command = ["podman", "system", "service", "--time", "0", f"unix://{path}"]
    with subprocess.Popen(command, env={**os.environ, **variables}, stderr=subprocess.DEVNULL) as service:
        try:
            _wait_for_socket(path, service)
            yield f"unix://{path}"
        finally:
            service.terminate()


@contextmanager
def rootless_podman(folder, variables):
    """A client that runs podman as the user nobody, with subordinate ids that only its namespace lists."""
    needs.rootless_podman()
    own = {**containers.podman_settings(folder), "HOME": folder, "XDG_RUNTIME_DIR": folder}
    settings = " ".join(f"{name}='{value}'" for name, value in own.items())
    as_nobody = "setpriv --reuid nobody --regid nogroup --clear-groups"
    script = f'#!/bin/sh\ncd / && exec env -u TMPDIR {settings} {as_nobody} podman "$@"\n'
    write(folder, {"client": Executable(script.encode()), "ids": "nobody:200000:65536\n"})
    client = folder / "client"
    for path in (folder, *folder.iterdir()):
        shutil.chown(path, "nobody")
    # The first call makes the namespaces. A pause process keeps them, and later calls join it.
    with_ids = 'mount --bind "$0" /etc/subuid && mount --bind "$0" /etc/subgid && exec "$@"'
    try:
        _import_busybox(variables, "unshare", "--mount", "sh", "-c", with_ids, folder / "ids", client)
        yield {"SNAPSTORE_DOCKER": str(client)}
    finally:
        subprocess.run([client, "rm", "--all", "--force", "--time", "0"], capture_output=True)
        for path in folder.rglob("pause.pid"):
            _end_pause_process(path, folder)


def _end_pause_process(pid_file, folder):
    """The file may be stale, so the process must be in a namespace that has our file of ids mounted."""
    with suppress(psutil.NoSuchProcess, FileNotFoundError):
        process = psutil.Process(int(pid_file.read_text()))
        if os.path.samefile(f"/proc/{process.pid}/root/etc/subuid", folder / "ids"):
            process.kill()
            assert has_ended(process.pid)


@contextmanager
def docker_engine(folder, variables):
    """Docker's own daemon, in namespaces that keep it from this machine's network, mounts and daemons."""
    needs.docker_engine()
    path, address = folder / "docker.sock", f"unix://{folder}/docker.sock"
    write(folder, {"daemon.json": "{}"})
    # It writes to these folders whatever its options say.
    private = 'for path in /run /opt /etc/docker; do mount -t tmpfs tmpfs $path; done; exec "$@"'
    command = [
        "unshare",
        "--mount",
        "--net",
        "--pid",
        "--kill-child",
        "--mount-proc",
        "sh",
        "-c",
        private,
        "sh",
    ]
    command += ["dockerd", "--host", address, "--config-file", folder / "daemon.json", "--log-level=error"]
    command += ["--data-root", folder / "data", "--storage-driver=vfs", f"--cgroup-parent=/{folder.name}"]
    command += ["--exec-opt", "native.cgroupdriver=cgroupfs", "--bridge=none", "--iptables=false"]
    with subprocess.Popen(command) as unshare:
        try:
            _wait_for_socket(path, unshare)
            _import_busybox(variables, "docker", "--host", address)
            yield {"SNAPSTORE_DOCKER": "docker", "DOCKER_HOST": address}
        finally:
            # The daemon is process 1 of its namespace, so its containers end with it.
            for daemon in psutil.Process(unshare.pid).children() if unshare.poll() is None else ():
                daemon.kill()
            unshare.wait()
            for top in Path("/sys/fs/cgroup", folder.name), *Path("/sys/fs/cgroup").glob(f"*/{folder.name}"):
                for group, _, _ in os.walk(top, topdown=False):
                    os.rmdir(group)


def _import_busybox(variables, *client):
    """Gives another engine the image that `podman` has made."""
    with Path(variables["CONTAINERS_CONF"]).with_name("busybox.tar").open("rb") as archive:
        subprocess.run([*client, "import", "-", "localhost/busybox"], stdin=archive, check=True)


def _wait_for_socket(path, server):
    while not _accepts(str(path)):
        assert server.poll() is None
        time.sleep(0.05)


def _accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0
