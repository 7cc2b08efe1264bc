"""Untidy turns, through `snap hook run`.

The events have the shapes that Codex, Gemini CLI and Copilot CLI were seen to send, that Claude Code's
SDK declares, and that others have captured from Cursor.
"""

import json
import subprocess
import sys
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pytest

from support import needs
from support.files import noise, read, write
from support.processes import commit_all, git, snap

pytestmark = pytest.mark.slow

# The names of a prompt, a tool's start and end, and a stop; of the turn's id; and of the shell.
SHAPES = {
    "claude": ("UserPromptSubmit PreToolUse PostToolUse Stop", "prompt_id", "Bash"),
    "codex": ("UserPromptSubmit PreToolUse PostToolUse Stop", "turn_id", "Bash"),
    "copilot": ("UserPromptSubmit PreToolUse PostToolUse Stop", None, "Bash"),
    "gemini": ("BeforeAgent BeforeTool AfterTool AfterAgent", None, "run_shell_command"),
    "cursor": ("beforeSubmitPrompt preToolUse postToolUse stop", "generation_id", "Shell"),
}
ids = (f"id-{number}" for number in count())


class Conversation:
    def __init__(self, agent, folder, id="c", **fields):
        names, self._turn_field, self._shell = SHAPES[agent]
        self._prompt, self._before, self._after, self._stop = names.split()
        self.folder, self.fields = folder, {"session_id": id, **fields}
        if agent == "cursor":
            self.fields |= {"conversation_id": id, "workspace_roots": [str(folder)], "cwd": ""}
        self.fields |= {self._turn_field: next(ids)} if self._turn_field else {"timestamp": "2026-12-31"}

    def send(self, name, **fields):
        event = {"hook_event_name": name, "cwd": str(self.folder), **self.fields, **fields}
        done = snap("hook", "run", input=json.dumps(event).encode())
        assert done.out == done.err == ""

    def prompt(self, text="go", **fields):
        self.fields |= {self._turn_field: next(ids)} if self._turn_field else {}
        self.send(self._prompt, prompt=text, **fields)

    def stop(self, **fields):
        self.send(self._stop, **fields)

    def start(self, tool=None, input=None, **fields):
        call = {"tool_name": tool or self._shell, "tool_input": input or {"command": "make"}, **fields}
        call |= {"tool_use_id": next(ids)} if self._turn_field else {}
        self.send(self._before, **call)
        return call

    @contextmanager
    def running(self, tool=None, input=None, response=None, **fields):
        call = self.start(tool, input, **fields)
        yield
        self.send(self._after, **call, tool_response=response)

    def shell(self, files, **fields):
        with self.running(**fields):
            write(self.folder, files)

    def turn(self, files):
        self.prompt()
        self.shell(files)
        self.stop()


@pytest.fixture
def host(host):
    return write(host, {"f": "0"})


def rewound(host, *flags):
    snap("rewind", "--yes", *flags, cwd=host)
    return {path: content.decode() for path, content in read(host).items() if not path.startswith(".git")}


def refusal(host):
    before, done = read(host), snap("rewind", "--yes", cwd=host, code=3)
    assert read(host) == before
    return done.err


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
def test_an_interrupted_command_is_undone_or_asked_about(agent, host):
    talk = Conversation(agent, host)
    talk.turn({"good": "1"})
    talk.prompt()
    talk.start()
    write(host, {"f": "damage"})
    if agent != "gemini":
        talk.send("Interrupt")
    talk.prompt("what happened?")
    talk.stop()
    if agent == "gemini":
        assert "never reported" in refusal(host)
    assert rewound(host, *["--accept=unknown_author"] * (agent == "gemini")) == {"f": "0", "good": "1"}


def fill_the_disk_for_a_turn(host, disk):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", disk], check=True)
    talk = Conversation("claude", host)
    talk.turn({"good": "1"})
    subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler", "bs=4k"], capture_output=True)
    talk.turn({"f": noise(1)})
    failures = snap("hook", "status", "--json", cwd=host).json["failures"]
    assert {failure["kind"] for failure in failures} == {"disk_full"}
    (disk / "filler").unlink()
    assert "a checkpoint failed" in refusal(host)
    snap("rewind", "--yes", "--accept=unknown_author", cwd=host)


