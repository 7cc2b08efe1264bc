"""The part of `policy check` that tries lending, on a scratch project full of canaries."""

import os
import shutil

from snapstore.folder.write.private_paths import PrivatePaths
from snapstore.git.command import git
from snapstore.git.source import Repository, read_repository
from snapstore.history.tree_notes import TreeNotes
from snapstore.objects.trees import EMPTY_ROOT
from snapstore.sandbox import home
from snapstore.sandbox.policy_check import PolicyCheck, prove_lending
from snapstore.sandbox.providers.interface import SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Work
from snapstore.workspace import kinds
from snapstore.workspace.protocol import Contents, Loan, stands_in_for_project

_LENT = "node_modules"
_CREDENTIAL_KEYS = ("credential.helper", "http.extraHeader", "remote.origin.url")


def check(session: Session, resolved: Resolution, paths: SandboxPaths, work: Work) -> list[PolicyCheck]:
    """`paths` are those of the real project, which stays hidden and is lent nothing."""
    secret = f"snapstore-canary-{os.urandom(6).hex()}"
    with home.temporary() as top:
        project = os.path.join(top, "project")
        os.makedirs(os.path.join(project, _LENT))
        with open(os.path.join(project, _LENT, "canary"), "w") as file:
            file.write("canary\n")
        paths = paths._replace(
            places=paths.places._replace(project=project), hidden=(*paths.hidden, paths.places.project)
        )
        at_project_path = stands_in_for_project(resolved, paths.places)
        loan = Loan((_LENT.encode(),), _repositories(project, secret), True, at_project_path)
        contents = Contents(EMPTY_ROOT, TreeNotes(), b"", PrivatePaths(), os.fsencode(project), loan)
        with kinds.scratch_with_loan(session, resolved, paths, contents, work) as completed:
            return prove_lending(resolved.provider, resolved.policy, completed, secret, work)


def _repositories(project: str, secret: str) -> tuple[Repository, ...]:
    if shutil.which("git") is None:
        return ()
    folder = os.fsencode(project)
    git(folder, "init", "--quiet")
    for key in _CREDENTIAL_KEYS:
        git(folder, "config", key, secret)
    return (read_repository(folder, b"", folder),)
