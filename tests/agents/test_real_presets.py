"""`--agent` with real agents from our own installation, no variables but ours, and only a scripted model."""

import base64
import json
import os
import platform
import subprocess
import sys

import pytest

from snapstore import AGENTS
from support import needs
from support.agent_settings import CODEX_SETTINGS, GEMINI_SETTINGS, MODEL, URL
from support.files import read, write
from support.processes import SNAP, commit_all, snap

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]

RULE = "Always name the walrus."
OPENCODE_SETTINGS = {
    "model": "openrouter/scripted",
    "provider": {"openrouter": {"options": {"baseURL": f"{URL}/v1"}, "models": {"scripted": {}}}},
}
# The user's files, the user's variables, and the tool that runs a shell command with its field for that.
SETUPS = {
    "codex": (
        {".codex/config.toml": CODEX_SETTINGS + "requires_openai_auth = true\n", ".codex/AGENTS.md": RULE},
        {"CODEX_API_KEY": "the-key"},
        ("exec_command", "cmd"),
    ),
    "gemini": (
        {".gemini/settings.json": json.dumps(GEMINI_SETTINGS), ".gemini/GEMINI.md": RULE},
        {"GEMINI_API_KEY": "the-key", "GOOGLE_GEMINI_BASE_URL": URL},
        ("run_shell_command", "command"),
    ),
    "opencode": (
        {".config/opencode/opencode.json": json.dumps(OPENCODE_SETTINGS), ".config/opencode/AGENTS.md": RULE},
        {"OPENROUTER_API_KEY": "the-key"},
        ("bash", "command"),
    ),
    "copilot": (
        {".copilot/copilot-instructions.md": RULE},
        {
            "COPILOT_OFFLINE": "true",
            "COPILOT_MODEL": "scripted",
            "COPILOT_PROVIDER_BASE_URL": f"{URL}/v1",
            "COPILOT_PROVIDER_API_KEY": "the-key",
        },
        ("bash", "command"),
    ),
}


