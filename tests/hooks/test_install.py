import json
import re
import subprocess

import pytest

from support.files import Link, read, write
from support.processes import snap

pytestmark = pytest.mark.slow

COMMON = {"UserPromptSubmit", "PreToolUse", "PostToolUse", "Stop", "SessionEnd"}
OF_CODEX = COMMON | {"Interrupt", "SubagentStart", "SubagentStop"}
OF_CURSOR = {"preToolUse", "postToolUse", "postToolUseFailure", "subagentStart", "subagentStop", "sessionEnd"}
# From each agent's documents: its file, its events, and what a hook's timeout of 20 seconds is written as.
DOCUMENTED = {
    "claude": (
        ".claude/settings.local.json",
        OF_CODEX | {"PostToolUseFailure", "PermissionDenied", "StopFailure"},
        20,
    ),
    "codex": (".codex/hooks.json", OF_CODEX, 20),
    "gemini": (
        ".gemini/settings.json",
        {"BeforeAgent", "BeforeTool", "AfterTool", "AfterAgent", "SessionEnd"},
        20_000,
    ),
    "cursor": (".cursor/hooks.json", OF_CURSOR | {"beforeSubmitPrompt", "stop"}, 20),
    "copilot": (".github/copilot/settings.local.json", COMMON | {"PostToolUseFailure"}, 20),
}
CLAUDE = DOCUMENTED["claude"][0]


def installed(host):
    return snap("hook", "status", "--json", cwd=host).json["hooks"]


@pytest.mark.parametrize("agent", DOCUMENTED)
def test_the_settings_have_the_documented_shape_and_their_command_works_without_our_variables(
    agent, tmp_path
):
    host = write(tmp_path / "it's a $project", {"f": "1"})
    name, events, timeout = DOCUMENTED[agent]
    snap("hook", "install", agent, cwd=host)
    settings = json.loads((host / name).read_text())
    assert settings["hooks"].keys() == events
    for event, (entry,) in settings["hooks"].items():
        is_about_tools = "Tool" in event or event == "PermissionDenied"
        assert bool(entry.pop("matcher", None)) == (is_about_tools and agent != "codex")
        if agent == "cursor":
            assert settings["version"] == 1 and entry.keys() == {"command", "timeout"}
        else:
            (entry,) = [entry] if agent == "copilot" else entry.pop("hooks")
            assert entry.keys() == {"type", "command", "timeout"} and entry["type"] == "command"
        is_brief = agent == "codex" and event in ("Interrupt", "SessionEnd")
        assert entry["timeout"] == (3 if is_brief else timeout)
    event = json.dumps({"hook_event_name": "SessionEnd", "cwd": str(host)}).encode()
    subprocess.run(
        entry["command"], shell=True, input=event, env={"HOME": str(tmp_path / "home")}, check=True
    )
    assert len(snap("log", "--json", cwd=host).json["entries"]) == 1
    assert [(hook["agent"], hook["scope"], hook["problem"]) for hook in installed(host)] == [
        (agent, "project", None)
    ]
    snap("hook", "remove", agent, cwd=host)
    assert list(read(host)) == ["f"] and installed(host) == []


