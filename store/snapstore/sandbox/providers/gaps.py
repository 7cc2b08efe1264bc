"""What each provider does not stop. docs/sandboxes.md has the same list."""

from collections.abc import Iterator

from snapstore.sandbox.policy.model import Policy

_WITHOUT_MOUNTS = (
    "learn whether any path exists, with its size, owner and times, and where a link leads",
    "change protected paths in its workspace, which an apply still skips",
)
_OF_PROVIDER = {
    "local": ("do all that you can do",),
    "bwrap": ("connect to a Unix socket inside a path that you add", "make any system call"),
    "landlock": (
        *_WITHOUT_MOUNTS,
        "watch a folder whose path it knows for the names of the files that change",
        "list all processes with their command lines, and lower the priority of yours",
        "hold a lock on a file that it can read",
        "leave a detached process running, inside the sandbox, if something outside kills its supervisor",
    ),
    "seatbelt": (
        *_WITHOUT_MOUNTS,
        "leave a detached process running after the run, inside the sandbox",
        "open your POSIX semaphores and shared memory, if it knows their names",
    ),
    "docker": ("do what the container engine allows a container",),
    "daytona": ("send DNS queries, whatever the network mode",),
}


def not_stopped(provider: str, policy: Policy) -> Iterator[str]:
    yield from _OF_PROVIDER[provider]
    if provider != "local":
        if policy.network.is_open:
            yield "connect to any host, and to the servers on this machine that it can route to"
        elif not policy.network.is_blocked:
            yield "send anything to the hosts that are allowed"
        yield "use any amount of memory, CPU time and disk space"
