"""Runs a command in a run's workspace."""

import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from snapstore import operations, pause
from snapstore.errors import InputError, os_errors
from snapstore.history import runs, transitions
from snapstore.history.runs import Process, RunRecord, RunRef, SandboxRecord
from snapstore.lending.linked_paths import LinkedCopies
from snapstore.lending.project_path_leaks import ProjectPathLeaks
from snapstore.notices import Notice, notice
from snapstore.objects import reserve
from snapstore.objects.paths import listed, printable
from snapstore.operations.runs import agent_jobs, beside, copy_out, policies, run_control
from snapstore.operations.runs.copy_out import CopyOutOptions
from snapstore.operations.runs.masked_command import masked_command
from snapstore.remedies import Remedy, use, use_option
from snapstore.results.policy import PolicyReport
from snapstore.results.runs import Execution, RefusedConnection
from snapstore.sandbox import resolution
from snapstore.sandbox.agents import commands, logins
from snapstore.sandbox.policy.schema import SandboxOptions
from snapstore.sandbox.process import processes
from snapstore.sandbox.process.second_commands import Host
from snapstore.sandbox.process.supervision import TIMED_OUT, Launch, shell_code
from snapstore.sandbox.providers.interface import Ended, Job, SandboxPaths
from snapstore.sandbox.resolution import Resolution
from snapstore.session import Session
from snapstore.work import Monitor
from snapstore.workspace import kinds, power_cut
from snapstore.workspace.protocol import stands_in_for_project
from snapstore.workspace.run_home import RunHome

if TYPE_CHECKING:
    from snapstore.sandbox.network.publishing import Publisher

_FIRST_THAT_EXISTS = 'for shell; do command -v "$shell" >/dev/null && exec "$shell"; done'


class Decided(NamedTuple):
    """For a node of a cluster: what the driver's settings and home have given, in place of this machine's."""

    resolved: Resolution
    home_sources: dict[str, str]


def execute(
    session: Session,
    ref: RunRef,
    launch: Launch,
    more: SandboxOptions,
    *,
    may_be_second: bool = False,
    decided: Decided | None = None,
) -> Execution:
    """`more` adds to the options that the run started with."""
    with os_errors(), ExitStack() as stack:
        may_be_second &= not launch.sends_comments
        if may_be_second and (ended := beside.execute_if_running(session, ref, launch, more)):
            return ended
        stack.enter_context(run_control.locking(session, ref, for_command=True))
        host = stack.enter_context(beside.hosting(session, ref))
        run = session.load_run(ref)
        sandbox = runs.require_sandbox(run)
        options = options_of(run, more)
        workspace = kinds.of_run(session, run)
        resolved = (
            decided.resolved
            if decided
            else policies.enforceable(session, ref.project, options, workspace.folder)
        )
        publisher = stack.enter_context(publisher_for(launch.publish, resolved)) if launch.publish else None
        if sandbox.outdated:
            message = f"a follow-up to run {ref.name} was cut short before its workspace was ready"
            remedy = use("copy_in", "finishes it", continue_run=ref.name)
            raise InputError("damaged_workspace", message, remedy)
        if workspace.has_files and (power_cut.has_restarted(run) or power_cut.damaged_paths(run)):
            _refuse_if_damaged(session, ref, launch)
        sent: list[str] = []
        if launch.sends_comments:
            launch = operations.comment_prompt.with_comments(session, ref, launch, resolved.policy, sent)
        logins.fetch_renewals(session.objects.layout)
        own = RunHome(session.objects.layout, run)
        known = policies.sandbox_paths(session, ref.project)._replace(home=os.fsdecode(own.folder))
        typed = commands.understand(launch.command, launch.prompt, resolved.policy)
        program = commands.program_of(typed, resolved.policy)
        with workspace.prepared(known, resolved, launch._replace(command=[program])) as paths:
            sources = decided.home_sources if decided else agent_jobs.home_sources(resolved.policy)
            own.add_copies(_home_copies(sandbox, sources, paths))
            workspace.take_home(own)
            protected = tuple(map(os.fsdecode, sandbox.protected))
            job = Job(ref.name, launch, resolved.policy, paths._replace(protected=protected))
            complete = partial(
                agent_jobs.completed, resolved=resolved, run=run, layout=session.objects.layout
            )
            job = complete(job)
            project = paths.places.project
            redirect: Callable[[Job], Job] = Job._replace
            if paths.at_project_path:
                linked = LinkedCopies(paths.project_root, paths.workspace_root, sandbox.lent_from_root)
                redirect = partial(linked.redirected, workspace=paths.project_root)
            elif not paths.address:
                provider = resolved.provider_name
                leaks = ProjectPathLeaks(project, paths.workspace, sandbox, provider, program)
                if not options.allow_project_paths:
                    leaks.check()
                redirect = leaks.redirected
            first = beside.shared(
                redirect(job),
                host,
                options,
                lambda second: redirect(complete(job._replace(launch=second))).launch,
            )
            setup = "" if sandbox.is_set_up else sandbox.setup
            ended = _run_command(session, ref, resolved, first._replace(publisher=publisher), setup, host)
            return replace(ended, sent_comments=tuple(sent))


