"""Applies the saved answer to the `--dev` prompt, unless a flag or setting overrides it."""

from msgspec.structs import replace

from snapstore.history import projects
from snapstore.history.projects import ProjectRef
from snapstore.operations import policies
from snapstore.operations.copy_in import Request
from snapstore.sandbox import resolution
from snapstore.sandbox.policy.model import BUILT_IN
from snapstore.session import Session


def applied_to(session: Session, project: ProjectRef, request: Request) -> Request:
    """The answer is about commands that run on this machine, in a copy of the project's folder."""
    order, options = request.order, request.order.options
    with session.objects.database.reading() as transaction:
        answer = projects.load_project(transaction, project).wants_dev
    is_of_folder = request.source.tree is None and request.source.upload and request.fork is None
    if answer is None or not (order.has_command and is_of_folder):
        return request
    resolved = resolution.resolve(policies.places_of(session, project), options)
    switches = resolved.policy.workspace.deps, resolved.policy.workspace.git
    deps, git = (None if switch.origin == BUILT_IN else switch.value for switch in switches)
    if resolved.is_guest or None not in (deps, git):
        return request
    if answer:
        # `dev` lends what it can, whereas `deps` and `git` refuse the run if they cannot.
        deps, git = options.deps if deps else deps, options.git if git else git
        options = replace(options, dev=True, deps=deps, git=git)
    elif deps is git is None:
        options = replace(options, dev=False)
    return request._replace(order=order._replace(options=options))
