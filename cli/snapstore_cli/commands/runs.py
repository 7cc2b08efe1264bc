"""`in`, `out`, `stop`, `discard` and `ps`: the life of a run, step by step."""

import shlex
from argparse import ArgumentParser
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial

from snapstore import CopyIn, InputError, Run, RunInfo, SandboxOptions
from snapstore_cli import (
    arguments,
    copy_in_out,
    documents,
    exits,
    notices,
    prompts,
    sandbox_options,
    streams,
    text,
    workspace_options,
)
from snapstore_cli.console import Palette
from snapstore_cli.context import Command, Context
from snapstore_cli.run_choice import chosen_run

_WIDEST_COMMAND = 60


def _in_arguments(parser: ArgumentParser) -> None:
    copy_in_out.add_copy_in_arguments(parser)
    parser.add_argument(
        "--no-workspace", action="store_true", help="record the project, but make no workspace"
    )
    parser.add_argument(
        "--on-conflict",
        choices=("fail", "markers"),
        default="fail",
        help="with --continue, `markers` puts both versions of a conflict in the file",
    )
    sandbox_options.add_trust_option(parser)


def _copy_in_once_trusted(context: Context) -> tuple[Run, CopyIn]:
    """Most of a project's settings are about commands, so only a refusal shows that trust is needed here."""
    project = copy_in_out.project_to_copy(context)
    try:
        return copy_in_out.copy_in(context, project)
    except InputError as error:
        if error.kind != "untrusted":
            raise
    options = SandboxOptions(**workspace_options.workspace_arguments(context.args, project))
    sandbox_options.obtain_trust(context, project, project.policy(options))
    return copy_in_out.copy_in(context, project)


def _in(context: Context) -> int:
    run, report = _copy_in_once_trusted(context)
    notices.tell_warnings(context.console, ways_back := run.warnings_for())
    workspace = run.info().workspace
    if context.args.json:
        warned = {"warnings": ways_back} if ways_back else {}
        context.console.print_json(
            documents.merged({"run": run.name, "workspace": workspace}, report, warned)
        )
    elif workspace is not None:
        shown = text.safe(str(workspace)) if context.console.is_terminal else str(workspace)
        context.console.print([shown], page=False)
    elif report.copy == "overlay":
        command = f"snap exec --run {run.name} -- COMMAND"
        context.console.notice(
            context.console.hint(
                f"an overlay workspace has no folder to go to; `{command}` runs a command in it"
            )
        )
    return exits.for_skipped(report.skipped)


def _out_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    parser.add_argument(
        "--from",
        dest="source",
        metavar="DIR",
        help="take the result from this folder or ref, instead of the workspace",
    )
    parser.add_argument(
        "--tar", metavar="FILE", help="take the result from a tar file; `-` is the standard input"
    )
    parser.add_argument("--partial", action="store_true", help="the tar holds only what has changed")
    parser.add_argument(
        "--deleted",
        metavar="FILE",
        help="with --partial: a file that lists the deleted paths, separated by NUL",
    )
    arguments.add_tar_option(parser)
    arguments.add_allow_empty_option(parser)
    arguments.add_rule_options(parser)


def _out(context: Context) -> int:
    args, console = context.args, context.console
    if args.deleted is not None and (not args.partial or args.deleted == args.tar):
        raise arguments.usage_error("out", "--deleted needs --partial, and must name another file than --tar")
    with chosen_run(context) as run, console.progress() as progress:
        copied = run.copy_out(
            args.source and context.ref(args.source),
            tar=args.tar and streams.reading(args.tar),
            strip_components=args.strip_components,
            partial=args.partial,
            deleted=() if args.deleted is None else streams.listed_paths(args.deleted),
            allow_empty=args.allow_empty,
            progress=progress,
            **arguments.rule_arguments(args),
        )
    copy_in_out.print_copy_out(context, run, copied)
    if copied.changes and not args.json:
        copy_in_out.tell_staged(console, run)
    return exits.for_skipped(copied.skipped)


def _stop_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="release the sandbox without asking")
    parser.add_argument(
        "--delete", action="store_true", help="delete the workspace instead of keeping it for a later run"
    )
    parser.add_argument(
        "--force",
        action="store_true",
        help="release the sandbox even if some of its work could not be staged",
    )
    arguments.add_allow_empty_option(parser)


