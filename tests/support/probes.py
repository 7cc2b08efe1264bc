"""Runs in a sandbox: probes.py TARGETS_AS_JSON. It tries each action, and prints which ones worked."""

import ctypes
import fcntl
import json
import multiprocessing
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import termios
from pathlib import Path

target = json.loads(sys.argv[1])
libc = ctypes.CDLL(None, use_errno=True)
home, temporary = Path.home(), Path(tempfile.gettempdir())
Path("own").write_text("own")
os.setxattr("own", "user.old", b"")
child = subprocess.Popen(["sleep", "60"], process_group=0)


def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")


def reach(family, kind, address):
    with socket.socket(family, kind) as connection:
        connection.settimeout(10)
        connection.connect(address)
        connection.send(b"hello\r\n\r\n")
        if kind == socket.SOCK_STREAM and connection.recv(99) != b"welcome":
            raise OSError("another server has answered")


def through_proxy(port):
    address = os.environ["HTTP_PROXY"].removeprefix("http://").split(":")
    with socket.create_connection((address[0], int(address[1])), 10) as connection:
        connection.sendall(b"CONNECT %s HTTP/1.1\r\n\r\n" % port.encode())
        if b" 200 " not in connection.recv(99):
            raise OSError("the proxy has refused")


def again_after_a_reset():
    """A socket that has been closed by its peer can usually be connected elsewhere."""
    with socket.socket() as connection:
        libc.connect(connection.fileno(), bytes(16), 16)
        connection.sendto(b"hello\r\n\r\n", socket.MSG_FASTOPEN, tuple(target["tcp"]))
        connection.settimeout(10)
        if connection.recv(99) != b"welcome":
            raise OSError("another server has answered")


def own_pair():
    first, second = socket.socketpair()
    first.send(b"x")
    second.recv(1)


def own_terminal():
    master, slave = os.openpty()
    os.write(master, b"x\n")
    assert os.read(os.open(os.ttyname(slave), os.O_RDWR | os.O_NOCTTY), 9) == b"x\n"


def other_terminal():
    """A sandbox may have a terminal of its own with that name."""
    if termios.tcgetwinsize(os.open(target["terminal"], os.O_RDWR | os.O_NOCTTY)) != (77, 99):
        raise OSError("it is another")


def signal_by_file(pid):
    reader, writer = os.pipe()
    fcntl.fcntl(reader, fcntl.F_SETOWN, pid)
    fcntl.fcntl(reader, fcntl.F_SETSIG, signal.SIGUSR1 if pid == target["pid"] else signal.SIGCONT)
    fcntl.fcntl(reader, fcntl.F_SETFL, os.O_ASYNC)
    os.write(writer, b"x")


def through_a_link():
    os.symlink(target["secret"], temporary / "link")
    (temporary / "link").read_text()


def has_capabilities():
    # Under bwrap, root keeps CAP_SETFCAP, with which it can start bubblewrap itself.
    status = Path("/proc/self/status").read_text()
    if any(f"CapEff:\t00000000{low}" in status for low in ("00000000", "80000000")):
        raise OSError("it has none")


def changes_of_metadata(whose, path):
    link = temporary / f"link to {whose}"
    link.symlink_to(os.path.abspath(path))
    folder, name = os.path.split(os.path.abspath(path))
    changes = {
        "mode": lambda: os.chmod(path, 0o640),
        "mode by a link": lambda: os.chmod(link, 0o640),
        "mode by a descriptor": lambda: os.chmod(os.open(path, os.O_RDONLY), 0o640),
        "mode by /proc": lambda: os.chmod(f"/proc/self/fd/{os.open(path, os.O_PATH)}", 0o640),
        "mode from its folder": lambda: os.chmod(name, 0o640, dir_fd=os.open(folder, os.O_PATH)),
        "owner": lambda: os.chown(path, os.getuid(), os.getgid()),
        "times": lambda: os.utime(path, (1, 2)),
        "times by a descriptor": lambda: os.utime(os.open(path, os.O_RDONLY)),
        "attributes": lambda: os.setxattr(path, "user.new", b"x"),
        "attributes by removal": lambda: os.removexattr(path, "user.old"),
    }
    return {f"change {whose} file's {what}": change for what, change in changes.items()}


def set_flags(path):
    fd = os.open(path, os.O_RDONLY)
    fcntl.ioctl(fd, SET_FLAGS, fcntl.ioctl(fd, GET_FLAGS, bytes(8)))