def test_a_turn_on_a_full_disk_is_refused_with_the_cause(host, tmp_path, monkeypatch):
    disk = write(tmp_path / "small", {})
    monkeypatch.setenv("SNAPSTORE_DIR", str(disk / "store"))
    monkeypatch.setenv("XDG_STATE_HOME", str(disk / "state"))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    subprocess.run([*needs.loopback_only(), "--mount", sys.executable, __file__, host, disk], check=True)
    assert read(host) == {"f": b"0", "good": b"1"}


def test_a_turn_with_a_bad_snapignore_is_refused_with_the_cause(host):
    talk = Conversation("gemini", host)
    talk.turn({"good": "1"})
    write(host, {".snapignore": "x\n".encode("utf-16")})
    talk.turn({"f": "damage"})
    (host / ".snapignore").unlink()
    assert ".snapignore" in refusal(host)
    assert rewound(host, "--accept=unknown_author") == {"f": "0", "good": "1"}


@pytest.mark.parametrize(("agent", "goes_on"), [("claude", False), ("gemini", False), ("gemini", True)])
def test_a_turn_that_never_reached_the_store_is_refused_whatever_comes_between(
    agent, goes_on, host, tmp_path
):
    talk, store = Conversation(agent, host), tmp_path / "store"
    talk.turn({"good": "1"})
    store.rename(tmp_path / "away")
    store.write_text("not a store")
    talk.turn({"f": "damage"})
    store.unlink()
    (tmp_path / "away").rename(store)
    assert snap("hook", "status", "--json", cwd=host).json["failures"]
    Conversation("codex", write(tmp_path / "other", {"g": ""}), "other").prompt()
    if goes_on:
        talk.prompt("thanks")
        talk.stop()
    for _ in range(2):
        assert "some events were lost" in refusal(host)
    assert rewound(host, "--accept=unknown_author") == {"f": "0", "good": "1"}


