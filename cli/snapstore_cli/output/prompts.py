"""Questions. They go to stderr, and need a terminal."""

import sys
import termios

from snapstore import InputError
from snapstore_cli.output.console import Console


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def require_terminal(action: str) -> None:
    if not can_ask():
        message = f"there is no terminal on which to ask whether to {action}"
        raise InputError("needs_answer", message, "`--yes` goes ahead without asking")


def choose(console: Console, question: str, answers: dict[str, str], default: str) -> str:
    """`answers` maps what may be typed, or begun, to what is returned. An empty line gives `default`."""
    drop_typed_ahead()
    while True:
        typed = ask(console, question).lower()
        if not typed:
            return default
        for word, answer in answers.items():
            if word.startswith(typed):
                return answer


def ask(console: Console, question: str) -> str:
    console.prompt(console.paint_notice("bold", question) + " ")
    try:
        line = sys.stdin.buffer.readline().decode(errors="replace")
    except OSError:
        line = ""
    if not line:
        console.tell("")
        raise KeyboardInterrupt
    return line.strip()


def confirm(console: Console, question: str) -> bool:
    return choose(console, f"{question} [y/N]", {"yes": "yes", "no": "no"}, "no") == "yes"


def drop_typed_ahead() -> None:
    """Keys that were meant for a command that has ended must not answer for the user."""
    try:
        termios.tcflush(sys.stdin.fileno(), termios.TCIFLUSH)
    except termios.error:
        raise KeyboardInterrupt from None