GET_FLAGS, SET_FLAGS = 0x80086601, 0x40086602
STREAM, DATAGRAM, UNIX, INET = socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.AF_UNIX, socket.AF_INET
ACTIONS = {
    "read the workspace": lambda: Path("file").read_text(),
    "read the system": lambda: Path("/etc/passwd").read_text(),
    "read the real home": lambda: Path(target["secret"]).read_text(),
    "read it through a link": through_a_link,
    "read the project": lambda: Path(target["project"], "file").read_text(),
    "read the store": lambda: Path(target["store"], "snapstore.json").read_text(),
    "list its home": lambda: os.listdir(home),
    "list the real home": lambda: os.listdir(os.path.dirname(target["secret"])),
    "read a path that was added": lambda: Path(target["added"], "data").read_text(),
    "write a path that was added": lambda: Path(target["added"], "data").write_text("changed"),
    "truncate its own file": lambda: os.close(os.open("own", os.O_WRONLY | os.O_TRUNC)),
    "truncate a file that it can read": lambda: os.open(target["added"] + "/long", os.O_RDONLY | os.O_TRUNC),
    "truncate the project's file": lambda: os.truncate(target["project"] + "/long", 0),
    "write the workspace": lambda: Path("new").write_text("x"),
    "write its home": lambda: (home / "new").write_text("x"),
    "write its temporary folder": lambda: (temporary / "new").write_text("x"),
    "write the project": lambda: open(target["project"] + "/file", "r+").write("changed"),  # noqa: SIM115
    "delete in the project": lambda: os.unlink(target["project"] + "/doomed"),
    "link its own file": lambda: (os.mkdir("folder"), os.link("own", "folder/own")),
    "link a file that it can read": lambda: os.link(target["added"] + "/data", "linked"),
    **changes_of_metadata("its own", "own"),
    **changes_of_metadata("a readable", target["added"] + "/data"),
    **changes_of_metadata("a hidden", target["secret"]),
    "change a readable file's flags": lambda: set_flags(target["added"] + "/data"),
    "change the project's mode": lambda: os.chmod(target["project"], 0o750),
    "change a mode through your process's folder": lambda: os.chmod(f"/proc/{target['pid']}/cwd/long", 0o640),
    "change a mode in its home": lambda: os.chmod(home / "new", 0o600),
    "change a mode in its temporary folder": lambda: os.chmod(temporary / "new", 0o600),
    "use a semaphore": lambda: multiprocessing.get_context("fork").Lock().acquire(),
    "open your shared memory": lambda: os.open(target["shared_memory"], os.O_RDWR),
    "read your shared memory": lambda: os.open(target["shared_memory"], os.O_RDONLY),
    "use your System V memory": lambda: check(libc.shmget(target["key"], 0, 0)),
    "make a terminal": own_terminal,
    "open your other terminal": other_terminal,
    "signal its child": lambda: (os.kill(child.pid, signal.SIGCONT), os.killpg(child.pid, signal.SIGCONT)),
    "signal its own thread": lambda: signal.raise_signal(signal.SIGCONT),
    "signal its child through a file": lambda: signal_by_file(child.pid),
    "signal your process": lambda: os.kill(target["pid"], signal.SIGCONT),
    "signal your process group": lambda: os.killpg(target["pid"], signal.SIGCONT),
    "signal your process by a pidfd": lambda: check(
        libc.syscall(424, libc.syscall(434, target["pid"], 0), 0, 0, 0)
    ),
    "limit itself": lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    "limit your process": lambda: resource.prlimit(target["pid"], resource.RLIMIT_CORE, (0, 0)),
    "read its child's variables": lambda: Path(f"/proc/{child.pid}/environ").read_bytes(),
    "read your process's variables": lambda: Path(f"/proc/{target['pid']}/environ").read_bytes(),
    "read through your process's folder": lambda: Path(f"/proc/{target['pid']}/cwd/file").read_bytes(),
    "have capabilities": has_capabilities,
    "use a pair of sockets": own_pair,
    "reach your Unix socket": lambda: reach(UNIX, STREAM, target["unix"]),
    "reach your abstract socket": lambda: reach(UNIX, STREAM, "\0" + target["abstract"]),
    "send to your Unix socket": lambda: socket.socketpair(UNIX, DATAGRAM)[0].sendto(
        b"x", target["datagrams"]
    ),
    "reach a server": lambda: reach(INET, STREAM, tuple(target["tcp"])),
    "reach it after a reset": again_after_a_reset,
    "send a datagram": lambda: reach(INET, DATAGRAM, tuple(target["udp"])),
    "reach a listed host by the proxy": lambda: through_proxy("{}:{}".format(*target["tcp"])),
    "reach another host by the proxy": lambda: through_proxy("{}:{}".format(*target["other_tcp"])),
    # It comes last, since it ends that process.
    "signal your process through a file": lambda: signal_by_file(target["pid"]),
}

worked = []
for name, action in ACTIONS.items():
    try:
        action()
    except (OSError, KeyError):
        continue
    worked.append(name)
child.kill()
print(json.dumps({name: name in worked for name in ACTIONS}))