def _stop(context: Context) -> int:
    args, console = context.args, context.console
    with chosen_run(context) as run:
        if not args.yes and run.info().has_sandbox:
            prompts.require_terminal("release the sandbox")
        stop = partial(run.stop, delete=args.delete, force=args.force, allow_empty=args.allow_empty)
        with console.progress() as progress:
            copied = stop(release=args.yes, progress=progress)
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
    return exits.for_skipped(copied.skipped)


def _discard_arguments(parser: ArgumentParser) -> None:
    arguments.add_run_option(parser)
    parser.add_argument("-y", "--yes", action="store_true", help="go ahead without asking")
    parser.add_argument(
        "--older-than",
        metavar="AGE",
        type=arguments.duration,
        help="discard every run that was started at least that long ago, such as 30d",
    )


def _discard(context: Context) -> int:
    context.look_for_workspace()
    args, console, project = context.args, context.console, context.project
    # These handles mean the runs that are listed, even if new ones take their names while the question waits.
    if args.older_than is None:
        with chosen_run(context) as run:
            doomed = [run]
            if run.state == "discarded":
                raise InputError(
                    "nothing_staged", f"run {run.name} has been discarded", "`snap ps` lists the runs"
                )
    else:
        now = datetime.now(UTC)
        idle = (info for info in project.runs(all=True) if info.state not in ("running", "discarded"))
        old = [i for i in idle if now - i.created >= args.older_than and args.run in (None, i.name)]
        doomed = [run for info in old if (run := project.run(info.name)).info().created == info.created]
    if doomed and not args.yes:
        prompts.require_terminal("discard")
        console.tell(*_table([run.info() for run in doomed], console.paint_notice))
        if not prompts.confirm(
            console, f"Discard {text.count(len(doomed), 'run')}, with all unapplied work?"
        ):
            doomed = []
    for run in doomed:
        run.discard()
    if args.json:
        console.print_json({"discarded": [{"run": run.name} for run in doomed]})
    else:
        console.notice(f"Discarded {notices.in_a_line([run.name for run in doomed]) or 'nothing'}")
    return exits.DONE


def _ps_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-a", "--all", action="store_true", help="also list finished runs")


def _ps(context: Context) -> int:
    console = context.console
    context.look_for_workspace()
    runs = context.project.runs(all=context.args.all)
    if context.args.json:
        console.print_json({"runs": runs})
    elif runs:
        console.print(_table(runs, console.paint))
    else:
        console.notice(
            f"No {'' if context.args.all else 'open or staged '}runs in {text.safe(context.project.name)}"
        )
    for info in runs:
        if info.interrupted:
            hint = f"`snap out --run {info.name}` stages its work, and `snap stop` also ends it"
            console.warn(f"the snap process of run {info.name} was killed", console.hint(hint))
    return exits.DONE


def _table(runs: list[RunInfo], paint: Palette) -> Iterator[str]:
    rows = [("RUN", "STATE", "EXIT", "CHANGES", "SANDBOX", "STARTED", "COMMAND")]
    for info in runs:
        command = text.safe(shlex.join(info.command))
        rows.append(
            (
                info.name,
                info.state,
                "-" if info.exit_code is None else str(info.exit_code),
                "-" if info.result is None else f"{info.pending:,}",
                info.provider if info.has_sandbox else "-",
                f"{info.created.astimezone():%Y-%m-%d %H:%M}",
                command if len(command) <= _WIDEST_COMMAND else command[: _WIDEST_COMMAND - 3] + "...",
            )
        )
    heading, *lines = text.columns(rows)
    yield paint("bold", heading)
    yield from lines


COMMANDS = {
    "in": Command(_in, _in_arguments, "snap in --name fix-login --dev"),
    "out": Command(_out, _out_arguments, "snap out fix-login"),
    "stop": Command(_stop, _stop_arguments, "snap stop fix-login --yes"),
    "discard": Command(_discard, _discard_arguments, "snap discard --older-than 30d"),
    "ps": Command(_ps, _ps_arguments, "snap ps --all"),
}