class Scene:
    def __init__(self, agent, host):
        self.agent, self.host, self.home = agent, host, host.parent / "home"
        files, self.variables, self.tool = SETUPS[agent]
        write(self.home, files)
        write(host, {"app.py": "1\n"})
        self.record = host.parent / "request.json"

    def home_files(self):
        return {path: text for path, text in read(self.home).items() if "snapstore" not in path}

    def shell(self, command):
        name, field = self.tool
        more = {} if self.agent == "codex" else {"description": "Edit"}
        return {"tool": name, "input": {field: command, **more}, "record": str(self.record)}

    def snap(self, *words, steps=(), code=0, prefix=()):
        node, packages = needs.node_packages()
        # Only an install script, which CI does not run, links opencode's program into `.bin`.
        opencode = packages / f"opencode-linux-{'arm64' if platform.machine() == 'aarch64' else 'x64'}/bin"
        variables = {
            "HOME": str(self.home),
            "PATH": f"{opencode}:{packages}/.bin:{node.parent}:/usr/bin:/bin",
            "SNAPSTORE_DIR": os.environ["SNAPSTORE_DIR"],
        }
        done = subprocess.run(
            [*needs.loopback_only(), sys.executable, MODEL, json.dumps(steps), *prefix, *SNAP, *words],
            cwd=self.host,
            env={**variables, **self.variables},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == code, done.stdout[-4000:] + done.stderr[-4000:]
        return done.stderr


@pytest.mark.parametrize("provider", ["bwrap", "landlock"])
@pytest.mark.parametrize("agent", SETUPS)
def test_an_agent_does_a_turn_and_a_follow_up_that_resumes_it(agent, provider, host):
    scene = Scene(agent, host)
    if provider == "bwrap":
        commit_all(host)
    before = scene.home_files()
    first = ["--agent", agent, "--provider", provider, "--name", "fix", "add the second line"]
    assert "warning: " not in scene.snap("run", *first, steps=[scene.shell("echo 2 >> app.py")])
    sent = scene.record.read_text()
    assert RULE in sent and "add the second line" in sent and "the-key" in sent

    scene.snap("run", "--continue", "fix", "--", "and the third", steps=[scene.shell("echo 3 >> app.py")])
    sent = scene.record.read_text()
    assert "add the second line" in sent and "and the third" in sent
    snap("apply", "--yes", cwd=host)
    assert {path: text for path, text in read(host).items() if path[:4] != ".git"} == {"app.py": b"1\n2\n3\n"}
    assert scene.home_files() == before


@pytest.mark.parametrize("agent", [name for name in SETUPS if AGENTS[name].preset.resumes_elsewhere])
def test_a_conversation_is_resumed_although_another_run_has_taken_its_workspace(agent, host):
    scene = Scene(agent, host)
    start = ["run", "--provider", "landlock"]
    scene.snap(*start, "--agent", agent, "--name", "fix", "the first prompt")
    assert snap(*start, "--keep", "--json", "--", "true", cwd=host).json["reused"]
    scene.snap("run", "--continue", "fix", "the second prompt", steps=[scene.shell("touch here")])
    assert "the first prompt" in scene.record.read_text()
    snap("apply", "fix", "--yes", cwd=host)
    assert (host / "here").exists()


@pytest.mark.parametrize("provider", ["bwrap", "landlock"])
def test_codex_uses_the_login_that_it_made_in_a_sandbox(provider, host):
    scene = Scene("codex", host)
    scene.variables = {}
    real = {"auth_mode": "apikey", "OPENAI_API_KEY": "sk-real"}
    write(scene.home, {".codex/auth.json": json.dumps(real)})
    typing = ["sh", "-c", 'echo sk-own | "$@"', "sh"]
    scene.snap("login", "codex", "--provider", provider, "--", "--with-api-key", prefix=typing)
    scene.snap("run", "--agent", "codex", "--provider", provider, "look around", steps=[scene.shell("true")])
    assert "Bearer sk-own" in scene.record.read_text()
    assert json.loads((scene.home / ".codex/auth.json").read_text()) == real


def test_a_login_that_codex_renews_is_kept_for_later_runs(host):
    scene = Scene("codex", host)
    scene.variables = {}
    claims = base64.urlsafe_b64encode(b'{"email": "tess@example.com"}').decode().rstrip("=")
    tokens = {
        "id_token": f"e30.{claims}.x",
        "access_token": "old",
        "refresh_token": "first",
        "account_id": "a",
    }
    login = {"auth_mode": "chatgpt", "tokens": tokens, "last_refresh": "2020-01-01T00:00:00Z"}
    snap("snapshot", cwd=host)
    folder = write(host.parent / "store/logins/codex", {"login.json": json.dumps(login)})
    service = f"--env=CODEX_REFRESH_TOKEN_URL_OVERRIDE={URL}/token"
    for _ in range(2):
        scene.snap("run", "--agent", "codex", service, "look around", steps=[scene.shell("true")])
        assert "Bearer renewed" in scene.record.read_text()
        assert json.loads((folder / "login.json").read_text())["tokens"]["refresh_token"] == "first+"


def test_codex_starts_its_own_sandbox_inside_bwrap_as_root(host):
    scene = Scene("codex", host)
    words = ["--agent", "codex", "--yes", "--", "exec", "--sandbox", "workspace-write", "edit it"]
    scene.snap("run", *words, steps=[scene.shell("echo 2 >> app.py; touch /sandbox/x || echo 3 >> app.py")])
    assert (host / "app.py").read_text() == "1\n2\n3\n"


def test_the_flag_that_codex_is_said_to_need_under_landlock_is_the_one_that_helps(host):
    scene = Scene("codex", host)
    start = ["run", "--agent", "codex", "--provider", "landlock", "--yes", "--", "codex", "exec"]
    steps, rest = [scene.shell("echo 2 >> app.py")], ["--skip-git-repo-check", "edit it"]
    told = scene.snap(*start, "--sandbox", "workspace-write", *rest, steps=steps)
    assert "`--sandbox danger-full-access`" in told and (host / "app.py").read_text() == "1\n"
    told = scene.snap(*start, "--sandbox", "danger-full-access", *rest, steps=steps)
    assert "own sandbox" not in told and (host / "app.py").read_text() == "1\n2\n"