def publisher_for(ports: Mapping[int, int], resolved: Resolution) -> "Publisher":
    from snapstore.sandbox.network.publishing import Publisher

    if cause := resolved.provider.why_unpublishable(resolved.policy):
        message = f"the provider {resolved.provider_name} cannot publish a port: {cause}"
        raise InputError("unenforceable", message, use_option("can", provider="bwrap"))
    return Publisher(ports)


def shell_command(session: Session, ref: RunRef) -> list[str]:
    run, shell = session.load_run(ref), os.environ.get("SHELL") or "sh"
    is_running = runs.is_running(session.objects.layout, ref.project, ref.name)
    # A new sandbox is given the program that it starts. Any other may lack it.
    if not is_running and kinds.of_run(session, run).folder and shutil.which(shell):
        return [shell]
    return ["sh", "-c", _FIRST_THAT_EXISTS, "sh", shell, os.path.basename(shell), "bash", "sh"]


def notices_for(
    session: Session, ref: RunRef, words: Sequence[str], more: SandboxOptions, decided: Decided | None = None
) -> tuple[Notice, ...]:
    """With neither `words` nor an agent, they are for a person who works there with no sandbox around it."""
    run, places = session.load_run(ref), policies.places_of(session, ref.project)
    runs.require_sandbox(run)
    options, folder = options_of(run, more), kinds.of_run(session, run).folder
    resolved = decided.resolved if decided else None
    if resolved is None and (words or options.agent):
        resolved = resolution.resolve(places, options)
    if resolved is None or not (words or resolved.policy.command):
        return _workspace_notices(session, ref, None, None, options)
    program = commands.program_of(commands.understand(words, None, resolved.policy), resolved.policy)
    of_agent = agent_jobs.notices(resolved, words, os.fsdecode(folder or b""), session.objects.layout)
    return (*_workspace_notices(session, ref, resolved, program, options), *of_agent)


def _workspace_notices(
    session: Session, ref: RunRef, resolved: Resolution | None, program: str | None, options: SandboxOptions
) -> tuple[Notice, ...]:
    run, places = session.load_run(ref), policies.places_of(session, ref.project)
    sandbox, folder = runs.require_sandbox(run), kinds.of_run(session, run).folder
    if folder is None:
        return ()
    has_dependencies = sandbox.lending and sandbox.lending.has_dependencies
    if resolved and has_dependencies and stands_in_for_project(resolved, places):
        gone = kinds.of_run(session, run).lost_overlays(ref.project.folder)
        why = "is no longer lent, since it or a folder above it was moved or deleted"
        return tuple(notice("not_lent", f"{printable(path)} {why}", path) for path in gone)
    provider = resolved.provider_name if resolved else "local"
    leaks = ProjectPathLeaks(places.project, os.fsdecode(folder), sandbox, provider, program)
    return tuple(leaks.notices(is_checked=resolved is not None and not options.allow_project_paths))


def policy_for(session: Session, ref: RunRef, more: SandboxOptions) -> PolicyReport:
    run = session.load_run(ref)
    folder = kinds.of_run(session, run).folder if run.sandbox else None
    return policies.describe(session, ref.project, options_of(run, more), folder)


def options_of(run: RunRecord, more: SandboxOptions) -> SandboxOptions:
    return resolution.overlaid(policies.earlier_options(run, more)[0], more)


