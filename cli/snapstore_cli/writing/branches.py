"""Delivery to a Git branch: its flags, its question and its report; and the list of a run's Git work."""

import shlex
from collections.abc import Callable, Sequence

from snapstore import Applied, CopyOut, InputError, Project, Ref, SnapstoreError
from snapstore_cli.context import Context
from snapstore_cli.declarations import Argument, group, option, switch
from snapstore_cli.output import prompts, text
from snapstore_cli.output.console import Console

_MOST_COMMITS = 20
_MOST_REFS = 10
_MOST_HINTS = 3
_WIDEST_SUBJECT = 200


def options(*, with_ref: bool = False) -> Argument:
    ref = option("--ref REF", "deliver this other branch, tag or stash of the run")
    return group(
        "delivery as commits, which leaves your files, index and HEAD as they are",
        option("--branch NAME", "put the work on this Git branch, instead of into the project"),
        *([ref] if with_ref else []),
        option("-m --message TEXT", "the message of the commit for what was left uncommitted"),
        switch("--force", "replace a branch that has other commits"),
    )


def check(context: Context, project: Project) -> None:
    """Before a command starts."""
    args = context.args
    if args.branch is not None:
        project.check_branch(args.branch)
    elif args.message is not None or args.force:
        raise context.usage_error("--message and --force need --branch")


def is_possible(project: Project, name: str) -> bool:
    try:
        project.check_branch(name)
    except SnapstoreError as error:
        return not isinstance(error, InputError) or error.kind == "bad_name"
    return True


def ask_for_name(console: Console, check_name: Callable[[str], None], usual: str) -> str:
    while True:
        name = prompts.ask(console, f"The branch's name? [{usual}]") or usual
        try:
            check_name(name)
        except SnapstoreError as error:
            console.tell(text.safe(error.message))
        else:
            return name


def summary(outcome: Applied, verb: str) -> list[str]:
    """`verb` is that of the same write to the folder."""
    name, is_preview = text.safe(outcome.branch or ""), verb.startswith("Would")
    if outcome.commit is None:
        return [f"{'Would delete' if is_preview else 'Deleted'} the branch {name}"]
    changes = (
        f", with {text.count(len(outcome.applied), 'change')} of run {outcome.run}" if outcome.result else ""
    )
    return [
        f"The branch {name} {'would be' if is_preview else 'is'} at {outcome.commit[:12]}{changes}",
        *(
            f"  in {text.safe(each.path)} too, at {each.commit[:12]}; push that first"
            for each in outcome.submodules
        ),
    ]


def tell_git_work(console: Console, copied: CopyOut) -> None:
    if commits := copied.commits:
        shown = [f"  {commit.subject[:_WIDEST_SUBJECT]}" for commit in commits[-_MOST_COMMITS:]]
        more = [f"  ({len(commits) - len(shown):,} earlier)"] if len(commits) > len(shown) else []
        console.notice(f"{text.count(len(commits), 'commit')}, stored with the run:", *more, *shown)
    if refs := copied.refs:
        rows = [(_named(ref), ref.commit[:12], text.safe(ref.subject)) for ref in refs[:_MOST_REFS]]
        lines = (f"  {line}" for line in text.columns(rows))
        console.notice("Made or moved in Git:", *text.cut_short(lines, len(refs), _MOST_REFS))


def _named(ref: Ref) -> str:
    return text.safe(f"{ref.name} (in {ref.repository})" if ref.repository else ref.name)


def tell_how_to_deliver(console: Console, run: str, refs: Sequence[Ref]) -> None:
    pending = {ref.name if ref.is_aside and not ref.repository else "": ref for ref in refs if ref.pending}
    for name, ref in list(pending.items())[:_MOST_HINTS]:
        command = shlex.join(["snap", "apply", run, "--branch", "NAME", *([f"--ref={name}"] if name else [])])
        console.notice(f"Commits in {_named(ref)}: `{text.safe(command)}` delivers them")
