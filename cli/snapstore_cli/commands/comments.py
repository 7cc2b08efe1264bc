"""`comments`."""

import re
import shlex
from collections.abc import Iterator

from snapstore import Comment, InputError, Run
from snapstore_cli import arguments
from snapstore_cli.context import Context
from snapstore_cli.declarations import command, one_of, option, repeated, switch
from snapstore_cli.output import documents, text
from snapstore_cli.runs.run_choice import chosen_run


@command(
    'snap comments fix-login --add "Handle None too" --on src/login.py:42',
    arguments.run_name(),
    one_of(
        switch("--list", "list all comments with their ids, also those that are sent or resolved"),
        switch("--mark-sent", "count the printed comments as sent"),
        option("--add TEXT", "add a comment, and print its id"),
        option("--edit ID TEXT", "replace a comment's text, which makes it open"),
        repeated("--resolve ID", "mark a comment as dealt with"),
        repeated("--reopen ID", "take that back"),
        repeated(
            "--resend ID", "put a comment into the next prompt again; `last` is all that were sent last"
        ),
        repeated("--delete ID", "delete a comment"),
    ),
    option("--on PATH[:LINE]", "with --add: its file or line (default: the whole run)"),
    switch("--old", "with --add: LINE counts in the run's base, as for a removed line"),
    option("--result REF", "with --add: the result that you read, such as NAME@2 (default: the latest)"),
)
def snap_comments(context: Context) -> None:
    args = context.args
    if args.add is None and (args.on or args.old or args.result):
        raise context.usage_error("--on, --old and --result go with --add")
    if args.on == "" or args.result == "":
        raise context.usage_error("--on and --result cannot be empty")
    with chosen_run(context) as run:
        if args.add is not None:
            _add(context, run)
        elif args.edit or args.resolve or args.reopen or args.resend or args.delete:
            _change(context, run)
        elif args.list:
            found = run.comments()
            lines = [line for comment in found.comments for line in _described(comment)]
            notice = "" if lines else f"Run {run.name} has no comments"
            context.console.result(documents.merged({"run": run.name}, found), lines, notice=notice)
        else:
            _print_prompt(context, run)


def _print_prompt(context: Context, run: Run) -> None:
    args, console, prompt = context.args, context.console, run.comment_prompt()
    if args.json:
        inside = [each for each in run.comments().comments if prompt.revisions.get(each.id) == each.revision]
        is_taken = console.print_json({"run": run.name, "prompt": prompt.text, "comments": inside})
    elif prompt.text:
        is_taken = console.write([prompt.text.encode(), b"\n"], page=not args.mark_sent)
    else:
        console.notice(f"Run {run.name} has no open comments")
        return
    if args.mark_sent and is_taken:
        run.mark_comments_sent(prompt.revisions)
    elif args.mark_sent:
        console.notice("Nothing read the prompt, so the comments stay open")


def _add(context: Context, run: Run) -> None:
    args = context.args
    on_line = re.fullmatch(r"(.+):([0-9]{1,18})", args.on or "", re.DOTALL)
    path, line = (on_line[1], int(on_line[2])) if on_line else (args.on, None)
    if args.old and line is None:
        raise context.usage_error("--old needs --on PATH:LINE")
    seen = run.comments(result=args.result)
    comment = run.add_comment(
        args.add,
        result=seen.result,
        base=seen.base,
        path=path and context.selected_paths([path])[0],
        line=line,
        side="old" if args.old else "new",
    )
    notice = f"On {_place(comment)}" + ("" if comment.quote is None else f": {comment.quote.strip()}")
    context.console.result({"run": run.name, "comments": [comment]}, [comment.id], notice=notice, page=False)


def _change(context: Context, run: Run) -> None:
    args = context.args
    words = args.edit[:1] if args.edit else args.resolve or args.reopen or args.resend or args.delete
    known = run.comments().comments
    # All are looked up first, so that a wrong one changes nothing.
    ids = dict.fromkeys(id for word in words for id in _named(run, known, word))
    if args.delete:
        changed, verb = list(map(run.delete_comment, ids)), "Deleted"
    elif args.edit:
        changed, verb = [run.edit_comment(id, text=args.edit[1]) for id in ids], "Edited"
    elif args.resend:
        changed, verb = [run.edit_comment(id, resend=True) for id in ids], "The next prompt gets"
    else:
        changed = [run.edit_comment(id, resolved=bool(args.resolve)) for id in ids]
        verb = "Resolved" if args.resolve else "Reopened"
    notice = f"{verb} {text.count(len(changed), 'comment')}"
    context.console.result({"run": run.name, "comments": changed}, notice=notice)
    if args.reopen and any(comment.state == "sent" for comment in changed):
        context.console.advise("what was sent stays out of the next prompt; `--resend ID` puts it in")


def _named(run: Run, known: tuple[Comment, ...], word: str) -> list[str]:
    """An id may be cut short, since the review page makes long ones."""
    ids = [comment.id for comment in known]
    if word in ids:
        return [word]
    hint = f"`snap comments {shlex.quote(run.name)} --list` shows the ids"
    if word == "last":
        last = max((comment.sent for comment in known if comment.sent), default=None)
        if batch := [comment.id for comment in known if comment.state == "sent" and comment.sent == last]:
            return batch
        raise InputError("unknown_comment", f"run {run.name} has no sent comment to name by `last`", hint)
    if len(matches := [id for id in ids if word and id.startswith(word)]) != 1:
        how_many = "more than one comment whose id starts with" if matches else "no comment"
        raise InputError("unknown_comment", f"run {run.name} has {how_many} '{word}'", hint)
    return matches


def _place(comment: Comment) -> str:
    if comment.path is None:
        return "the whole run"
    line = "" if comment.line is None else f":{comment.line}"
    note = " (outdated)" if comment.outdated else " (old line)" if line and comment.side == "old" else ""
    return f"{text.safe(comment.path)}{line}{note}"


def _described(comment: Comment) -> Iterator[str]:
    yield f"{comment.id}  {comment.state:8}  {_place(comment)}"
    quote = [] if comment.quote is None else [f"> {comment.quote}"]
    yield from (f"    {text.safe_line(line.encode())}" for line in (*quote, *comment.text.split("\n")))