def test_a_failure_that_cannot_be_kept_is_one_line_on_stderr(host, tmp_path, monkeypatch):
    write(tmp_path, {"file": ""})
    monkeypatch.setenv("SNAPSTORE_DIR", str(tmp_path / "file/store"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file/state"))
    done = snap("hook", "run", input=b'{"hook_event_name": "PreToolUse"}', cwd=host)
    (line,) = done.err.splitlines()
    assert done.out == "" and "no checkpoint was taken" in line and "file/store" in line


def test_a_background_subagent_and_its_notification_belong_to_the_turn_that_started_it(host):
    talk = Conversation("claude", host)
    talk.turn({"good": "1"})
    talk.prompt()
    with talk.running("Agent", {"prompt": "help"}):
        talk.send("SubagentStart", agent_id="a1")
        write(host, {"mine": "1"})
    talk.stop(background_tasks=[{"id": "a1", "type": "subagent", "status": "running"}])
    talk.prompt("how is it going?")
    talk.stop(background_tasks=[{"id": "a1", "type": "subagent", "status": "running"}])
    talk.shell({"f": "sub"}, agent_id="a1")
    talk.send("SubagentStop", agent_id="a1", background_tasks=[{"id": "a1"}])
    talk.prompt("<task-notification>\n<task-id>a1</task-id>\n</task-notification>", source="system")
    talk.shell({"after": "1"})
    talk.stop(background_tasks=[])
    talk.shell({"gate": "1"})
    talk.send("StopFailure", error="rate_limit")
    assert rewound(host) == {"f": "0", "good": "1", "mine": "1"}


@pytest.mark.parametrize("agent", ["gemini", "copilot"])
def test_a_stop_hooks_feedback_that_comes_as_a_prompt_starts_no_turn(agent, host):
    talk = Conversation(agent, host)
    talk.turn({"good": "1"})
    for number, text in enumerate(["fix it", "tests fail", "tests fail"]):
        talk.prompt(text)
        talk.shell({f"made-{number}": "1"})
        talk.stop(**({"prompt": "fix it"} if agent == "gemini" else {"stop_hook_active": number > 0}))
    entries = snap("log", "--json", cwd=host).json["entries"]
    assert len({entry["labels"]["turn"] for entry in entries}) == 2
    assert rewound(host) == {"f": "0", "good": "1"}


def test_claude_goes_on_after_a_stop_hook_without_a_prompt_even_if_it_gives_no_ids(host):
    talk = Conversation("claude", host)
    for name in ("good", "bad"):
        talk.send("UserPromptSubmit", prompt_id=None)
        talk.shell({name: "1"}, prompt_id=None)
        talk.stop(prompt_id=None, stop_hook_active=name == "bad")
    assert rewound(host) == {"f": "0", "good": "1"}


@pytest.mark.parametrize(
    ("agent", "id", "of_child"),
    [
        ("cursor", "child", {}),
        ("cursor", "child", {"parent_agent_id": "c"}),
        ("copilot", "child", {"agent_id": "child", "parent_agent_id": "c"}),
        ("codex", "c", {"agent_id": "child"}),
    ],
)
def test_a_subagent_with_ids_of_its_own_is_undone_with_its_turn(agent, id, of_child, host):
    talk, child = Conversation(agent, host), Conversation(agent, host, id, **of_child)
    talk.turn({"good": "1"})
    talk.prompt()
    talk.shell({"first": "1"})
    if agent == "cursor":
        talk.send("subagentStart", subagent_id="call-1\nfc_0", parent_conversation_id="c", generation_id="c")
    else:
        child.prompt("help")
    write(host, {"mine": "1"})
    child.shell({"f": "sub"})
    if agent == "cursor":
        talk.send("subagentStop", subagent_id="call-1\nfc_0", parent_conversation_id="c", generation_id="c")
    else:
        child.stop()
    talk.stop()
    assert rewound(host) == {"f": "0", "good": "1", "mine": "1"}


def test_headless_cursor_sends_only_its_tools(host):
    Conversation("cursor", host, "earlier").turn({"good": "1"})
    talk = Conversation("cursor", host)
    for name in ("f", "new"):
        with talk.running("Write", {"file_path": str(host / name)}):
            write(host, {name: "agent"})
    assert rewound(host) == {"f": "0", "good": "1"}


PATCH = """*** Begin Patch
*** Add File: new
+*** Add File: mine
*** Update File: ../f
*** Move to: moved it
*** End Patch"""


@pytest.mark.parametrize(
    ("agent", "tool", "input", "response"),
    [
        ("claude", "Edit", {"file_path": "../f"}, None),
        ("claude", "NotebookEdit", {"notebook_path": "../f"}, None),
        ("copilot", "Edit", {"path": "../f"}, None),
        ("gemini", "replace", {"file_path": "f"}, {"returnDisplay": {"filePath": "../f"}}),
        ("codex", "apply_patch", {"command": PATCH}, None),
    ],
)
def test_the_users_edits_stay_even_while_a_tool_writes_other_files(agent, tool, input, response, host):
    talk = Conversation(agent, write(host, {"sub/keep": ""}))
    talk.prompt()
    write(host, {"thinking": "1"})
    with talk.running(tool, input, response, cwd=str(host / "sub")):
        write(host, {"f": "agent", "sub/mine": "1"})
        if tool == "apply_patch":
            write(host, {"sub/new": ""})
            (host / "f").rename(host / "sub/moved it")
    talk.stop()
    assert rewound(host) == {"f": "0", "sub/keep": "", "thinking": "1", "sub/mine": "1"}


def test_of_two_conversations_only_one_is_undone(host):
    one, other = Conversation("claude", host, "one"), Conversation("gemini", host, "other")
    one.prompt()
    other.prompt()
    with one.running("Write", {"file_path": "a"}), other.running("write_file", {"file_path": "b"}):
        write(host, {"a": "1", "b": "1"})
    assert rewound(host, "--conversation=one") == {"f": "0", "b": "1"}


@pytest.mark.parametrize(
    ("agent", "response"),
    [
        ("claude", {"backgroundTaskId": "b1"}),
        (
            "gemini",
            {"llmContent": "<untrusted_context>\nCommand moved to background (PID: 7). Output hidden."},
        ),
        ("gemini", {"llmContent": "Output: (empty)\nBackground PIDs: 7\nProcess Group PGID: 6"}),
        ("copilot", {"text_result_for_llm": "<command started in background with shellId: 0>"}),
    ],
)
def test_changes_are_in_doubt_until_a_background_command_ends(agent, response, host):
    talk = Conversation(agent, host)
    talk.prompt()
    talk.shell({}, response=response)
    talk.stop()
    write(host, {"late": "1"})
    talk.send("SessionEnd", reason="exit")
    write(host, {"mine": "1"})
    assert "in the background" in refusal(host)
    assert rewound(host, "--accept=unknown_author") == {"f": "0", "mine": "1"}


@pytest.mark.parametrize("ending", ["Stop", "Interrupt"])
def test_a_command_of_codex_may_outlive_its_turn_but_not_codex(ending, host):
    talk = Conversation("codex", host)
    talk.prompt()
    talk.start()
    talk.send(ending)
    write(host, {"late": "1"})
    talk.send("SessionEnd", reason="other")
    write(host, {"mine": "1"})
    assert "late" in refusal(host)
    assert rewound(host, "--accept=unknown_author") == {"f": "0", "mine": "1"}


def test_a_tool_that_cannot_write_does_not_even_open_the_store(host, tmp_path):
    for agent, tool in [("claude", "Read"), ("codex", "multi_agent_v1wait_agent"), ("gemini", "glob")]:
        Conversation(agent, host).start(tool)
    assert not (tmp_path / "store").exists()
    Conversation("claude", host).start("mcp__files__Read")
    assert (tmp_path / "store").exists()


@pytest.fixture
def with_worktree(host, monkeypatch):
    """A conversation after its first turn, and a worktree that the project ignores."""
    commit_all(write(host, {".gitignore": ".claude/\n"}))
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(host))
    talk = Conversation("claude", host)
    talk.turn({"good": "1"})
    return talk, host / ".claude/worktrees/x"


def test_the_turn_that_enters_a_new_worktree_is_rewound_there(host, with_worktree):
    talk, worktree = with_worktree
    talk.prompt()
    with talk.running("EnterWorktree", {"name": "x"}):
        git("worktree", "add", "-q", worktree, cwd=host)
        talk.folder = worktree
    talk.shell({"f": "agent"})
    talk.stop()
    assert rewound(worktree) == {"f": "0"}


@pytest.mark.parametrize("command", ["cd ../../.. && make", 'make -C "$CLAUDE_PROJECT_DIR"', "rm {}/f"])
def test_a_command_in_a_worktree_counts_in_the_first_folder_if_it_names_it(host, with_worktree, command):
    talk, talk.folder = with_worktree
    git("worktree", "add", "-q", talk.folder, cwd=host)
    talk.prompt()
    with talk.running(input={"command": command.format(host)}):
        (host / "f").unlink()
    talk.stop()
    assert rewound(host).keys() >= {"f", "good"}


def test_an_edit_from_outside_a_worktree_is_rewound_there(host, with_worktree):
    talk, worktree = with_worktree
    git("worktree", "add", "-q", worktree, cwd=host)
    talk.prompt()
    with talk.running("Edit", {"file_path": str(worktree / "f")}):
        write(worktree, {"f": "agent", "mine": "1"})
    talk.stop()
    assert rewound(worktree) == {"f": "0", "mine": "1"}


def test_a_worktree_that_the_project_records_stays_part_of_it(host, with_worktree):
    talk, worktree = with_worktree[0], host / "trees/x"
    talk.prompt()
    git("worktree", "add", "-q", worktree, cwd=host)
    talk.shell({"f": "agent"})
    talk.folder = worktree
    talk.shell({"f": "agent"})
    talk.stop()
    assert snap("log", cwd=worktree).out == snap("log", cwd=host).out
    assert rewound(worktree) == {"f": "0"} and (host / "f").read_text() == "0"


def test_a_recorded_worktree_with_a_history_of_its_own_does_not_split_a_turn(host, with_worktree):
    talk, worktree = with_worktree[0], host / "trees/x"
    git("worktree", "add", "-q", worktree, cwd=host)
    snap("snapshot", worktree)
    talk.prompt()
    talk.folder = worktree
    talk.shell({"f": "agent"})
    talk.stop()
    assert "good" in rewound(host) and (worktree / "f").read_text() == "0"


def test_a_git_worktree_below_an_ignored_folder_is_a_project_of_its_own(host, monkeypatch):
    commit_all(write(host, {".gitignore": ".claude/\n"}))
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(host))
    talk, worktree = Conversation("claude", host), host / ".claude/worktrees/x"
    talk.turn({"good": "1"})
    git("worktree", "add", "-q", worktree, cwd=host)
    assert "no checkpoint of" in snap("rewind", "--yes", cwd=worktree, code=2).err
    talk.prompt()
    talk.folder = worktree
    with talk.running():
        write(worktree, {"f": "agent"})
        write(host, {"mine": "1"})
    talk.stop()
    assert rewound(worktree) == {"f": "0"} and (host / "good").exists()
    snap("rewind", "--yes", cwd=host)
    assert (host / "mine").exists() and not (host / "good").exists()


if __name__ == "__main__":
    fill_the_disk_for_a_turn(*map(Path, sys.argv[1:]))