@pytest.mark.parametrize(("start", "indent", "line_end"), [("", 2, "\n"), ("\ufeff", "\t", "\r\n")])
def test_installing_keeps_the_rest_can_be_repeated_and_is_removed_without_a_trace(
    host, start, indent, line_end
):
    theirs = [{"matcher": "Edit", "hooks": [{"type": "command", "command": "lint && snap hook run"}]}]
    settings = {"model": "é", "hooks": {"PostToolUse": theirs, "Other": 1}, "limit": 1.5}
    text = start + (json.dumps(settings, indent=indent, ensure_ascii=False) + "\n").replace("\n", line_end)
    write(host, {"real.json": text.encode(), CLAUDE: Link("../real.json")})
    (host / "real.json").chmod(0o600)
    assert snap("hook", "install", "claude", "--json", cwd=host).json["changed"]
    assert not snap("hook", "install", "Claude", "--json", cwd=host).json["changed"]
    assert json.loads((host / "real.json").read_bytes())["hooks"]["PostToolUse"][:-1] == theirs
    snap("hook", "remove", "claude", cwd=host)
    assert (host / CLAUDE).is_symlink() and (host / CLAUDE).stat().st_mode & 0o777 == 0o600
    assert (host / "real.json").read_bytes() == text.encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{\n// mine\n"a": 1}', "line 2 has a comment"),
        (b'{"a": 1,}', "line 1"),
        ('{\n  "a": “b”}'.encode(), "line 2 has a left double quotation mark"),
        ('{\n\xa0"a": 1}'.encode(), "line 2 has a no-break space"),
        (b'{"a": 1, "a": 2}', '"a" occurs twice'),
        (b"[]", "not hold a JSON object"),
        (b'{"hooks": {"Stop": {}}}', "hooks.Stop is not a list"),
        ("{}".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_parsed_is_left_alone(host, content, cause):
    write(host, {CLAUDE: content})
    for action in ("install", "remove"):
        assert cause in snap("hook", action, "claude", cwd=host, code=2).err
    assert (host / CLAUDE).read_bytes() == content
    assert "Stop" in snap("hook", "install", "claude", "--print", cwd=host).json["hooks"]


def test_the_users_settings_and_the_worktree_hooks(host, tmp_path):
    snap("hook", "install", "claude", "--user", "--worktrees", cwd=host)
    snap("hook", "install", "claude", "--user", cwd=host)
    path = str(tmp_path / "home/.claude/settings.json")
    assert [(hook["path"], hook["worktrees"]) for hook in installed(host)] == [(path, True)]
    snap("hook", "remove", "claude", "--user", "--worktrees", cwd=host)
    assert [hook["worktrees"] for hook in installed(host)] == [False] and read(host) == {}
    assert "only Claude Code" in snap("hook", "install", "codex", "--worktrees", cwd=host, code=2).err


def test_an_agent_without_hooks_is_refused_with_the_reason(host):
    assert "opencode has no hooks" in snap("hook", "install", "opencode", cwd=host, code=2).err
    assert read(host) == {}


def test_a_hook_whose_program_has_moved_is_named_and_mended(host):
    hooks = {event: [{"command": "/gone/snap hook run"}] for event in DOCUMENTED["cursor"][1]}
    write(host, {".cursor/hooks.json": json.dumps({"version": 1, "hooks": hooks})})
    assert "calls /gone/snap" in installed(host)[0]["problem"]
    snap("hook", "install", "cursor", cwd=host)
    assert installed(host)[0]["problem"] is None
    assert len(json.loads((host / ".cursor/hooks.json").read_text())["hooks"]["stop"]) == 1


def test_older_hooks_are_named_and_brought_up_to_date_beside_the_users_own(host):
    ours, theirs = ({"type": "command", "command": command} for command in ("/old/snap hook run", "lint"))
    write(host, {CLAUDE: json.dumps({"hooks": {"PostToolUse": [{"hooks": [ours, theirs]}]}})})
    assert "has no hook for UserPromptSubmit, PreToolUse," in snap("hook", "status", cwd=host).out
    assert "Updated the hooks" in snap("hook", "install", "claude", cwd=host).err
    assert installed(host)[0]["problem"] is None
    settings = json.loads((host / CLAUDE).read_text())
    kept, moved = settings["hooks"]["PostToolUse"]
    assert kept == {"hooks": [theirs]} and moved["matcher"] == settings["hooks"]["PreToolUse"][0]["matcher"]

    moved["matcher"] = "Edit"
    write(host, {CLAUDE: json.dumps(settings)})
    assert installed(host)[0]["problem"] == "is out of date; install again"


@pytest.mark.parametrize(
    ("agent", "event", "passive", "others"),
    [
        ("claude", "PreToolUse", "Read Grep Agent", "Bash Edit TaskStop mcp__x__Read ReadAndFix"),
        ("gemini", "AfterTool", "read_file invoke_agent", "replace run_shell_command mcp_x_read_file new"),
        ("cursor", "preToolUse", "Read Task", "Shell Write Delete MCP:Read"),
    ],
)
def test_the_matcher_leaves_out_only_tools_that_are_known_not_to_write(agent, event, passive, others):
    matcher = snap("hook", "install", agent, "--print").json["hooks"][event][0]["matcher"]
    assert [tool for tool in f"{passive} {others}".split() if re.search(matcher, tool)] == others.split()


def test_a_missing_program_is_quiet_in_a_run_and_never_a_veto():
    hooks = snap("hook", "install", "gemini", "--print").json["hooks"]

    def outcome(event, **variables):
        command = re.sub(r"(?<=\|\| ).*(?= hook run)", "/gone/snap", hooks[event][0]["hooks"][0]["command"])
        done = subprocess.run(command, shell=True, env=variables, input=b"{}", capture_output=True)
        return done.returncode, done.stdout, b"/gone/snap" in done.stderr

    assert {outcome(event, SNAPSTORE_RUN="brisk-otter") for event in hooks} == {(0, b"", False)}
    assert (outcome("BeforeTool"), outcome("BeforeAgent")) == ((0, b"", True), (1, b"", True))


def test_a_hook_in_a_run_reads_its_whole_event():
    command = snap("hook", "install", "claude", "--print").json["hooks"]["Stop"][0]["hooks"][0]["command"]
    with subprocess.Popen(command, shell=True, env={"SNAPSTORE_RUN": "otter"}, stdin=subprocess.PIPE) as hook:
        hook.stdin.write(b" " * (1 << 20))
    assert hook.returncode == 0


def test_geminis_variable_stands_for_the_home_folder(host, tmp_path, monkeypatch):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path / "elsewhere"))
    snap("hook", "install", "gemini", "--user", cwd=host)
    assert [hook["path"] for hook in installed(host)] == [str(tmp_path / "elsewhere/.gemini/settings.json")]
