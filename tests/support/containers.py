"""Real podman with storage of its own, and images made on the spot."""

import os
import re
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from snapstore_bench import containers
from support import needs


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
    if not shutil.which("docker"):
        pytest.skip("the docker client is not installed")
    path = str(folder / "podman.sock")
    command = ["podman", "system", "service", "--time", "0", f"unix://{path}"]
    with subprocess.Popen(command, env={**os.environ, **variables}, stderr=subprocess.DEVNULL) as service:
        try:
            while not _accepts(path):
                assert service.poll() is None
                time.sleep(0.05)
            yield {**variables, "SNAPSTORE_DOCKER": "docker", "DOCKER_HOST": f"unix://{path}"}
        finally:
            service.terminate()


def _accepts(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(path) == 0
