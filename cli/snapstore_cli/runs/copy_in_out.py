"""Copy-in and copy-out as several commands need them: the options, the call and the notices."""

import re
import shlex

from snapstore import CopyIn, CopyOut, Project, Run, SandboxOptions
from snapstore_cli import arguments
from snapstore_cli.context import Context
from snapstore_cli.declarations import option, positional, repeated, switch, together
from snapstore_cli.diffs import diff_view
from snapstore_cli.output import documents, notices, prompts, text
from snapstore_cli.output.console import Console
from snapstore_cli.runs import workspace_options
from snapstore_cli.writing import branches, review

_SECRET_KINDS = {"env_file": "environment file", "private_key": "private key", "credentials": "credentials"}
_MOST_FLAGS_SUGGESTED = 4
_IGNORED = ("ignored", "newly_ignored")


COPY_IN_OPTIONS = together(
    positional("folder", "[DIR]", "the project (default: `.`)", default="."),
    option("--name NAME", "the run's name (default: a generated one)"),
    option("--to DIR", "make the workspace in DIR, which must be empty or not exist yet"),
    option(
        "--from REF", "start from this tree or Git revision instead of the project's folder", dest="source"
    ),
    switch("--no-upload", "start with an empty workspace"),
    option(
        "--continue NAME",
        "continue that run, after merging in your own edits since it started",
        dest="continue_run",
    ),
    option("--fork NAME[@N]", "start a new run from that run's latest result, or from its Nth"),
    workspace_options.ISOLATION,
    repeated("--label K=V", "attach a label"),
    arguments.STRIP_COMPONENTS,
    workspace_options.workspace(with_tracked=False),
    arguments.RULES,
)


def project_to_copy(context: Context) -> Project:
    context.mention_interruption = False
    if (context.args.continue_run or context.args.fork) and context.args.folder == ".":
        context.look_for_workspace()
        context.name_project_elsewhere()
        return context.project
    context.project = context.project_at(context.args.folder)
    context.tell_about_folder(context.project)
    return context.project


def copy_in(context: Context, project: Project, sandbox: SandboxOptions | None = None) -> tuple[Run, CopyIn]:
    args = context.args
    _ask_about_secrets(context, project, sandbox)
    run = project.copy_in(
        name=args.name,
        to=args.to,
        source=args.source and context.source(args.source),
        upload=not args.no_upload,
        workspace=not getattr(args, "no_workspace", False),
        fork=args.fork,
        continue_run=args.continue_run,
        for_comments=getattr(args, "comments", False),
        on_conflict=args.on_conflict,
        isolation=args.isolation,
        sandbox=sandbox,
        labels=dict(args.label),
        progress=context.console.progress(),
        exclude=args.exclude,
        include=args.include,
        no_ignore=args.no_ignore,
        **workspace_options.workspace_arguments(args, project),
    )
    report = run.copied_in
    assert report is not None
    written = text.count(report.written_files, "file")
    reuse = f"; reused a workspace and wrote {written}" if report.reused else ""
    if args.continue_run:
        context.console.notice(
            f"Continuing run {run.name}; wrote {written} to bring its workspace up to date"
        )
    else:
        origin = f" from {args.fork}" if args.fork else ""
        context.console.notice(
            f"Run {run.name}: copied in {text.files(report.files, report.bytes)}{origin}{reuse}"
        )
    tell_copy_in(context.console, report)
    context.advise_on_space()
    return run, report


def tell_copy_in(console: Console, report: CopyIn, verb: str = "gets") -> None:
    workspace_options.tell_lent(console, report, verb)
    if report.largest_ignored:
        sized = (
            f"{i.path} ({text.size(i.size) if i.exact else 'too many files to measure'})"
            for i in report.largest_ignored
        )
        console.notice(f"Largest ignored, and left out: {', '.join(sized)}")
    notices.tell_skipped(console, report.skipped)
    notices.tell_warnings(console, report.warnings)


