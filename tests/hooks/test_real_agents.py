"""Real agents, from our own installation, with no variables but ours and no network but a scripted model."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import needs
from support.files import write
from support.processes import commit_all, snap

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

MODEL = Path(__file__).parents[1] / "support/scripted_model.py"
URL = "http://127.0.0.1:8642"
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
}
CODEX_SETTINGS = f"""
model = "scripted"
model_provider = "scripted"
[model_providers.scripted]
name = "scripted"
base_url = "{URL}/v1"
wire_api = "responses"
"""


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


@pytest.mark.parametrize(
    ("agent", "flags"), [(gemini, []), (codex, []), (copilot, []), (copilot, ["--user"])]
)
def test_a_turn_that_ran_a_shell_command_is_rewound(agent, flags, host, tmp_path):
    node, packages = needs.node_packages()
    commit_all(write(host, {"app.py": "1\n2\n3\n4\n5\n", "old.txt": "old\n"}))
    command, variables = agent(packages, tmp_path / "home", host)
    snap("hook", "install", agent.__name__, *flags, cwd=host)
    script = "sed -i s/1/agent/ app.py; rm old.txt; touch new.txt"
    done = subprocess.run(
        [*needs.loopback_only(), sys.executable, MODEL, script, *command, "tidy the app"],
        cwd=host,
        env={"HOME": str(tmp_path / "home"), "PATH": f"{node.parent}:/usr/bin:/bin", **variables},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert done.returncode == 0 and (host / "new.txt").exists(), done.stdout + done.stderr
    assert snap("hook", "status", "--json", cwd=host).json["failures"] == []
    step, start = snap("log", "--json", cwd=host).json["entries"]
    assert (start["message"], start["labels"]["by"]) == ("tidy the app", "user")
    assert (step["message"], step["labels"]["by"], step["labels"]["agent"]) == (
        script,
        "agent",
        agent.__name__,
    )

    write(host, {"app.py": "agent\n2\n3\n4\nmine\n"})
    snap("rewind", "--yes", cwd=host)
    assert (host / "app.py").read_text() == "1\n2\n3\n4\nmine\n"
    assert (host / "old.txt").exists() and not (host / "new.txt").exists()
