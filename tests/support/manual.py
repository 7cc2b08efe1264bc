"""Reads the manual's code blocks, and types its commands into a shell on a terminal."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import pexpect

from support.files import Executable, write
from support.processes import command

TOP = Path(__file__).parents[2]
PAGES = [TOP / "README.md", *sorted((TOP / "docs").glob("*.md"))]

_END_OF_BLOCK = "@@ end of block @@"
_QUESTION = r"([^\n]*\?(?: \[\S+\])?) $"

# `review` and `serve` wait for Ctrl-C, so they go to the background, on a free port, until the shell ends.
_PRELUDE = r"""
set -e -o pipefail
trap 'for pid in $servers; do kill $pid; wait $pid || true; done' EXIT
snap() {
  echo "$*" >"$NOTES/command"
  case "$1 $2" in
    review* | serve*)
      rm -f "$NOTES/address"
      mkfifo "$NOTES/address"
      "$NOTES/bin/snap" "$@" --port 0 >"$NOTES/address" &
      servers="$servers $!"
      exec {printed}<"$NOTES/address"
      read -r -u $printed URL
      if [ $1 = review ]; then curl -fsS -o /dev/null "$URL"; fi ;;
    "hook install") command snap "$@" && agent-turn ;;
    *) command snap "$@" ;;
  esac
}
"""

# What a user does after installing the hooks: one turn, through the command in the agent's settings.
_AGENT_TURN = b"""#!/bin/sh
set -e
hook=$(sed -n 's/.*"command": "\\(.*\\)",/\\1/p' .claude/settings.local.json | head -1 | tr -d '\\\\')
echo '{"hook_event_name": "UserPromptSubmit", "session_id": "one", "prompt": "edit"}' | sh -c "$hook"
echo '{"hook_event_name": "PreToolUse", "session_id": "one", "tool_name": "Bash"}' | sh -c "$hook"
echo step >> index.html
echo '{"hook_event_name": "PostToolUse", "session_id": "one", "tool_name": "Bash"}' | sh -c "$hook"
echo '{"hook_event_name": "Stop", "session_id": "one"}' | sh -c "$hook"
"""


class Block(NamedTuple):
    language: str
    text: str


def all_blocks(page):
    return [Block(*found) for found in re.findall(r"^```(.*)\n((?s:.*?))^```$", page.read_text(), re.M)]


def blocks(page, language):
    return [block.text for block in all_blocks(page) if block.language == language]


def example_with(page, words):
    [example] = (text for text in blocks(page, "python") if words in text)
    return example


def install_programs(folder):
    """Returns a PATH on which `snap` is the code under test."""
    snap = f'#!/bin/sh\nexec {shlex.join(command([]))} "$@"\n'.encode()
    write(folder / "bin", {"snap": Executable(snap), "agent-turn": Executable(_AGENT_TURN)})
    return f"{folder}/bin:{os.environ['PATH']}"


def sample_project(folder):
    codemod = Executable(b"#!/bin/sh\necho changed >> index.html\n")
    files = {"index.html": "page\n", "Makefile": "test:\n\ttrue\n", "codemod.sh": codemod}
    return write(folder / "web", files)


def type_into_terminal(scripts, *, cwd, notes):
    """Runs the scripts in one shell, and returns what the terminal showed for each.

    `notes` is the folder given to `install_programs`. A line may fail only if its comment says how.
    """
    script = _PRELUDE + "".join(f"{text}echo {_END_OF_BLOCK}\n" for text in scripts)
    script = re.sub(r" +# fails with exit code (\d+)$", r" && exit 1 || test $? = \1", script, flags=re.M)
    settings = {"NOTES": str(notes), "TMPDIR": str(notes), "TERM": "dumb", "PAGER": "cat", "BROWSER": "true"}
    shell = pexpect.spawn(
        "bash", ["-c", script], cwd=cwd, env=os.environ | settings, encoding="utf-8", dimensions=(50, 200)
    )
    shown = ""
    with shell:
        while shell.expect([_QUESTION, pexpect.EOF], timeout=120) == 0:
            shown += shell.before + shell.after
            shell.sendline(_answer(shell.match[1], (notes / "command").read_text().split()))
        shown = (shown + shell.before).replace("\r", "")
    *outputs, rest = shown.split(f"{_END_OF_BLOCK}\n")
    assert (shell.exitstatus, len(outputs)) == (0, len(scripts)), f"{scripts[len(outputs) :][:1]}\n{rest}"
    return outputs


def _answer(question, words):
    """The reader leaves a run's changes staged, and agrees to everything else."""
    if "[k]eep" in question:
        return "a" if "apply" in words else "k"
    return "n" if "Keep the sandbox" in question else "y"
