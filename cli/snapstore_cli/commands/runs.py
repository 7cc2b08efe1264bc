"""`in`, `out`, `stop`, `discard` and `ps`: the life of a run, step by step."""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from snapstore import CopyIn, InputError, Run, SandboxOptions
from snapstore_cli import arguments, exits
from snapstore_cli.context import Context
from snapstore_cli.declarations import choice, command, option, positional, switch
from snapstore_cli.output import documents, notices, prompts, streams, text
from snapstore_cli.runs import copy_in_out, sandbox_options, workspace_options
from snapstore_cli.runs.run_choice import chosen_run, run_table
from snapstore_cli.writing import branches


def _copy_in_once_trusted(context: Context) -> tuple[Run, CopyIn]:
    """Most of a project's settings are about commands, so only a refusal shows that trust is needed here."""
    project = copy_in_out.project_to_copy(context)
    try:
        return copy_in_out.copy_in(context, project)
    except InputError as error:
        if error.kind != "untrusted":
            raise
    # The workspace is on this machine and gets no command, so no provider has a say.
    options = SandboxOptions(provider="local", **workspace_options.workspace_arguments(context.args, project))
    report = sandbox_options.policy_for_copy(context, project, options)
    sandbox_options.ask_for_trust(context, project, replace(report, refusal=None))
    return copy_in_out.copy_in(context, project)


@command(
    "snap in --name fix-login --dev",
    copy_in_out.COPY_IN_OPTIONS,
    switch("--no-workspace", "record the project, but make no workspace"),
    choice(
        "--on-conflict",
        ("fail", "markers"),
        "with --continue, `markers` puts both versions of a conflict in the file",
        default="fail",
    ),
    sandbox_options.TRUST,
)
def snap_in(context: Context) -> int:
    run, report = _copy_in_once_trusted(context)
    notices.tell_notices(context.console, run.notices_for())
    workspace = run.info().workspace
    if context.args.json:
        context.console.print_json(documents.merged({"run": run.name, "workspace": workspace}, report))
    elif workspace is not None:
        shown = text.safe(str(workspace)) if context.console.is_terminal else str(workspace)
        context.console.print([shown], page=False)
    elif report.copy == "overlay":
        instead = f"`snap exec --run {run.name} -- COMMAND` runs a command in it"
        context.console.advise(f"an overlay workspace has no folder to go to; {instead}")
    return exits.for_skipped(report.skipped)


@command(
    "snap out fix-login",
    arguments.run_name(),
    option("--from DIR", "take the result from this folder or ref, instead of the workspace", dest="source"),
    option("--tar FILE", "take the result from a tar file; `-` is the standard input"),
    switch("--partial", "the tar holds only what has changed"),
    option("--deleted FILE", "with --partial: a file that lists the deleted paths, separated by NUL"),
    switch("--force", "replace an unapplied result from a folder, ref or tar"),
    arguments.STRIP_COMPONENTS,
    arguments.ALLOW_EMPTY,
    arguments.RULES,
)
def snap_out(context: Context) -> int:
    args, console = context.args, context.console
    if args.deleted is not None and (not args.partial or args.deleted == args.tar):
        raise context.usage_error("--deleted needs --partial, and must name another file than --tar")
    with chosen_run(context) as run:
        copied = run.copy_out(
            args.source and context.ref(args.source),
            tar=args.tar and streams.reading(args.tar),
            strip_components=args.strip_components,
            partial=args.partial,
            deleted=() if args.deleted is None else streams.listed_paths(args.deleted),
            allow_empty=args.allow_empty,
            force=args.force,
            progress=console.progress(),
            **context.rules,
        )
    copy_in_out.print_copy_out(context, run, copied)
    return exits.for_skipped(copied.skipped)


@command(
    "snap stop fix-login --yes",
    arguments.run_name(),
    switch("-y --yes", "release the sandbox without asking"),
    switch("--delete", "delete the workspace instead of keeping it for a later run"),
    switch("--force", "release the sandbox even if some of its work could not be staged"),
    arguments.ALLOW_EMPTY,
)
def snap_stop(context: Context) -> int:
    args, console = context.args, context.console
    with chosen_run(context) as run:
        if not args.yes and run.info().has_sandbox:
            prompts.require_terminal("release the sandbox")
        stop = partial(run.stop, delete=args.delete, force=args.force, allow_empty=args.allow_empty)
        copied = stop(release=args.yes, progress=console.progress())
        copy_in_out.print_copy_out(context, run, copied)
        may_go = args.force or not copied.needs_sandbox
        if not args.yes and may_go and prompts.confirm(console, f"Release the sandbox of run {run.name}?"):
            # It may have been edited while the question waited.
            listed, copied = copied, stop()
            copy_in_out.tell_late_changes(console, run, listed, copied)
        if not run.info().has_sandbox:
            console.notice(f"Released the sandbox of run {run.name}")
        elif copied.needs_sandbox:
            copy_in_out.tell_sandbox_needed(console, run)
            return exits.INCOMPLETE
    return exits.for_skipped(copied.skipped)


