"""What a test may need from the machine. Without it the test skips, or in CI fails."""

import importlib.util
import os
import pwd
import shutil
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest

from snapstore.sandbox.providers import rulesets

RELEASES = {1: "66c8576", 2: "e16022c"}
"""By the format of their stores."""


_BUBBLEWRAP_TRIAL = ("bwrap", "--unshare-user", "--ro-bind", "/", "/", "true")


def unavailable(reason):
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide this: {reason}")
    pytest.skip(reason)


def native_kernels():
    try:
        return importlib.import_module("snapstore.folder.kernels._native")
    except ImportError:
        unavailable("the native kernels were not compiled")


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


def package(name):
    # A plain folder, such as tests/agents, is found too, but has no origin.
    if (spec := importlib.util.find_spec(name)) is None or spec.origin is None:
        unavailable(f"the Python package {name} is not installed; `make sdks` installs it")


def _must_work(*command):
    result = subprocess.run([program(command[0]), *map(str, command[1:])], capture_output=True, text=True)
    if result.returncode != 0:
        unavailable(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout.strip()


def ordinary_user():
    """A command prefix under which permissions are enforced, even when the tests run as root."""
    if os.geteuid() != 0:
        return []
    prefix = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    _must_work(*prefix, "true")
    return prefix


def own_namespaces():
    """A command prefix under which mounts and the limits on watches are the command's own."""
    prefix = ["unshare", "--user", "--map-root-user", "--mount"]
    _must_work(*prefix, "true")
    return prefix


def git_with_fsmonitor():
    """The folder of such a Git. It need not be the first on the PATH."""
    for folder in os.get_exec_path():
        git = shutil.which("git", path=folder)
        if git and "fsmonitor--daemon" in _must_work(git, "version", "--build-options"):
            return folder
    return unavailable("no Git on the PATH has a file system monitor")


def node_packages():
    """The `node` and `node_modules` that `.ci/programs` installs. No agent of the user's own is started."""
    folder = os.environ.get("SNAPSTORE_TEST_NODE") or unavailable(
        "SNAPSTORE_TEST_NODE is not set; see .ci/programs"
    )
    return Path(folder, "bin/node"), Path(folder, "packages/node_modules")


def own_home():
    """The real home folder, from which a test may copy a program."""
    return pwd.getpwuid(os.getuid()).pw_dir


def loopback_only():
    """A command prefix under which there is no network but a loopback interface, which is still down."""
    prefix = [program("unshare"), "--user", "--map-root-user", "--net"]
    _must_work(*prefix, "true")
    return prefix


def podman():
    for name in ("podman", "runc", "busybox"):
        program(name)
    if os.geteuid() != 0:
        unavailable("these containers are set up for root")


def rootless_podman():
    podman()
    for name in ("newuidmap", "setpriv", "catatonit"):
        program(name)
    _must_work("unshare", "--mount", "true")


def docker_engine():
    podman()
    for name in ("docker", "dockerd", "containerd"):
        program(name)
    _must_work("unshare", "--mount", "--net", "--pid", "--fork", "--mount-proc", "true")


def ray_hosts():
    if importlib.util.find_spec("ray") is None:
        unavailable("the extra `ray` is not installed")
    if os.geteuid() != 0:
        unavailable("the network of a Ray cluster is set up by root")
    bubblewrap()
    program("nsenter")
    _must_work("unshare", "--net", "--pid", "--fork", program("ip"), "link", "add", "trial", "type", "veth")


def no_user_namespaces():
    """A command prefix under which no further user namespace can be made, as in most containers."""
    script = 'echo 0 > /proc/sys/user/max_user_namespaces && exec "$@"'
    prefix = [program("unshare"), "--user", "--map-root-user", "sh", "-c", script, "sh"]
    _must_work(*prefix, "true")
    return prefix


def landlock(abi=2):
    if rulesets.abi() < abi:
        unavailable(f"this system has no Landlock of version {abi}")


def bubblewrap():
    _must_work(*_BUBBLEWRAP_TRIAL)


@cache
def has_bubblewrap():
    return (
        bool(shutil.which("bwrap")) and subprocess.run(_BUBBLEWRAP_TRIAL, capture_output=True).returncode == 0
    )


@contextmanager
def _mounted(point, *command):
    if os.geteuid() != 0:
        unavailable("mounting a file system needs root")
    point.mkdir()
    _must_work(*command, point)
    try:
        yield point
    finally:
        subprocess.run(["umount", "--lazy", point], check=True)


def tmpfs(point, size):
    return _mounted(point, "mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs")


def _image(point, size=64 << 20):
    image = point.with_suffix(".img")
    with image.open("wb") as file:
        file.truncate(size)
    return image


def ext4_file_system(point, inode_bytes=256):
    """Its image is the file `POINT.img`."""
    image = _image(point)
    _must_work("mkfs.ext4", "-q", "-I", inode_bytes, image)
    return _mounted(point, "mount", "-o", "loop", image)


def one_second_file_system(point):
    return ext4_file_system(point, inode_bytes=128)


@contextmanager
def case_folding_file_system(point):
    image = _image(point)
    _must_work("mkfs.exfat", image)
    device = _must_work("losetup", "--find", "--show", image)
    try:
        with _mounted(point, "mount.exfat-fuse", device):
            yield point
    finally:
        subprocess.run(["losetup", "--detach", device], check=True)


def reflinking_file_system(point):
    image = _image(point, 320 << 20)
    _must_work("mkfs.xfs", "-q", image)
    return _mounted(point, "mount", "-o", "loop", image)


def release(store_format, folder):
    """Unpacks its source from this repository's history."""
    archive = folder / "source.tar"
    _must_work(
        "git", "-C", os.path.dirname(__file__) + "/../..", "archive", "-o", archive, RELEASES[store_format]
    )
    _must_work("tar", "-xf", archive, "-C", folder)
    return folder
