"""Real agents, from our own installation, with no variables but ours and no network but a scripted model."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from snapstore import AGENTS
from support import needs
from support.agent_settings import CODEX_SETTINGS, GEMINI_SETTINGS, MODEL, URL
from support.files import read, write
from support.processes import SNAP, commit_all, snap

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


def gemini(packages, home, host):
    write(home, {".gemini/settings.json": json.dumps(GEMINI_SETTINGS)})
    variables = {
        "GEMINI_API_KEY": "none",
        "GOOGLE_GEMINI_BASE_URL": URL,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    return [packages / ".bin/gemini", "--yolo", "--model", "gemini-2.5-flash", "--prompt"], variables


def codex(packages, home, host):
    write(home, {".codex/config.toml": f'{CODEX_SETTINGS}[projects."{host}"]\ntrust_level = "trusted"\n'})
    flags = ["--dangerously-bypass-approvals-and-sandbox", "--dangerously-bypass-hook-trust"]
    return [packages / ".bin/codex", "exec", *flags], {}


def copilot(packages, home, host):
    variables = {
        "COPILOT_OFFLINE": "true",
        "COPILOT_ALLOW_ALL": "true",
        "COPILOT_MODEL": "scripted",
        "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
    }
    return [packages / ".bin/copilot", "--prompt"], variables


BEFORE = {"app.py": b"1\n2\n3\n4\n5\n", "old.txt": b"old\n"}
# Another hook, which makes the agent go on once.
GATE = """test -e ../gate || { touch ../gate; echo '{"decision": "block", "reason": "tests fail"}'; }"""


def shell(agent, command, **step):
    tool, input = {
        gemini: ("run_shell_command", {"command": command}),
        codex: ("exec_command", {"cmd": command}),
        copilot: ("bash", {"command": command, "description": "Tidy"}),
    }[agent]
    return {"tool": tool, "input": input, **step}


def create(agent, path, **step):
    patch = f"*** Begin Patch\n*** Add File: {path.name}\n+new\n*** End Patch"
    tool, input = {
        gemini: ("write_file", {"file_path": path.name, "content": "new\n"}),
        codex: ("apply_patch", patch),
        copilot: ("create", {"path": str(path), "file_text": "new\n"}),
    }[agent]
    return {"tool": tool, "input": input, **step}


def prepare(agent, host, *flags):
    commit_all(write(host, BEFORE))
    snap("hook", "install", agent.__name__, *flags, cwd=host)


def converse(agent, host, steps, *, code=0, on_terminal=False):
    node, packages = needs.node_packages()
    home = host.parent / "home"
    command, variables = agent(packages, home, host)
    command = [*command[:-1], "--prompt-interactive"] if on_terminal else command
    done = subprocess.run(
        [*needs.loopback_only(), sys.executable, MODEL, json.dumps(steps), *command, "tidy the app"],
        cwd=host,
        env={"HOME": str(home), "PATH": f"{node.parent}:/usr/bin:/bin", "TERM": "xterm", **variables},
        capture_output=True,
        timeout=200,
    )
    assert done.returncode == code, done.stdout[-4000:] + done.stderr
    assert snap("hook", "status", "--json", cwd=host).json["failures"] == []


def files(host):
    return {path: content for path, content in read(host).items() if not path.startswith(".")}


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
