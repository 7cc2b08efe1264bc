"""`snap hook run`, with the events that each agent's documents describe."""

import fcntl
import json
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.files import read, write
from support.processes import SNAP, commit_all, finish, git, on_terminal, snap

pytestmark = pytest.mark.slow

EVENTS = {
    "claude": (("UserPromptSubmit", "PostToolUse", "Stop"), {"session_id": "c", "prompt_id": "t"}),
    "codex": (("UserPromptSubmit", "PostToolUse", "Stop"), {"session_id": "c", "turn_id": "t"}),
    "gemini": (("BeforeAgent", "AfterTool", "AfterAgent"), {"session_id": "c"}),
    "cursor": (("beforeSubmitPrompt", "postToolUse", "stop"), {"conversation_id": "c", "generation_id": "t"}),
    "copilot": (("UserPromptSubmit", "PostToolUse", "Stop"), {"timestamp": "2026-12-31T12:00:00.000Z"}),
}


def send(name, folder, **fields):
    event = {"hook_event_name": name, "session_id": "c", "cwd": str(folder), **fields}
    done = snap("hook", "run", input=json.dumps(event).encode())
    assert done.out == done.err == ""


def entries(host):
    return snap("log", "--json", cwd=host).json["entries"]


def failures(host):
    return snap("hook", "status", "--json", cwd=host).json["failures"]


@pytest.mark.parametrize("agent", EVENTS)
def test_a_turn_is_recorded_and_rewound(agent, host):
    (start, tool, end), ids = EVENTS[agent]
    commit_all(write(host, {"f": "1\n", "sub/g": ""}))
    ids = {**ids, "workspace_roots": [str(host)]} if agent == "cursor" else ids
    send(start, host, prompt="fix\nit \ud83d", **ids)
    write(host, {"f": "2\n"})
    for _ in range(2):
        send(tool, host / "sub", tool_name="Shell", tool_input={"command": "make fix"}, **ids)
    send(end, host, **ids)
    step, first = entries(host)
    assert (first["message"], first["labels"]["by"], step["message"]) == ("fix it ?", "user", "make fix")
    turn = first["labels"]["turn"]
    assert step["labels"] == {
        "agent": agent,
        "conversation": "c",
        "turn": turn,
        "tool": "Shell",
        "by": "agent",
    }
    write(host, {"mine": ""})
    assert "edited  f" in snap("rewind", "--yes", cwd=host).out
    assert (host / "f").read_text() == "1\n" and (host / "mine").exists() and failures(host) == []


def test_a_token_in_a_prompt_or_a_command_reaches_no_file_of_the_store(host, tmp_path):
    send("UserPromptSubmit", write(host, {"f": "1"}), prompt="log in with API_KEY=hunter2, please")
    command = "curl -H 'Authorization:\tBearer hunter2' https://example.com"
    send("PostToolUse", write(host, {"f": "22"}), tool_name="Bash", tool_input={"command": command})
    # The cut at 100 characters falls between this password and the `@` that shows what it is.
    command = f"{'x' * 70} https://me:hunter2{'y' * 50}@example.com"
    send("PostToolUse", write(host, {"f": "333"}), tool_name="Bash", tool_input={"command": command})
    assert [entry["message"] for entry in entries(host)] == [
        f"{'x' * 70} https://me:***@example.com",
        "curl -H 'Authorization: Bearer ***' https://example.com",
        "log in with API_KEY=*** please",
    ]
    stored = [path.read_bytes() for path in (tmp_path / "store").rglob("*") if path.is_file()]
    assert any(b"log in with" in content for content in stored)
    assert not any(b"hunter2" in content for content in stored)


def test_parallel_hooks_lose_nothing(host):
    send("UserPromptSubmit", write(host, {"f": ""}), prompt="many")

    def step(number):
        write(host, {f"made-{number}": ""})
        send(
            "PostToolUse",
            host,
            tool_name="Write",
            **({"agent_id": "helper", "prompt_id": "own"} if number % 2 else {}),
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(step, range(8)))
    assert snap("status", "--exit-code", cwd=host).code == 0
    snap("rewind", "--yes", cwd=host)
    assert list(read(host)) == ["f"]


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"hook_event_name": "Stop", "cwd": "/no/such"}']
)
def test_malformed_input_is_logged_and_never_blocks(host, content):
    assert snap("hook", "run", input=content, cwd=host).out == ""
    assert len(failures(host)) == 1 and entries(host) == []