def _run_command(
    session: Session, ref: RunRef, resolved: Resolution, job: Job, setup: str, host: Host
) -> Execution:
    database, provider = session.objects.database, resolved.provider_name

    def started(pid: int | None) -> None:
        process = Process(pid, processes.birth_of(pid) if pid else "", is_namespace=provider != "local")
        with database.writing() as transaction:
            transitions.record_process(transaction, ref, process)
        pause.point("run.started")

    shown = list(map(os.fsencode, masked_command(job.launch.command)))
    with database.writing() as transaction:
        transitions.begin_command(transaction, ref, shown, provider)
    job, ended = job._replace(started=started), None
    try:
        if setup:
            with kinds.of_run(session, session.load_run(ref)).setting_up(setup):
                ended = _set_up(session, ref, resolved, job, setup)
        if ended is None:
            with agent_jobs.with_login(job, resolved, session.objects.layout):
                ended = resolved.provider.execute(job)
        # A command may exit with 0 when it is told to end. Half of its work must not pass for a success.
        ended = ended._replace(exit_code=ended.exit_code or host.cut_off_with or host.interrupted_with)
    finally:
        # The command may have filled the disk.
        with reserve.available(session.objects.layout), database.writing() as transaction:
            stopped = transitions.end_command(transaction, ref, ended.exit_code if ended else None)
    return Execution(ended.exit_code, stopped, tuple(RefusedConnection(*item) for item in ended.refused))


def _set_up(session: Session, ref: RunRef, resolved: Resolution, job: Job, setup: str) -> Ended | None:
    """Returns None if the command may start, and how the setup ended if the run was stopped meanwhile."""
    # The standard input and output are the command's alone.
    _, output, errors = job.launch.descriptors()
    streams = subprocess.DEVNULL, output if errors == subprocess.STDOUT else errors, errors
    launch = job.launch._replace(command=["sh", "-c", setup], folder="", streams=streams, on_start=None)
    ended = resolved.provider.execute(
        Job(job.run, launch, job.policy, job.paths, job.caller_variables, job.started)
    )
    process = session.load_run(ref).process
    if (process and process.stop_requested) or (launch.cancel and launch.cancel.is_set()):
        return ended._replace(exit_code=ended.exit_code or shell_code(-signal.SIGTERM))
    if ended.exit_code != 0:
        ending = f"exited with {ended.exit_code}"
        remedy: Remedy | str = "see the setup command's output for the cause"
        if ended.exit_code == TIMED_OUT and launch.timeout is not None:
            ending, remedy = "ran out of time", use_option("gives it more time", timeout=...)
        elif hosts := list(dict.fromkeys(item.allow_host for item in ended.refused if item.allow_host)):
            remedy = use_option("would permit the connections that the sandbox refused", allow_hosts=hosts)
        raise InputError("setup_failed", f"the setup command `{setup}` {ending}", remedy)
    with session.objects.database.writing() as transaction:
        transitions.update_sandbox(transaction, ref, is_set_up=True)
    return None


def _refuse_if_damaged(session: Session, ref: RunRef, launch: Launch) -> None:
    """Once a command has worked on damaged files, the damage can no longer be told from its work."""
    copy_out.from_workspace(session, ref, CopyOutOptions(allow_empty=True), Monitor(cancel=launch.cancel))
    if damaged := power_cut.damaged_paths(session.load_run(ref)):
        named = listed(sorted(damaged), 1)
        message = f"a power cut seems to have damaged the workspace of run {ref.name}: {named}"
        look = use("copy_out", "lists the damage", run=ref.name)
        stop = use("stop", "releases the sandbox", run=ref.name, force=True)
        raise InputError("damaged_workspace", message, "its undamaged work is staged", look, stop)


def _home_copies(sandbox: SandboxRecord, asked: dict[str, str], paths: SandboxPaths) -> dict[str, str]:
    wanted = {path: real for path, real in asked.items() if os.fsencode(path) not in sandbox.home_copies}
    around_workspace = paths.below_home.partition("/")[0]
    for path in wanted:
        if path.partition("/")[0] == around_workspace:
            message = (
                f"the copy of ~/{path} would end up inside the workspace, whose folder has the same name"
            )
            remedy = use_option("makes a path readable in the sandbox without copying it", read_only=...)
            raise InputError("usage", message, remedy)
    return wanted
