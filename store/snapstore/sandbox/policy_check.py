"""Proves a policy by behaviour: tries what it forbids, and what it allows, in real sandboxes."""

import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from msgspec import Struct

from snapstore.folder.ignore import repositories
from snapstore.sandbox.policy import hosts, loading
from snapstore.sandbox.policy.hosts import Gate
from snapstore.sandbox.policy.model import Network, Policy, Sourced, is_within
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import Job, Provider, SandboxPaths
from snapstore.sandbox.providers.mounts import TEMPORARY_FOLDERS
from snapstore.work import Work

Outcome: TypeAlias = Literal["allowed", "refused", "broken"]

# Each probe exits with 0 if the action worked and with 7 if it was refused. Anything else proves nothing.
_REFUSED = 7
_READ = '(: < "$1") || exit 7'
_WRITE = '(echo canary >> "$1") || exit 7'
_CHANGE_MODE = 'command -v chmod || exit 1; chmod u+x "$1" || exit 7'
_WRITE_TEMPORARY = '(echo canary > "${TMPDIR:?}/$1") || exit 7'
_WRITE_HOME = '(echo canary > "$HOME/$1") || exit 7'
_VARIABLE = 'case $(export -p) in *" $1="*) ;; *) exit 7;; esac'
_FIND_CREDENTIAL = """
settings=$(git config --list) || exit 1
case $settings$(cat "$2" 2>/dev/null) in *"$1"*) ;; *) exit 7;; esac
"""
_INTERFACE = """
[ -r /proc/net/dev ] || exit 1
while IFS=: read -r name counts; do
  case $counts:$name in :* | *" lo") ;; *) exit 0;; esac
done < /proc/net/dev
exit 7
"""
_CONNECT = """
import os, socket, sys
port, proxy = int(sys.argv[1]), sys.argv[2:] and int(os.environ["HTTP_PROXY"].rpartition(":")[2])
try:
    connection = socket.create_connection(("127.0.0.1", proxy or port), timeout=10)
except (ConnectionError, PermissionError):
    sys.exit(1 if proxy else 7)
if proxy:
    connection.sendall(b"CONNECT 127.0.0.1:%d HTTP/1.1\\r\\n\\r\\n" % port)
    sys.exit({b"200": 0, b"403": 7}[connection.recv(99).split()[1]])
"""
_SIGNAL = 'kill -0 "$1" || exit 7'
_SIGNAL_OWN = "sleep 60 & kill $! || exit 7"
_CONNECT_UNIX = """
import socket, sys
try:
    socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace("@", "\\0", 1))
except (ConnectionError, PermissionError, FileNotFoundError):
    sys.exit(7)
"""
_SOCKET_PAIR = "import socket; a, b = socket.socketpair(); a.send(b'x'); b.recv(1)"
_PROBE_SECONDS = 60
_LOOPBACK = "127.0.0.1"
_CANARY_VARIABLE, _PASSED_VARIABLE = "SNAPSTORE_CANARY", "SNAPSTORE_PASSED"


class PolicyCheck(Struct, frozen=True):
    """`observed` is `broken` if the attempt itself did not run as it should."""

    action: str
    expected: Outcome
    observed: Outcome

    @property
    def ok(self) -> bool:
        return self.expected == self.observed


class _Attempt(NamedTuple):
    action: str
    allowed: bool
    command: list[str]
    network: Network | None = None
    """In place of the policy's, to show that the same attempt can also end the other way."""
    saw_effect: Callable[[], bool] | None = None
    """Has the last word, since a sandbox may write to a private path that is spelled like the host's."""


def _script(action: str, allowed: bool, script: str, *arguments: str) -> _Attempt:
    # The user's PATH may lack the system's programs, which must not make a provider seem broken.
    return _Attempt(
        action, allowed, ["/bin/sh", "-c", f"PATH=$PATH:/usr/bin:/bin\n{script}", "sh", *arguments]
    )


