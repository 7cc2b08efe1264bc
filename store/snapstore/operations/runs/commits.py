"""Lists the commits that a run has made in its private repositories."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress

from snapstore.errors import InputError
from snapstore.lending import private_git
from snapstore.results.runs import Commit
from snapstore.sandbox.policy.model import Network, Sourced
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import Job, Provider

_LOG = (
    "log",
    "--no-show-signature",
    "--encoding=UTF-8",
    "--ignore-missing",
    "--reverse",
    "--topo-order",
    "-z",
)
_MOST_COMMITS = 1000
_MOST_BYTES = 16 << 20
_SECONDS = 30


def made_in(provider: Provider, job: Job, repositories: list[tuple[str, str]]) -> tuple[Commit, ...]:
    """Oldest first. Git runs in the sandbox of `job`, since the command could write its configuration."""
    commits, git = [], shutil.which("git")
    offline = job.policy._replace(network=Network(Sourced("block")))
    for folder, tips in repositories:
        if git is None or not private_git.has_own_history(
            os.fsencode(os.path.join(job.paths.workspace, folder))
        ):
            continue
        selection = (
            f"--max-count={_MOST_COMMITS}",
            "--format=%s%x00%B",
            "--branches",
            "HEAD",
            "--stdin",
            "--",
        )
        with open(tips, "rb") as known, tempfile.TemporaryFile() as listed, suppress(InputError):
            streams = (known, listed, subprocess.DEVNULL)
            launch = Launch(
                [git, "--git-dir=.git", *_LOG, *selection], folder, streams=streams, timeout=_SECONDS
            )
            provider.execute(Job(job.run, launch, offline, job.paths))
            listed.seek(0)
            fields = listed.read(_MOST_BYTES).decode(errors="replace").split("\0")[:-1]
            commits += [
                Commit(subject, text.rstrip("\n"))
                for subject, text in zip(fields[::2], fields[1::2], strict=False)
            ]
    return tuple(commits)