def _ask_about_secrets(context: Context, project: Project, sandbox: SandboxOptions | None) -> None:
    """On a terminal, offers to add `--include` for the secrets that a new run would not get."""
    args, console = context.args, context.console
    is_unattended = vars(args).get("yes") or args.json or args.quiet or not prompts.can_ask()
    if is_unattended or args.no_upload or args.fork or args.continue_run:
        return
    preview = project.preview_copy_in(
        source=args.source and context.source(args.source),
        sandbox=sandbox,
        dev=args.dev,
        deps=args.deps,
        git=False,
        with_paths=workspace_options.workspace_arguments(args, project)["with_paths"],
        progress=console.progress(),
        **context.rules,
    )
    if rows := [(item.path, _SECRET_KINDS[item.reason]) for item in preview.secrets if not item.copied]:
        console.tell("These look like secrets, and Git does not track them:", *notices.path_table(rows))
        if prompts.confirm(console, "Let the run read them?"):
            args.include = [*args.include, *(_pattern(path) for path, _ in rows)]
        else:
            console.tell(console.hint("list them in .gitignore or .snapignore, and snap will not ask again"))


def _pattern(path: str) -> str:
    return "/" + re.sub(r"([\\*?\[]| $)", r"\\\1", path)


def _flags(flag: str, paths: list[str]) -> str:
    """The flag for each path, ready to paste, with patterns that match only those paths."""
    patterns = [_pattern(path) for path in paths[:_MOST_FLAGS_SUGGESTED]]
    more = " ..." if len(paths) > len(patterns) else ""
    return " ".join(f"{flag} {shlex.quote(pattern)}" for pattern in patterns) + more


def print_copy_out(context: Context, run: Run, copied: CopyOut) -> None:
    console = context.console
    if context.args.json:
        console.print_json(documents.merged({"run": run.name}, copied))
    else:
        changes = diff_view.to_list(copied.changes, console)
        console.print(diff_view.short_list(changes, console.paint, review.marks(copied.skipped)), page=False)
        branches.tell_git_work(console, copied)
    tell_left_behind(console, run, copied)
    if not context.args.json:
        tell_staged(console, run)


def tell_left_behind(console: Console, run: Run, copied: CopyOut) -> None:
    """What is in the sandbox but not in the result. The list of changes marks the other skipped paths."""
    told_below = set(copied.stored_ignored)
    left = [i for i in copied.skipped if i.incomplete or i.reason != "ignored" or i.path not in told_below]
    notices.tell_skipped(console, [item for item in left if item.reason not in ("link", "protected")])
    notices.tell_warnings(console, copied.warnings)
    out = f"snap out --run {shlex.quote(run.name)}"
    if stored := list(copied.stored_ignored):
        console.notice(f"Ignored, but stored with the run: {notices.in_a_line(stored)}")
        console.advise(f"`{out} {_flags('--include', stored)}` stages that")
    if unstored := [
        i.path for i in copied.skipped if i.reason == "not_stored" and not i.path.endswith("/.git")
    ]:
        stage = f"`{out} {_flags('--include', unstored)}` stages that"
        console.tell(console.hint(f"{stage}; `--exclude` instead gives it up"))
    if any(item.reason == "outside_project" for item in copied.skipped):
        look = f"`snap exec {shlex.quote(run.name)} -- cat PATH` shows such a file"
        by_hand = f"{look}; make the same changes in your own files, or undo them in the sandbox"
        console.tell(console.hint(by_hand), console.hint("a run at the monorepo's root can change all of it"))
    if moved := [item.path for item in copied.skipped if item.incomplete and item.reason in _IGNORED]:
        bring_back = f"`{out} {_flags('--include', moved)}` brings that back"
        other_ways = "(name a file for only that file); `--exclude` instead marks it as build output"
        console.tell(console.hint(f"{bring_back} {other_ways}"))


def tell_late_changes(console: Console, run: Run, listed: CopyOut, last: CopyOut) -> None:
    """The workspace may have been edited while a question waited."""
    if last.result != listed.result:
        console.notice(f"The workspace has changed since; that is staged as run {run.name} too")
    if last.skipped != listed.skipped:
        tell_left_behind(console, run, last)


def tell_staged(console: Console, run: Run) -> None:
    info, flag = run.info(), f"--run {shlex.quote(run.name)}"
    if info.pending:
        console.notice(f"Staged: `snap diff {flag}` shows the lines, and `snap apply {flag}` applies them")
    if info.held_back:
        console.notice(f"Staged, but skipped by default: {notices.how_to_apply_held_back(run.name)}")
    branches.tell_how_to_deliver(console, run.name, info.refs)


def tell_sandbox_needed(console: Console, run: Run) -> None:
    hint = f"`snap stop --run {shlex.quote(run.name)} --force` releases it regardless"
    message = f"the sandbox of run {run.name} is kept, since it holds work that could not be staged"
    console.warn(message, hint=hint, kind="sandbox_kept")