def _runs_to_discard(context: Context) -> list[Run]:
    args, project = context.args, context.project
    if args.run and set(args.names) - {args.run}:
        raise context.usage_error("two runs are named in different ways; leave out --run")
    named = [project.run(name) for name in dict.fromkeys(args.names or filter(None, [args.run]))]
    if args.older_than is not None:
        names = {run.name for run in named}
        return [run for run in project.idle_runs(args.older_than) if run.name in names or not names]
    with chosen_run(context) if not named else nullcontext(named[0]) as first:
        for run in named or [first]:
            if (state := run.state) == "running":
                raise InputError("running", f"run {run.name} is running", f"`snap stop {run.name}` ends it")
            if state == "discarded":
                message = f"run {run.name} has been discarded"
                raise InputError("nothing_staged", message, "`snap ps` lists the runs")
    return named or [first]


@command(
    "snap discard --older-than 30d",
    positional("names", "[NAME...]", "the runs to drop"),
    arguments.run_name(is_positional=False),
    switch("-y --yes", "go ahead without asking"),
    arguments.DRY_RUN,
    option("--older-than AGE", "discard every run that has had no activity for that long, such as 30d"),
)
def snap_discard(context: Context) -> None:
    context.look_for_workspace()
    args, console = context.args, context.console
    # These handles mean the runs that are listed, even if new ones take their names while the question waits.
    doomed = _runs_to_discard(context)
    if doomed and args.dry_run and not args.json:
        console.print(run_table([run.info() for run in doomed], console.paint))
    elif doomed and not (args.yes or args.dry_run):
        prompts.require_terminal("discard")
        console.tell(*run_table([run.info() for run in doomed], console.paint_notice, most=text.MOST_LISTED))
        question = f"Discard {text.count(len(doomed), 'run')}, with all unapplied work?"
        if not prompts.confirm(console, question):
            doomed = []
        elif args.older_than is not None:
            still_idle = {run.name for run in _runs_to_discard(context)}
            doomed = [run for run in doomed if run.name in still_idle]
    for run in () if args.dry_run else doomed:
        run.discard()
    names = notices.in_a_line([run.name for run in doomed]) or "nothing"
    news = f"{'Would discard' if args.dry_run else 'Discarded'} {names}"
    console.result({"discarded": [{"run": run.name} for run in doomed]}, notice=news)


@command(
    "snap ps --all",
    switch("-a --all", "also list finished runs"),
    switch("--everywhere", "list the runs of all projects"),
)
def snap_ps(context: Context) -> None:
    args, console = context.args, context.console
    context.look_for_workspace()
    projects = context.store.projects() if args.everywhere else [context.project]
    found = {each.name: runs for each in projects if (runs := each.runs(all=args.all))}
    every = [info for runs in found.values() for info in runs]
    for info in every:
        if info.interrupted:
            hint = f"`snap out --run {info.name}` stages its work, and `snap stop` also ends it"
            message = f"the snap process of run {info.name} was killed"
            console.warn(message, hint=hint, kind="run_killed")
    if args.json:
        listed = (documents.merged(run, {"project": name}) for name, runs in found.items() for run in runs)
        console.print_json({"runs": list(listed)})
    elif found:
        lines: list[str] = []
        for name, runs in found.items():
            lines += ["", f"{text.safe(name)}:"] if args.everywhere else [""]
            lines += run_table(runs, console.paint)
        console.print(lines[1:])
    else:
        place = "any project" if args.everywhere else context.project.name
        console.notice(f"No {'' if args.all else 'open or staged '}runs in {place}")
    if (held := [info.name for info in every if info.held_back]) and not args.json:
        console.advise(notices.how_to_apply_held_back(held[0] if len(held) == 1 else "NAME"))
    for info in () if args.json else every[: text.MOST_LISTED]:
        branches.tell_how_to_deliver(console, info.name, info.refs)
