"""On a node: tries the remote and each policy for real, before the node gets a task."""

import os
import subprocess
import tempfile

from snapstore.api.store import Store
from snapstore.errors import InputError, MachineError, SnapstoreError, os_errors, with_prefix
from snapstore.operations.runs import policies
from snapstore.sandbox import home
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers.interface import Job
from snapstore.session import Session
from snapstore.tasks.cluster import node_attempt, node_cache, portable_policy, transport
from snapstore.tasks.cluster.messages import Check, Checked, Verdict
from snapstore.tasks.cluster.portable_policy import PortablePolicy
from snapstore.workspace import kinds

_TRIAL_SECONDS = 60


def check(request: Check) -> Checked:
    node_cache.size_limit()
    with (
        home.temporary(node_cache.scratch_folder()) as folder,
        Store.open(os.path.join(folder, "store")) as store,
    ):
        os.mkdir(project := os.path.join(folder, "project"))
        session = store.project(project)._session
        _try_remote(session, request)
        verdicts = [_verdict(session, policy, request.remote) for policy in request.policies]
    return Checked(verdicts, portable_policy.own_addresses())


def _try_remote(session: Session, request: Check) -> None:
    try:
        remote = transport.remote_at(session, request.remote, is_trial=True)
        with session.working(transfer=True) as work:
            transport.fetch(session, remote, request.probe, work)
            # With the driver's own labels, the push would have nothing to write.
            transport.send(session, remote, request.probe, {**request.labels, "check": os.urandom(8).hex()})
    except InputError as error:
        is_folder = request.remote.startswith("file:")
        cause = "it does not share that folder with the driver" if is_folder else "it reaches another server"
        message = f"it does not find the driver's trees in {request.remote}, so {cause} ({error.message})"
        raise MachineError("remote_down", message) from None
    except SnapstoreError as error:
        raise with_prefix(f"it cannot use {request.remote}", error) from None


def _verdict(session: Session, portable: PortablePolicy, remote: str) -> Verdict:
    project = session.require_project()
    try:
        with os_errors(), session.working() as work, tempfile.TemporaryFile() as output:
            resolved = node_attempt.plan_for(session, portable, remote).resolved
            assert resolved is not None
            launch = Launch(
                ["sh", "-c", ":"], streams=(subprocess.DEVNULL, output, output), timeout=_TRIAL_SECONDS
            )
            with kinds.scratch(
                session, project, resolved, policies.sandbox_paths(session, project), work
            ) as paths:
                code = resolved.provider.execute(Job("check", launch, resolved.policy, paths)).exit_code
            if code != 0:
                output.seek(0)
                said = output.read(500).decode(errors="replace").strip()
                return Verdict(False, f"a trial under {resolved.provider_name} exited with {code}: {said}")
    except SnapstoreError as error:
        return Verdict(False, error.message)
    return Verdict(True, f"provider {resolved.provider_name}: {resolved.provider.summary(resolved.policy)}")
