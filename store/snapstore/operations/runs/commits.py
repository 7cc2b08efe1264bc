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
    "--git-dir=.git log --no-show-signature --encoding=UTF-8 --ignore-missing --reverse --topo-order -z"
    " --max-count=1000 --format=%s%x00%B --branches HEAD --stdin --"
)
_MOST_BYTES = 16 << 20
_SECONDS = 30


def made_in(provider: Provider, job: Job, repositories: list[tuple[str, str]]) -> tuple[Commit, ...]:
    """Oldest first. Git runs in the sandbox of `job`, since the command could write its configuration."""
    commits, git = [], shutil.which("git")
    offline = job.policy._replace(network=Network(Sourced("block")))
    for folder, tips in repositories:
        work_tree = os.fsencode(os.path.join(job.paths.workspace, folder))
        if git is None or not private_git.has_own_history(work_tree):
            continue
        with open(tips, "rb") as known, tempfile.TemporaryFile() as listed, suppress(InputError):
            streams = (known, listed, subprocess.DEVNULL)
            launch = Launch([git, *_LOG.split()], folder, streams=streams, timeout=_SECONDS)
            provider.execute(Job(job.run, launch, offline, job.paths))
            listed.seek(0)
            fields = listed.read(_MOST_BYTES).decode(errors="replace").split("\0")[:-1]
            for subject, text in zip(fields[::2], fields[1::2], strict=False):
                commits.append(Commit(subject, text.rstrip("\n")))
    return tuple(commits)