def test_wrong_flags_and_odd_fields_never_block(host):
    assert snap("hook", "run", "--from-a-later-release", "--json", cwd=host).out == ""
    assert "unrecognized" in failures(host)[0]["message"]
    send("SomethingNew", host)
    assert entries(host) == []
    send("PostToolUse", host, session_id=5, tool_name=None, tool_input="text", workspace_roots=[1])
    assert len(entries(host)) == len(failures(host)) == 1


def test_a_failure_is_shown_once_by_the_next_command_on_a_terminal(host, tmp_path):
    send("UserPromptSubmit", write(host, {"f": "1"}))
    shutil.rmtree(tmp_path / "store/db")
    for _ in range(2):
        send("PostToolUse", write(host, {"f": "22"}))
    assert "hook has failed 2 times" in finish(on_terminal("log", cwd=host))[0]
    assert "hook has failed" not in finish(on_terminal("log", cwd=host))[0]
    assert [(failure["kind"], failure["count"]) for failure in failures(host)] == [("damaged", 2)]
    snap("verify", "--repair", code=None)
    send("PostToolUse", host)
    assert len(entries(host)) == 2


def test_a_slow_first_checkpoint_goes_on_alone_and_its_turn_is_marked(host, tmp_path):
    snap("snapshot", write(tmp_path / "other", {}))
    with open(tmp_path / "store/locks/objects") as store_lock:
        fcntl.flock(store_lock, fcntl.LOCK_EX)
        send("UserPromptSubmit", write(host, {"f": "1"}))
        write(host, {"f": "early"})
    send("PostToolUse", host)
    while not entries(host):
        os.sched_yield()
    send("PostToolUse", host)
    send("PostToolUse", write(host, {"later": ""}))
    assert entries(host)[-1]["labels"]["recorded"] == "partly"
    assert "not finished in time" in snap("rewind", "--yes", cwd=host, code=3).err
    snap("rewind", "--yes", "--accept=unknown_author", cwd=host, code=4)
    assert read(host) == {"f": b"early"}


def test_an_agent_that_never_closes_its_pipe_is_not_kept_waiting(host):
    with subprocess.Popen([*SNAP, "hook", "run"], stdin=subprocess.PIPE, cwd=host) as hook:
        assert hook.wait(timeout=60) == 0


def test_the_home_folder_and_a_runs_sandbox_get_no_checkpoints(host, tmp_path):
    send("Stop", tmp_path / "home")
    assert "home folder" in failures(host)[0]["message"]
    workspace = snap("in", "--json", cwd=write(host, {"f": ""})).json["workspace"]
    send("Stop", workspace)
    assert [project["project"] for project in snap("du", "--json").json["projects"]] == [str(host)]


def test_a_worktree_is_a_dev_workspace_whose_work_is_staged(host):
    commit_all(write(host, {"f": "1\n", ".gitignore": "node_modules/\n", "node_modules/x": ""}))
    asking = json.dumps(
        {"hook_event_name": "WorktreeCreate", "cwd": str(host), "name": "feature", "session_id": "c"}
    ).encode()
    folder = Path(snap("hook", "run", input=asking).out.removesuffix("\n"))
    assert snap("hook", "run", input=asking).out == f"{folder}\n"
    assert (folder / "node_modules/x").exists() and git("status", "--porcelain", cwd=folder) == b""
    send("Stop", write(folder, {"f": "2\n"}))
    assert snap("diff", "--name-status", cwd=host).out == "M\tf\n"
    send("WorktreeRemove", host, worktree_path=str(write(folder, {"g": ""})))
    (run,) = snap("ps", "--json", cwd=host).json["runs"]
    assert (run["run"], run["state"], run["pending"], run["workspace"]) == ("feature", "staged", 2, None)
    stranger = json.dumps({"hook_event_name": "WorktreeRemove", "worktree_path": str(host)}).encode()
    assert "left alone" in snap("hook", "run", input=stranger).err


def test_a_worktree_has_a_new_path_each_time_and_only_its_owner_removes_it(host):
    def event(kind, conversation, **fields):
        fields = {"hook_event_name": kind, "session_id": conversation, "cwd": str(host), **fields}
        return snap("hook", "run", input=json.dumps(fields).encode())

    commit_all(write(host, {"f": "1"}))
    first = event("WorktreeCreate", "one", name="x").out.strip()
    event("WorktreeRemove", "one", worktree_path=first)
    second, third = (event("WorktreeCreate", each, name="x").out.strip() for each in ("two", "three"))
    assert len({first, second, third}) == 3
    assert "left alone" in event("WorktreeRemove", "one", worktree_path=first).err
    assert "another conversation" in event("WorktreeRemove", "one", worktree_path=second).err
    assert Path(second, "f").exists() and Path(third, "f").exists()