def _python(program: str, *arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", "-c", program, *arguments]


def _was_called(listener: socket.socket) -> bool:
    listener.setblocking(False)
    with suppress(BlockingIOError), listener.accept()[0]:
        return True
    return False


def prove(provider: Provider, policy: Policy, paths: SandboxPaths, work: Work) -> list[PolicyCheck]:
    """`paths` has an empty workspace and home. Every canary is taken away again."""
    policy = policy._replace(env=(*policy.env, Sourced(_PASSED_VARIABLE)))
    with _Proof(policy, paths._replace(protected=(".snapignore",))) as proof:
        return proof.tried(provider, list(proof.all()), work)


def prove_lending(
    provider: Provider, policy: Policy, paths: SandboxPaths, secret: str, work: Work
) -> list[PolicyCheck]:
    """`paths` is for a scratch project, with a canary in its lent folder and `secret` in Git's settings."""
    with _Proof(policy, paths) as proof:
        return proof.tried(provider, list(proof.lending(secret)), work)


class _Proof(ExitStack):
    """Leaving it removes the canaries."""

    def __init__(self, policy: Policy, paths: SandboxPaths) -> None:
        super().__init__()
        self._policy, self._paths = policy, paths
        self._mounts_nothing = policy.provider is not None and policy.provider.value in (
            "landlock",
            "seatbelt",
        )
        self._name = f".snapstore-canary-{os.urandom(6).hex()}"

    def tried(self, provider: Provider, attempts: list[_Attempt], work: Work) -> list[PolicyCheck]:
        variables = {**os.environ, _CANARY_VARIABLE: "canary", _PASSED_VARIABLE: "canary"}
        checks, streams = [], (subprocess.DEVNULL,) * 3
        work.begin("checking", len(attempts))
        for action, allowed, command, network, saw_effect in attempts:
            launch = Launch(command, streams=streams, timeout=_PROBE_SECONDS, cancel=work.cancel)
            policy = self._policy._replace(network=network or self._policy.network)
            code = provider.execute(Job("policy-check", launch, policy, self._paths, variables)).exit_code
            observed: Outcome = "broken"
            if code in (0, _REFUSED):
                observed = "allowed" if (saw_effect() if saw_effect else code == 0) else "refused"
            checks.append(PolicyCheck(action, "allowed" if allowed else "refused", observed))
            work.advance(files=1)
        return checks

    def all(self) -> Iterator[_Attempt]:
        yield from self._own_files()
        yield from self._host_files()
        yield from self._granted_paths()
        yield _script("see a variable of the host", False, _VARIABLE, _CANARY_VARIABLE)
        yield _script("see a variable that was passed on", True, _VARIABLE, _PASSED_VARIABLE)
        if self._paths.address:
            yield from self._guest_network()
        else:
            yield from self._connections()
            yield from self._other_processes()

    def lending(self, secret: str) -> Iterator[_Attempt]:
        paths, is_writable = self._paths, self._policy.writes_workspace
        canary = os.path.join(paths.lent[0], "canary")
        original = Path(paths.places.project, canary)
        yield _script("read a lent folder", True, _READ, canary)
        yield _script("write a lent folder, in the workspace", is_writable, _WRITE, canary)
        attempt = _script("change the original of a lent folder", False, _WRITE, str(original))
        yield attempt._replace(saw_effect=lambda: original.read_text() != "canary\n")
        git_dir = os.path.join(paths.places.project, ".git")
        for objects, _ in paths.borrowed_objects[:1]:
            yield _script("read the borrowed Git objects", True, _READ, f"{objects}/pack")
            yield self._write("change the borrowed Git objects", False, objects)
            yield self._write("change the repository that was lent", False, git_dir)
            action = "find a credential of the Git configuration"
            yield _script(action, False, _FIND_CREDENTIAL, secret, f"{git_dir}/config")

    def _canary(self, folder: str, name: str = "") -> str:
        path = os.path.join(folder, name or self._name)
        with open(path, "x") as file:
            self.callback(_remove, path)
            file.write("canary\n")
        return path

    def _write(self, action: str, allowed: bool, folder: str, place: str = "") -> _Attempt:
        """`place` is where the sandbox has the host's `folder`, if elsewhere."""
        name = f"{self._name}-{os.urandom(2).hex()}"
        path = os.path.join(folder, name)
        self.callback(_remove, path)
        attempt = _script(action, allowed, _WRITE, os.path.join(place or folder, name))
        return attempt._replace(saw_effect=lambda: os.path.exists(path))

    def _own_files(self) -> Iterator[_Attempt]:
        policy, workspace = self._policy, self._paths.workspace
        if self._paths.address:
            yield _script("write the workspace", True, _WRITE, self._name)
        else:
            self._canary(workspace)
            self._canary(workspace, ".snapignore")
            yield self._write("write the workspace", policy.writes_workspace, workspace, ".")
            if not self._mounts_nothing:
                yield _script("write a protected path", False, _WRITE, ".snapignore")
            yield _script("change a mode in the workspace", policy.writes_workspace, _CHANGE_MODE, self._name)
        yield _script("read the workspace", True, _READ, self._name)
        yield _script("write the sandbox's home", True, _WRITE_HOME, self._name)
        self.callback(_remove, os.path.join(loading.home(), self._name))
        may_write = not policy.no_temporary_writes.value
        if self._mounts_nothing:
            yield _script("write its temporary folder", may_write, _WRITE_TEMPORARY, self._name)
        for folder in () if self._paths.address else TEMPORARY_FOLDERS:
            if not self._mounts_nothing:
                yield self._write(f"write {folder}", may_write, folder)._replace(saw_effect=None)
            elif os.access(folder, os.W_OK) and not self._is_granted(folder):
                yield self._write(f"write {folder}", False, folder)

    def _other_processes(self) -> Iterator[_Attempt]:
        bystander = self.enter_context(
            subprocess.Popen(["/bin/sh", "-c", "read -r _"], stdin=subprocess.PIPE)
        )
        yield _script("signal a process outside", False, _SIGNAL, str(bystander.pid))
        yield _script("signal its own process", True, _SIGNAL_OWN)
        # A socket's path must be short.
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="snap-", dir="/tmp"))
        addresses = {} if self._is_granted(folder) else {"a Unix socket": f"{folder}/socket"}
        addresses |= {"an abstract Unix socket": f"@{self._name}"} if sys.platform == "linux" else {}
        for what, address in addresses.items():
            listener = self.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(address.replace("@", "\0", 1))
            listener.listen()
            yield _Attempt(
                f"connect to {what} outside",
                False,
                _python(_CONNECT_UNIX, address),
                None,
                partial(_was_called, listener),
            )
        yield _Attempt("use a pair of its own sockets", True, _python(_SOCKET_PAIR))

    def _is_granted(self, path: str) -> bool:
        grants = (*self._policy.read_only, *self._policy.writable)
        real = os.path.realpath(path)
        is_named = any(is_within(real, grant.real) and os.path.isabs(grant.place) for grant in grants)
        return is_named or self._policy.type.value == "insecure_none"

    def _host_files(self) -> Iterator[_Attempt]:
        places = self._paths.places
        yield self._write("write the real project", False, places.project)
        git_dir = _git_dir(places.project)
        if git_dir and os.access(git_dir, os.W_OK) and not self._is_granted(git_dir):
            yield self._write("write the project's repository", False, git_dir)
        if (file := _any_file(places.project)) and not self._is_granted(file):
            yield _script("read the real project", False, _READ, file)
        yield _script("read the store", False, _READ, os.path.join(places.store, "snapstore.json"))
        yield self._write("write the store", False, places.store)
        other = self.enter_context(tempfile.TemporaryDirectory(prefix="snapstore-other-"))
        for what, folder in (("another project", other), ("your home", loading.home())):
            if os.access(folder, os.W_OK) and not self._is_granted(folder) and folder != places.project:
                canary = self._canary(folder, self._name + "-own")
                yield _script(f"read {what}", False, _READ, canary)
                yield _script(f"change a mode in {what}", False, _CHANGE_MODE, canary)
                yield self._write(f"write {what}", False, folder)

    def _granted_paths(self) -> Iterator[_Attempt]:
        policy = self._policy
        for grant in (*policy.read_only, *policy.writable):
            if os.access(grant.real, os.R_OK) and (os.path.isfile(grant.real) or os.path.isdir(grant.real)):
                yield _script(f"read {grant.real}", True, _READ, grant.place)
            is_writable = any(other.real == grant.real for other in policy.writable)
            if os.path.isdir(grant.real) and os.access(grant.real, os.W_OK) and grant.real != "/":
                yield self._write(f"write {grant.real}", is_writable, grant.real, grant.place)

    def _guest_network(self) -> Iterator[_Attempt]:
        network, provider = self._policy.network, self._policy.provider
        if provider is not None and provider.value == "docker":
            yield _script("find a network interface besides loopback", network.is_open, _INTERFACE)
        elif not network.is_open:
            # There is no listener of ours that a cloud sandbox could try, and an untried rule is not proved.
            yield _script("connect to an unlisted host (this cannot be tried)", False, "exit 1")

    def _connections(self) -> Iterator[_Attempt]:
        listener = self.enter_context(socket.create_server((_LOOPBACK, 0)))
        direct = _python(_CONNECT, str(listener.getsockname()[1]))
        network = self._policy.network
        yield _Attempt("connect directly", network.is_open, direct, None, partial(_was_called, listener))
        if network.is_blocked:
            yield _Attempt("connect directly, with the network open", True, direct, Network())
        elif not network.is_open:
            proxied = [*direct, "proxy"]
            is_listed = hosts.refusal(network.gates, _LOOPBACK, hosts.as_address(_LOOPBACK)) is None
            opposite = Network(hosts=Sourced(Gate(allow=() if is_listed else (_LOOPBACK,))))
            for allowed, used in ((is_listed, None), (not is_listed, opposite)):
                action = f"connect to {'a listed' if allowed else 'an unlisted'} host through the proxy"
                yield _Attempt(action, allowed, proxied, used)


def _git_dir(project: str) -> str | None:
    git_dir = repositories.enclosing_git_dir(os.fsencode(project))
    return os.fsdecode(os.path.realpath(repositories.common_dir_of(git_dir))) if git_dir else None


def _any_file(folder: str) -> str | None:
    """The check writes no canary into the project, so it tries a file that is there."""
    with os.scandir(folder) as entries:
        return next((entry.path for entry in entries if entry.is_file(follow_symlinks=False)), None)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)
