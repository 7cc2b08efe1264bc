"""The flags that make a workspace work like the project, and the hint or the question without them."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Sequence
from typing import TypedDict

from snapstore import CopyIn, PolicyReport, Project, SandboxOptions
from snapstore_cli import arguments, prompts, text
from snapstore_cli.console import Console
from snapstore_cli.context import Context, relative_to_any

_MOST_NAMED = 4


class WorkspaceArguments(TypedDict):
    dev: bool | None
    deps: bool | None
    git: bool | None
    tracked: bool | None
    setup: str | None
    with_paths: list[str]


def add_workspace_arguments(parser: ArgumentParser, *, with_tracked: bool) -> None:
    """Commands that scan have `--tracked` among the rule options."""
    group = parser.add_argument_group("what the workspace gets")
    switches = {
        "--dev": "--deps and --git, as far as the project has them",
        "--deps": "lend node_modules, virtualenvs and build folders",
        "--git": "a private Git repository with the project's history",
    }
    for flag, help in switches.items():
        group.add_argument(flag, action=BooleanOptionalAction, help=help)
    if with_tracked:
        arguments.add_tracked_option(group)
    group.add_argument(
        "--with",
        dest="extras",
        metavar="PATH",
        action="append",
        default=[],
        help="lend this ignored path or pattern too",
    )
    group.add_argument("--setup", metavar="CMD", help="a shell command to run before the first command")


def workspace_arguments(args: Namespace, project: Project) -> WorkspaceArguments:
    # `snap in web --with node_modules` means the project's, though it is not below the current folder.
    with_paths = [relative_to_any([project.folder], path) for path in args.extras]
    return WorkspaceArguments(
        dev=args.dev,
        deps=args.deps,
        git=args.git,
        tracked=args.tracked,
        setup=args.setup,
        with_paths=with_paths,
    )


def answer_about_dev(
    context: Context, project: Project, options: SandboxOptions, policy: PolicyReport
) -> bool:
    """Whether the user wants `--dev` although no flag or setting says so. On a terminal it asks, once."""
    args, console = context.args, context.console
    is_decided = any(value.key in ("workspace.deps", "workspace.git") for value in policy.values)
    is_own_start = args.source or args.no_upload or args.fork or args.continue_run
    if is_decided or is_own_start or policy.provider not in ("local", "bwrap"):
        return False
    if (answer := project.dev_answer()) is not None:
        return answer
    if args.yes or args.json or args.quiet or args.dry_run or policy.refusal or not prompts.can_ask():
        return False
    with console.progress() as progress:
        rules = {"exclude": args.exclude, "include": args.include, "no_ignore": args.no_ignore}
        lendable = project.preview_copy_in(sandbox=options, progress=progress, **rules).lendable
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


def tell_lent(console: Console, report: CopyIn, verb: str = "Lent") -> None:
    if report.lent:
        console.notice(f"{verb}, and never applied: {_listed([item.path for item in report.lent])}")
    if report.tracked_but_ignored:
        named = _listed(report.tracked_but_ignored)
        console.notice(f"Left out as ignored, although Git tracks it: {named}; `--tracked` takes it")


def tell_lendable(console: Console, report: CopyIn) -> None:
    if report.lendable:
        console.notice(console.hint(f"the workspace lacks {_listed(report.lendable)}; `--dev` lends that"))


def _listed(paths: Sequence[str]) -> str:
    nearest = sorted(paths, key=lambda path: path.count("/"))[:_MOST_NAMED]
    words = ["the Git repository" if path == ".git" else text.safe(path) for path in nearest]
    words += [f"{len(paths) - len(nearest):,} more"] if len(paths) > len(nearest) else []
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
