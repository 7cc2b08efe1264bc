"""The provider `landlock`: Linux's own sandbox, which needs no namespace, no root and no program."""

import os
import stat
import sys
from contextlib import ExitStack, closing, suppress

from snapstore.errors import MachineError
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers import rulesets, seccomp
from snapstore.sandbox.providers.confined import Confined, Confinement, Limits
from snapstore.sandbox.providers.rulesets import Ruleset

# Landlock keeps a command from the memory, variables and files of other processes in /proc.
_KERNEL_FOLDERS = ("/proc", "/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm")
_DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty"))


class Landlock(Confined):
    def version(self) -> str:
        system, abi = os.uname(), rulesets.abi()
        if sys.platform != "linux":
            raise MachineError("provider_down", "landlock runs only on Linux", "choose another provider")
        if abi < rulesets.RENAME_ABI:
            hint = "Landlock needs Linux 5.19, its name in the boot option `lsm=`, and a container's consent"
            raise MachineError(
                "provider_down", f"this kernel has {'too old a' if abi else 'no'} Landlock", hint
            )
        if system.machine not in seccomp.MACHINES:
            raise MachineError("provider_down", f"landlock has no filter for {system.machine}", "use bwrap")
        return f"{system.release} {system.version} {abi}"

    def confinement(self, limits: Limits, stack: ExitStack) -> Confinement:
        abi, policy = rulesets.abi(), limits.job.policy
        ruleset = stack.enter_context(closing(Ruleset(abi, allows_tcp=policy.network.is_open)))
        hidden, readable, writable = (
            [path for path, access in limits.access.items() if access == wanted]
            for wanted in ("none", "read", "write")
        )
        ruleset.allow([*_KERNEL_FOLDERS, *readable, *writable], rulesets.READ, except_for=hidden)
        writable = ruleset.allow(writable, rulesets.WRITE, except_for=[*hidden, *readable])
        ruleset.allow(_DEVICES, rulesets.USE_DEVICE)
        os.mkdir(shared_memory := os.path.join(limits.scratch, "shm"))
        has_semaphores = not policy.no_temporary_writes.value
        plan: dict[str, object] = {
            "ruleset": ruleset.fd,
            "filter": seccomp.confining(abi, policy.network, has_semaphores=has_semaphores),
            "call_names": seccomp.call_names(),
            "writable": list(map(os.fsencode, writable)),
            "shared_memory": os.fsencode(shared_memory) if has_semaphores else b"",
        }

        def plan_for(_: Launch, streams: list[int]) -> dict[str, object]:
            _allow_streams(ruleset, streams)
            return plan

        return Confinement(plan_for, (ruleset.fd,))


def _allow_streams(ruleset: Ruleset, streams: list[int]) -> None:
    """For `> /dev/stderr`, which opens the stream's file again by its path."""
    for number, fd in enumerate(streams):
        with suppress(OSError):
            if os.isatty(fd):
                ruleset.allow_open(fd, rulesets.USE_DEVICE)
            elif stat.S_ISREG(mode := os.fstat(fd).st_mode) or stat.S_ISFIFO(mode):
                ruleset.allow_open(fd, rulesets.OVERWRITE if number else rulesets.READ_FILE)
