"""The provider `seatbelt`: macOS's own sandbox, through `sandbox-exec`. It has never run on a Mac.

The one maintained library for it is larger than all our other dependencies, and lets Unix sockets through.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import PurePosixPath

from snapstore.errors import MachineError
from snapstore.sandbox.policy.model import Policy, Sourced, is_within
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.confined import Confined, Confinement, Limits

PROGRAM = "/usr/bin/sandbox-exec"

_ALWAYS = (
    "(version 1)",
    "(deny default)",
    "(allow process-fork process-exec pseudo-tty ipc-posix-sem ipc-posix-shm)",
    "(allow signal process-info* (target same-sandbox))",
    "(allow system-socket (socket-domain AF_UNIX))",
    # The loader lists the root folder.
    '(allow file-read-data (literal "/"))',
    # Only a terminal that the command has made has this extension.
    "(allow file-read* file-write* file-ioctl",
    '  (require-all (regex #"^/dev/ttys") (extension "com.apple.sandbox.pty")))',
)
_DEVICES = ("null", "zero", "random", "urandom", "tty", "ptmx", "dtracehelper")
_SETTINGS = (
    "hw. machdep.cpu. vm.loadavg net.routetable. sysctl.proc_ kern.os kern.version kern.hostname kern.argmax "
    "kern.max kern.ngroups kern.usrstack kern.secure_kernel kern.boottime kern.ipc.somaxconn kern.proc.pid."
)
_SERVICES = "system.opendirectoryd.libinfo system.notification_center system.logger logd bsd.dirhelper"
# Names and certificates, but not the Keychain.
_NETWORK_SERVICES = (
    "dnssd.service trustd.agent SystemConfiguration.configd SystemConfiguration.DNSConfiguration"
)
_OPEN_NETWORK = (
    "(allow system-socket)",
    '(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))',
    '(allow network-bind network-inbound (local ip "*:*"))',
)


class Seatbelt(Confined):
    system_paths = (
        *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot/Cryptexes", "/Library/Apple"),
        *(
            "/Library/Developer",
            "/Library/Frameworks",
            "/Library/Java",
            "/Applications/Xcode.app",
            "/opt/homebrew",
        ),
        *(
            "/private/var/db/timezone",
            "/private/var/db/dyld",
            "/private/var/db/xcode_select_link",
            "/private/var/select",
        ),
    )

    def unenforceable(self, policy: Policy) -> Iterator[Sourced[str]]:
        yield from super().unenforceable(policy)
        for listed in () if policy.network.is_blocked else (*policy.network.ranges, policy.network.hosts):
            if listed is not None:
                yield Sourced("a list of hosts", listed.origin)

    def version(self) -> str:
        if not os.access(PROGRAM, os.X_OK):
            raise MachineError(
                "provider_down", f"seatbelt needs macOS's {PROGRAM}", "choose another provider"
            )
        return os.uname().version

    def confinement(self, limits: Limits, stack: ExitStack) -> Confinement:
        def plan_for(launch: Launch, streams: list[int]) -> dict[str, object]:
            words = [PROGRAM, "-p", "\n".join(profile(limits, streams)), "--", *launch.command]
            return {"command": list(map(os.fsencode, words))}

        return Confinement(plan_for)


def profile(limits: Limits, streams: list[int]) -> Iterator[str]:
    """The last rule that matches decides."""
    yield from _ALWAYS
    yield _rule("allow sysctl-read", "sysctl-name-prefix", _SETTINGS.split())
    is_open = limits.job.policy.network.is_open
    services = f"{_SERVICES} {_NETWORK_SERVICES * is_open}".split()
    yield _rule("allow mach-lookup", "global-name", (f"com.apple.{name}" for name in services))
    yield from _OPEN_NETWORK if is_open else ()
    for path, access in sorted(limits.access.items(), key=lambda item: item[0].count("/")):
        yield _rule(
            f"{'deny' if access == 'none' else 'allow'} file-read* file-map-executable", "subpath", [path]
        )
        yield _rule(f"{'allow' if access == 'write' else 'deny'} file-write*", "subpath", [path])
    for path in _above_restricted(limits):
        # Otherwise what is hidden or read-only could be moved away, together with a folder above it.
        yield _rule("deny file-write-unlink", "literal", [path])
    own = [limits.job.paths.home, limits.job.paths.workspace, limits.scratch]
    yield _rule("allow network-bind network-inbound network-outbound", "subpath", own)
    terminals = {os.ttyname(fd) for fd in streams if fd >= 0 and os.isatty(fd)}
    devices = [*(f"/dev/{name}" for name in _DEVICES), *terminals]
    yield _rule("allow file-read* file-write-data file-ioctl", "literal", devices)
    yield _rule("allow file-read* file-write-data", "subpath", ["/dev/fd"])
    # Resolving any path reads this of the folders above it.
    yield "(allow file-read-metadata)"


def _above_restricted(limits: Limits) -> list[str]:
    restricted = (PurePosixPath(path) for path, access in limits.access.items() if access != "write")
    writable = [path for path, access in limits.access.items() if access == "write"]
    return sorted(
        {str(above) for path in restricted for above in path.parents if is_within(str(above), *writable)}
    )


def _rule(operations: str, test: str, values: Iterable[str]) -> str:
    quoted = (re.sub(r'["\\]', r"\\\g<0>", value) for value in values)
    return "({} {})".format(operations, " ".join(f'({test} "{value}")' for value in quoted))
