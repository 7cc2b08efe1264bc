"""What `--comments` checks before a command, and says after it."""

import shlex

from snapstore import Execution, InputError, Run
from snapstore_cli.output import text
from snapstore_cli.output.console import Console


def require_open(run: Run) -> None:
    states = {comment.state for comment in run.comments().comments}
    if "open" not in states:
        command = f"snap comments {shlex.quote(run.name)}"
        hint = f"add one in `snap review`, or with `{command} --add TEXT`"
        if "sent" in states:
            hint += f"; `{command} --resend last` sends the last ones again"
        raise InputError("no_comments", f"run {run.name} has no open comments", hint)


def tell_sent(console: Console, run: Run, execution: Execution) -> None:
    console.notice(f"Sent {text.count(len(execution.sent_comments), 'comment')}")
    if execution.exit_code and execution.sent_comments:
        resend = f"snap comments {shlex.quote(run.name)} --resend last"
        console.advise(f"if the command failed before it dealt with them, `{resend}` makes them open again")
    tell_still_open(console, run)


def tell_still_open(console: Console, run: Run) -> None:
    if number := sum(comment.state == "open" for comment in run.comments().comments):
        message = f"run {run.name} still has {text.count(number, 'open comment')}"
        why = "the next `--comments` sends what was written meanwhile, or did not fit into one argument"
        console.warn(message, hint=why, kind="comments_left")
