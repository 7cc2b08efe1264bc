"""Turns of real agents, recorded by their hooks and rewound."""

import json
import os
import shlex

import pytest

from snapstore import AGENTS
from support.files import write
from support.processes import SNAP, snap
from support.real_agents import BEFORE, codex, converse, copilot, create, files, gemini, prepare, shell

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

# Another hook, which makes the agent go on once.
GATE = """test -e ../gate || { touch ../gate; echo '{"decision": "block", "reason": "tests fail"}'; }"""


@pytest.mark.parametrize(
    ("agent", "flags"), [(gemini, []), (codex, []), (copilot, []), (copilot, ["--user"])]
)
def test_a_turn_is_rewound_without_what_the_user_wrote_between_two_tools(agent, flags, host):
    prepare(agent, host, *flags)
    script = "sed -i s/1/agent/ app.py; rm old.txt"
    mine = "sed -i s/5/mine/ app.py; echo mine > mine.txt"
    converse(agent, host, [shell(agent, script), create(agent, host / "new.txt", user=mine)])
    assert files(host) == {"app.py": b"agent\n2\n3\n4\nmine\n", "mine.txt": b"mine\n", "new.txt": b"new\n"}
    entries = snap("log", "--json", cwd=host).json["entries"]
    assert [entry["author"] for entry in entries] == ["agent", "user", "agent", "user"]
    assert [entry["message"] for entry in entries[2:]] == [script, "tidy the app"]
    assert {entry["labels"]["agent"] for entry in entries} == {agent.__name__}

    snap("rewind", "--yes", cwd=host)
    assert files(host) == {**BEFORE, "app.py": b"1\n2\n3\n4\nmine\n", "mine.txt": b"mine\n"}


@pytest.mark.parametrize(("agent", "code"), [(gemini, 143), (codex, 1)])
def test_an_interrupted_turn_is_rewound_and_the_turn_before_it_stays(agent, code, host, tmp_path):
    prepare(agent, host)
    converse(agent, host, [create(agent, host / "good.txt")])
    os.mkfifo(fifo := tmp_path / "damaged")
    # Gemini CLI shows the interrupt before it has run the tool's hook.
    log = shlex.join([*map(str, SNAP), "log", "--store", os.environ["SNAPSTORE_DIR"]])
    recorded = f"until {log} | grep -q 'rm old'; do sleep 0.2; done"
    damage = f"rm old.txt; echo broken > app.py; echo > {fifo}; sleep 100"
    steps = [shell(agent, damage, interrupt=str(fifo), quit_after=recorded)]
    converse(agent, host, steps, code=code, on_terminal=agent is gemini)
    assert files(host) == {"app.py": b"broken\n", "good.txt": b"new\n"}

    write(host, {"mine.txt": "mine"})
    snap("rewind", "--yes", cwd=host)
    assert files(host) == {**BEFORE, "good.txt": b"new\n", "mine.txt": b"mine"}


@pytest.mark.parametrize("agent", [gemini, codex, copilot])
def test_a_turn_that_another_hook_prolongs_is_one_turn(agent, host):
    prepare(agent, host)
    path = host / AGENTS[agent.__name__].project_file
    settings, gate = json.loads(path.read_text()), {"type": "command", "command": GATE}
    settings["hooks"]["AfterAgent" if agent is gemini else "Stop"].append(
        gate if agent is copilot else {"hooks": [gate]}
    )
    path.write_text(json.dumps(settings))
    converse(agent, host, [shell(agent, "touch first"), {}, shell(agent, "touch second")])
    assert files(host) == {**BEFORE, "first": b"", "second": b""}
    snap("rewind", "--yes", cwd=host)
    assert files(host) == BEFORE


def test_what_a_command_of_codex_writes_after_its_call_is_not_taken_for_the_users(host, tmp_path):
    prepare(codex, host)
    os.mkfifo(go := tmp_path / "go")
    step = shell(codex, f"cat {go}; touch late; echo > {go}")
    step["input"]["yield_time_ms"] = 250
    converse(codex, host, [step, {"user": f"echo > {go}; cat {go}"}])
    assert "late" in snap("rewind", "--yes", cwd=host, code=3).err
    snap("rewind", "--yes", "--accept", "unknown_author", cwd=host)
    assert files(host) == BEFORE
