"""Real agents, from our own installation, with no variables but ours and no network but a scripted model."""

import json
import subprocess
import sys

from support import needs
from support.agent_settings import CODEX_SETTINGS, GEMINI_SETTINGS, MODEL, URL
from support.files import read, write
from support.processes import commit_all, snap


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
