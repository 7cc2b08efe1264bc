"""What `--comments` says after a command."""

import shlex

from snapstore import Execution, Run
from snapstore_cli.output import text
from snapstore_cli.output.console import Console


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
