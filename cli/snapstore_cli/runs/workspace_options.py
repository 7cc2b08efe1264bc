"""The flags that make a workspace work like the project, and the hint or the question without them."""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Literal, TypedDict

from snapstore import CopyIn, PolicyReport, Project, RunInfo, SandboxOptions
from snapstore_cli import arguments
from snapstore_cli.context import Context, relative_to_any
from snapstore_cli.declarations import Argument, choice, group, option, repeated, switch
from snapstore_cli.output import prompts, text
from snapstore_cli.output.console import Console

_MOST_NAMED = 4


class WorkspaceArguments(TypedDict):
    dev: bool | None
    deps: bool | None
    git: bool | None
    tracked: bool | None
    setup: str | None
    copy: Literal["auto", "plain", "reflink", "overlay"] | None
    with_paths: list[str]


def workspace(*, with_tracked: bool) -> Argument:
    """Commands that scan have `--tracked` among the rule options."""
    return group(
        "what the workspace gets",
        switch("--dev", "make the workspace work like the project: both --deps and --git", negatable=True),
        switch(
            "--deps",
            "lend node_modules, virtualenvs and build folders: the run gets private copies",
            negatable=True,
        ),
        switch(
            "--git", "give the workspace a private Git repository with the project's history", negatable=True
        ),
        *([arguments.TRACKED] if with_tracked else []),
        repeated("--with PATH", "also lend this ignored path or pattern", dest="extras"),
        option("--setup CMD", "a shell command to run before the first command"),
        choice(
            "--copy",
            ("auto", "plain", "reflink", "overlay"),
            "how the workspace is made (default: by reflink where that works); an overlay needs bwrap",
            type=str.lower,
        ),
    )


ISOLATION = choice(
    "--isolation",
    ("reuse", "fresh"),
    "`reuse` may take an earlier run's workspace, with its ignored files; `fresh` makes a new one",
    type=str.lower,
)


def workspace_arguments(args: Namespace, project: Project) -> WorkspaceArguments:
    # `snap in web --with node_modules` means the project's, though it is not below the current folder.
    with_paths = [relative_to_any([project.folder], path) for path in args.extras]
    return WorkspaceArguments(
        dev=args.dev,
        deps=args.deps,
        git=args.git,
        tracked=args.tracked,
        setup=args.setup,
        copy=args.copy,
        with_paths=with_paths,
    )


def ask_about_dev(context: Context, project: Project, options: SandboxOptions, policy: PolicyReport) -> bool:
    """Asks once for each project, on a terminal, and returns whether the user has just said yes.

    The library applies the saved answer.
    """
    args, console = context.args, context.console
    is_decided = any(item.key in ("workspace.deps", "workspace.git") for item in policy.values)
    is_own_start = args.source or args.no_upload or args.fork or args.continue_run
    is_unattended = args.yes or args.branch or args.json or args.quiet or not prompts.can_ask()
    if is_decided or is_own_start or is_unattended or policy.refusal:
        return False
    if policy.provider in ("docker", "daytona") or project.dev_answer() is not None:
        return False
    lendable = project.preview_copy_in(sandbox=options, progress=console.progress(), **context.rules).lendable
    if not lendable:
        return False
    console.tell(
        f"The project has {_listed(lendable)}, which a plain copy lacks.",
        "The run can get private copies, so that tests and Git work there. The originals do not change.",
    )
    answer = prompts.confirm(console, "Lend them, now and in this project's later runs?")
    project.remember_dev_answer(answer)
    console.tell(console.hint(f"`{'--no-dev' if answer else '--dev'}` decides otherwise for one run"))
    return answer


def tell_lent(console: Console, report: CopyIn, verb: str) -> None:
    if report.lent:
        lent = _listed([item.path for item in report.lent])
        console.notice(f"The run {verb} its own copy of {lent}; the originals do not change")
    if report.tracked_but_ignored:
        named = _listed(report.tracked_but_ignored)
        console.notice(f"Left out as ignored, although Git tracks it: {named}; `--tracked` includes it")


def tell_lendable(console: Console, report: CopyIn) -> None:
    if report.lendable:
        console.advise(f"the workspace lacks {_listed(report.lendable)}; `--dev` adds that")


def tell_hidden_folder(console: Console, info: RunInfo) -> None:
    """For a command that failed. The usual store lies below `~/.local`."""
    parts = info.workspace.parts if info.workspace and info.provider != "bwrap" else ()
    if hidden := next((part for part in parts if part.startswith(".")), None):
        cause = f"some tools refuse files below a hidden folder, and the workspace is in {hidden}"
        console.advise(f"{cause}; if that is the cause, use `--to DIR` or `--store DIR`")


def _described(path: str) -> str:
    if os.path.basename(path) == "..":
        return "the rest of the monorepo"
    return "the Git repository" if path == ".git" else text.safe(path)


def _listed(paths: Sequence[str]) -> str:
    nearest = sorted(paths, key=lambda path: len(path.split("/")) - path.split("/").count(".."))[:_MOST_NAMED]
    words = list(map(_described, nearest))
    words += [f"{len(paths) - len(nearest):,} more"] if len(paths) > len(nearest) else []
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
