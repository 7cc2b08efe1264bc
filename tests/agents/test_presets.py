"""What `--agent` starts, and with which files and variables. Scripts stand in for the agents."""

import json
import os
import subprocess
import tempfile
from fnmatch import fnmatch

import pytest

from snapstore import AGENTS, InputError, SandboxOptions
from support import needs
from support.files import Executable, write
from support.processes import command, commit_all, finish, on_terminal, snap

pytestmark = pytest.mark.usefixtures("stand_ins")

HEADLESS = "[exec][--skip-git-repo-check][--dangerously-bypass-approvals-and-sandbox]"
CONVERSE = "THEN=mkdir -p ~/.codex/sessions/2026/01/02; touch ~/.codex/sessions/2026/01/02/rollout.jsonl"


def codex(*words, **options):
    return snap("run", "--agent", "codex", *words, **options)


@pytest.mark.parametrize(
    ("typed", "started"),
    [
        ([], HEADLESS),
        (["fix the test"], f"{HEADLESS}[--][fix the test]"),
        (["--", "fix the test"], f"{HEADLESS}[--][fix the test]"),
        (["--", "テストを直して"], f"{HEADLESS}[--][テストを直して]"),
        (["--prompt=-x {} $HOME"], f"{HEADLESS}[--][ -x {{}} $HOME]"),
        (["--", "- fix this"], f"{HEADLESS}[--][ - fix this]"),
        (["--", "--help is broken"], f"{HEADLESS}[--][ --help is broken]"),
        (["/review the diff"], f"{HEADLESS}[--][/review the diff]"),
        (["--prompt=--yolo", "--", "exec"], "[exec][--skip-git-repo-check][ --yolo]"),
        (["--prompt", "review", "--", "exec"], "[exec][--skip-git-repo-check][ review]"),
        (["fix it", "--", "-sread-only"], "[exec][--skip-git-repo-check][-sread-only][--][fix it]"),
        (
            ["fix it", "--", "-c", "sandbox_mode=x"],
            "[exec][--skip-git-repo-check][-c][sandbox_mode=x][--][fix it]",
        ),
        (["--prompt", "fix", "--", "--model", "big"], f"{HEADLESS}[--model][big][--][ fix]"),
        (["fix it", "--", "-s", "read-only"], "[exec][--skip-git-repo-check][-s][read-only][--][fix it]"),
        (["--", "--version"], "[--version]"),
        (["--", "exec", "fix it"], "[exec][--skip-git-repo-check][fix it]"),
        (["--", "codex", "exec", "fix it"], "[exec][fix it]"),
        (["--", "echo", "a command"], "a command"),
        (["--prompt", "last", "--", "echo", "first"], "first last"),
    ],
)
def test_words_are_a_prompt_the_agents_arguments_or_another_command(typed, started):
    needs.bubblewrap()
    assert codex(*typed).out == started + "\n"


def test_a_folder_or_a_program_with_a_space_is_no_prompt(host):
    write(host, {"my app/my tool": Executable(b"#!/bin/sh\necho tool\n")})
    assert codex("my app", "--", "./my tool").out == "tool\n"


@pytest.mark.parametrize("typed", [["fix it"], ["--", "fix it"]])
def test_a_dry_run_shows_the_agent_with_its_prompt(typed):
    assert "Would run: codex 'fix it'\nsnap would add" in codex("--dry-run", *typed).out


def test_one_word_that_names_no_folder_gets_the_hint_for_a_prompt():
    assert "put `--prompt` before it" in codex("fix", code=125).err


def test_an_empty_prompt_is_refused_and_leaves_no_run():
    assert "the prompt is empty" in codex("--prompt", " ", code=125).err
    assert not snap("ps", "--json").json["runs"]


@pytest.mark.parametrize(
    ("agent", "started"),
    [
        ("claude", "[--print][--dangerously-skip-permissions][--][fix it]"),
        ("gemini", "[--approval-mode=yolo][--prompt=fix it]"),
        ("cursor", "[--print][--trust][--force][--][fix it]"),
        ("opencode", "[run][--auto][--][fix it]"),
        ("copilot", "[--allow-all][--prompt=fix it]"),
    ],
)
def test_each_agent_gets_its_own_headless_flags(agent, started):
    needs.bubblewrap()
    assert snap("run", "--agent", agent, "fix it").out == started + "\n"


def test_on_a_terminal_the_agent_chats_and_keeps_its_own_sandbox_where_that_can_nest(provider):
    output, code = finish(on_terminal("run", "--agent", "codex", "--yes", "fix it"))
    unnested = "[--sandbox][danger-full-access]" if provider == "landlock" else ""
    assert (code, f"\n{unnested}[--][fix it]" in output) == (0, True), output


def test_nothing_is_approved_for_an_agent_that_is_not_isolated(local_provider, monkeypatch):
    monkeypatch.delenv("IS_SANDBOX", raising=False)
    assert codex("fix it").out == "[exec][--skip-git-repo-check][--][fix it]\n"
    assert snap("run", "--agent", "claude", "--", "printenv", "IS_SANDBOX", code=1).out == ""


def test_nothing_is_approved_for_an_agent_that_may_write_to_the_whole_home(config, tmp_path):
    needs.bubblewrap()
    for folder, is_approved in (("home/data", True), ("home", False)):
        paths = [str(write(tmp_path / folder, {"file": ""}))]
        write(config, {"sandbox.json": json.dumps({"additionalReadwritePaths": paths})})
        assert ("--dangerously" in codex("fix it").out) == is_approved


def test_a_follow_up_resumes_only_a_conversation_that_its_run_has(provider):
    codex("--name", "quiet", "fix it")
    assert "resume" not in snap("run", "--continue", "quiet", "go on").out
    assert "resume" not in codex("--name", "fix", "--env", CONVERSE, "--keep", "fix it").out
    assert "[resume][--last][--all][--][ more]" in snap("exec", "fix", "--prompt", "more").out
    assert snap("exec", "fix", "--", "cat", "app.py").out == "1\n"
    snap("stop", "fix", "--yes")
    assert "[resume][--last][--all][--][go on]" in snap("run", "--continue", "fix", "go on").out
    assert "resume" not in snap("run", "--fork", "fix", "try again").out


def test_a_follow_up_that_would_lose_its_conversation_is_refused_until_its_workspace_is_free():
    needs.landlock()
    converse = "THEN=echo 2 >> app.py; mkdir -p ~/.claude/projects/a; touch ~/.claude/projects/a/b.jsonl"
    start = ["run", "--provider", "landlock"]
    snap(*start, "--agent", "claude", "--name", "fix", "--env", converse, "fix it")
    snap(*start, "--name", "other", "--keep", "--", "true")
    assert "finds its conversation only in" in snap("run", "--continue", "fix", "go on", code=125).err
    for name in ("other", "fix"):
        snap("stop", name, "--yes")
    assert "[--continue][--][go on]" in snap("run", "--continue", "fix", "go on").out
    assert snap("cat", "fix:app.py").out == "1\n2\n"


def test_it_gets_dependencies_git_and_only_its_own_key(host):
    needs.bubblewrap()
    commit_all(write(host, {".gitignore": "node_modules\n", "node_modules/left/index.js": "left\n"}))
    script = 'cat node_modules/left/index.js; git log --format=%s; echo "$CODEX_API_KEY,$GEMINI_API_KEY"'
    keys = {"CODEX_API_KEY": "mine", "GEMINI_API_KEY": "other"}
    done = codex("--", "sh", "-c", script, env=keys)
    assert done.out == "left\nfirst\nmine,\n"
    codex("--no-dev", "--", "test", "!", "-e", "node_modules")


@pytest.mark.parametrize("moved", [False, True])
def test_it_gets_the_users_settings_but_not_their_login_or_conversations(provider, moved, tmp_path):
    folder = tmp_path / ("elsewhere" if moved else "home/.codex")
    files = ["AGENTS.md", "config.toml", "skills/tidy/SKILL.md"]
    write(folder, dict.fromkeys([*files, "auth.json", "history.jsonl", "sessions/old.jsonl"], "x"))
    (folder / "skills/tidy/login").symlink_to("../../auth.json")
    script = 'cd "${CODEX_HOME:-$HOME/.codex}" && find . -type f | sort && echo run > config.toml'
    done = codex("--", "sh", "-c", script, env={"CODEX_HOME": str(folder)} if moved else {})
    assert done.out.split() == [f"./{path}" for path in files]
    assert (folder / "config.toml").read_text() == "x"


def test_no_login_comes_along_with_the_users_settings(tmp_path):
    settings = {"opencode.json": "{}", "plugin-accounts.json": "walrus"}
    home = write(tmp_path / "home", {".codex/auth.json": "walrus", ".ssh/id": "walrus"})
    write(home / ".config/opencode", settings)
    for name, target in (("skills", ".codex"), ("AGENTS.md", ".codex/auth.json"), ("tools", ".ssh")):
        (home / ".config/opencode" / name).symlink_to(home / target)
    words = ["run", "--agent", "opencode", "--", "sh", "-c", "ls ~/.config/opencode"]
    assert snap(*words, env={"CODEX_HOME": str(tmp_path / "moved")}).out == "opencode.json\n"


def test_the_users_table_overrides_single_keys(config):
    needs.bubblewrap()
    write(config, {"settings.toml": '[agents.codex]\ncommand = ["codex", "--model", "big"]\ndev = false\n'})
    always = "".join(f"[{word}]" for word in AGENTS["codex"].preset.always)
    assert codex().out == "[--model][big]\n"
    assert codex("fix it").out == f"[--model][big]{always}{HEADLESS}[--][fix it]\n"
    values = snap("policy", "show", "--agent", "codex", "--json").json["values"]
    assert {"key": "workspace.deps", "value": False}.items() <= values[-3].items()
    assert "CODEX_API_KEY" in [item["value"] for item in values]


def test_a_table_that_spells_out_a_headless_command_gets_only_the_prompt(config):
    with open(config / "settings.toml", "a") as settings:
        settings.write('[agents.gemini]\ncommand = ["gemini", "-p"]\n')
    assert snap("run", "--agent", "gemini", "fix it").out == "[-p][fix it]\n"


def test_an_agent_whose_chat_cannot_resume_with_a_prompt_does_that_turn_headless():
    needs.bubblewrap()
    converse = "THEN=mkdir -p ~/.gemini/tmp/host/chats; touch ~/.gemini/tmp/host/chats/one"
    for words, started in (
        (
            ["--agent", "gemini", "--name", "fix", "--env", converse, "fix it"],
            "[--prompt-interactive=fix it]",
        ),
        (["--continue", "fix"], "[--resume=latest]"),
        (["--continue", "fix", "go on"], "[--approval-mode=yolo][--resume=latest][--prompt=go on]"),
    ):
        assert f"\n{started}\r" in finish(on_terminal("run", "--yes", *words))[0]


def test_a_detached_agent_works_headless_and_a_second_one_starts_its_own_conversation():
    needs.bubblewrap()
    then = f"{CONVERSE}; [ -e ~/second ] || until [ -e ~/done ]; do sleep 0.05; done"
    codex("--detach", "--name", "fix", "--env", then, "fix it")
    try:
        snap("exec", "fix", "--", "touch", "/sandbox/second")
        assert snap("exec", "fix", "--prompt", "help").out == f"{HEADLESS}[--][ help]\n"
    finally:
        snap("exec", "fix", "--", "touch", "/sandbox/done", code=None)
    snap("wait", "fix")
    assert f"{HEADLESS}[--][fix it]" in snap("logs", "fix").out


def test_an_agent_that_is_installed_beside_its_real_login_does_not_show_that(provider, tmp_path):
    script = b"#!/bin/sh\ncat $REAL/auth.json $REAL/history.jsonl; echo started\n"
    real = write(tmp_path / "home/.codex", {"auth.json": "secret", "history.jsonl": "secret"})
    for place in ("packages/standalone/releases/1/bin/codex", "bin/codex", "codex"):
        write(real, {place: Executable(script)})
        (tmp_path / "bin/codex").unlink()
        (tmp_path / "bin/codex").symlink_to(real / place)
        output = codex("--env", f"REAL={real}", "fix it").out
        assert output == ("secretsecret" if provider == "local" else "") + "started\n"


def test_an_agent_of_the_users_own_takes_a_prompt_and_words_still_replace_its_command(config):
    with open(config / "settings.toml", "a") as settings:
        settings.write('[agents.mine]\ncommand = ["echo", "said"]\n')
    assert snap("run", "--agent", "mine", "fix it").out == "said fix it\n"
    assert snap("run", "--agent", "mine", "--", "echo", "other").out == "other\n"


def test_a_missing_agent_and_a_misspelt_one_are_named(tmp_path):
    needs.bubblewrap()
    assert "did you mean codex?" in snap("run", "--agent", "codx", code=125).err
    path = {"PATH": f"{tmp_path}/bin"}
    (tmp_path / "bin/codex").unlink()
    (tmp_path / "bin/bwrap").symlink_to(needs.program("bwrap"))
    refusal = codex("fix it", env=path, code=125).err
    assert "cannot start codex: it is not on the PATH\nhint: install Codex first" in refusal


@pytest.mark.parametrize(
    ("agent", "files", "opening"),
    [
        ("codex", {".snapstore/settings.toml": 'agents.codex.command = ["echo"]'}, "be `echo` instead"),
        ("codex", {".snapstore/settings.toml": 'workspace.setup = "env"'}, "setup command"),
        ("codex", {".snapstore/settings.toml": 'sandbox.env = ["OPENAI_BASE_URL=x"]'}, "OPENAI_BASE_URL=x"),
        ("gemini", {".gemini/settings.json": "{}"}, "follow .gemini/settings.json"),
        ("gemini", {".gemini/.env": "A=b"}, "follow .gemini/.env"),
        ("cursor", {".cursor/hooks.json": "{}"}, "follow .cursor/hooks.json"),
    ],
)
def test_a_projects_settings_need_trust_to_get_near_the_login(agent, files, opening, host):
    write(host, files)
    assert opening in snap("run", "--agent", agent, "fix it", code=125).err
    snap("run", "--agent", agent, "--trust", "fix it")


@pytest.mark.parametrize("path", [".gemini/settings.json", ".env"])
def test_settings_from_another_revision_need_trust_of_their_own(path, host):
    commit_all(write(host, {path: "theirs"}))
    write(host, {path: "mine"})
    gemini = ["run", "--agent", "gemini", "fix it"]
    snap(*gemini, "--trust")
    snap(*gemini)
    assert f"follow {path}" in snap(*gemini, "--from", "HEAD", code=125).err
    terminal = on_terminal(*gemini, "--from", "HEAD")
    terminal.expect("Allow that")
    terminal.sendline("n")
    assert finish(terminal)[1] == 125
    assert not snap("ps", "--json").json["runs"]
    assert "fix it" in snap(*gemini, "--from", "HEAD", "--trust").out


def test_an_ignored_file_of_variables_needs_no_trust(host):
    write(host, {".gitignore": ".env\n", ".env": "A=b\n"})
    assert "fix it" in snap("run", "--agent", "gemini", "fix it").out


def test_a_projects_instructions_need_no_trust(host):
    write(host, {".cursor/rules/style.mdc": "x", ".cursorignore": "y", ".gemini/GEMINI.md": "x"})
    for agent in ("cursor", "gemini"):
        snap("run", "--agent", agent, "fix it")


def kinds(*words, **options):
    return [item["kind"] for item in snap("run", "--json", *words, **options).json["notices"]]


def test_a_known_agent_without_its_preset_gets_one_hint(tmp_path):
    needs.bubblewrap()
    assert "`--agent gemini` would give Gemini CLI" in snap("run", "--", tmp_path / "bin/gemini").err
    assert kinds("--", "gemini") == ["agent_without_preset"]
    assert kinds("--env", "GEMINI_API_KEY=x", "--", "gemini") == kinds("--", "true") == []
    assert kinds("--provider", "local", "--", "gemini") == []


def test_an_agent_with_neither_login_nor_key_is_told_how_to_get_one():
    assert "`snap login codex`" in codex("fix it").err
    assert "no_login" not in kinds("--agent", "codex", "fix it", env={"CODEX_API_KEY": "x"})
    assert "no_login" not in kinds("--agent", "codex", "--", "true")


def test_a_typed_command_is_told_the_flag_for_a_sandbox_that_cannot_nest():
    needs.landlock()
    start = ["--provider", "landlock", "--env", "CODEX_API_KEY=x", "--", "codex"]
    assert "give it `--sandbox danger-full-access`" in snap("run", *start).err
    assert kinds(*start, "--sandbox=danger-full-access") == []


def test_root_can_start_bubblewrap_only_where_all_that_it_writes_is_in_the_store(tmp_path, host):
    needs.bubblewrap()
    if os.geteuid() != 0:
        needs.unavailable("only root needs a capability for that")
    nested = ["bwrap", "--unshare-user", "--bind", "/", "/"]
    assert snap("run", "--", *nested, "id", "-u").out == "0\n"
    outside = "touch /usr/new || mount -o remount,rw,bind /usr || head -c0 /etc/shadow || echo held"
    assert snap("run", "--", *nested, "--cap-add", "ALL", "sh", "-c", outside).out == "held\n"
    assert "uid map" in snap("run", "--to", tmp_path / "out", "--", *nested, "true", code=1).err
    assert "danger-full-access" in codex("--to", tmp_path / "other", "--", "resume").out


def test_no_privileged_file_reaches_the_project_or_a_redirected_stream(tmp_path, host):
    needs.bubblewrap()
    script = """
import os, struct
for file in (1, os.open("app.py", os.O_WRONLY | os.O_APPEND), os.open("new", os.O_WRONLY | os.O_CREAT)):
    os.write(file, b"2")
    os.fchmod(file, 0o6755)
    if os.geteuid() == 0:
        os.setxattr(file, "security.capability", struct.pack("<5I", 0x2000001, 1 << 13, 0, 0, 0))
"""
    with open(tmp_path / "output", "wb") as output:
        words = command(["run", "--yes", "--", needs.program("python3"), "-c", script])
        subprocess.run(words, stdin=subprocess.DEVNULL, stdout=output, check=True)
    for path in (tmp_path / "output", host / "app.py", host / "new"):
        assert b"2" in path.read_bytes() and not path.stat().st_mode & 0o6000
        assert "security.capability" not in os.listxattr(path)


def test_a_task_gives_its_agent_a_prompt(tmp_path):
    needs.bubblewrap()
    tasks = [
        {"task_id": "one", "agent": "codex", "prompt": "fix it"},
        {"task_id": "two", "agent": "codex", "prompt": "fix it", "command": ["--model", "big"]},
        {"task_id": "own", "agent": "codex", "prompt": "for the script", "command": ["echo", "alone"]},
    ]
    write(tmp_path, {"plan.json": json.dumps(tasks), "bad.json": json.dumps([tasks[0] | {"prompt": 3}])})
    assert "prompt" in snap("tasks", "add", tmp_path / "bad.json", code=2).err
    snap("tasks", "run", tmp_path / "plan.json")
    one, two, own = (snap("tasks", "log", task["task_id"]).out for task in tasks)
    assert "`snap login codex`" in one and one.endswith(f"{HEADLESS}[--][fix it]\n")
    assert (two.endswith("[--model][big][--][fix it]\n"), own) == (True, "alone\n")


def test_the_library_starts_an_agent_with_a_prompt(project):
    needs.bubblewrap()
    run = project.copy_in(sandbox=SandboxOptions(agent="codex"))
    assert [item.kind for item in run.notices_for()] == ["no_login"]
    with tempfile.TemporaryFile() as output:
        assert run.execute(prompt="fix it", stdout=output).exit_code == 0
        assert os.pread(output.fileno(), 200, 0).decode() == f"{HEADLESS}[--][fix it]\n"
    with pytest.raises(InputError, match="there is no command"):
        project.copy_in(sandbox=SandboxOptions()).execute(prompt="fix it")


def test_no_preset_copies_its_agents_login():
    for preset in (agent.preset for agent in AGENTS.values() if agent.preset.login_file):
        patterns = [pattern + ending for pattern in preset.user_files for ending in ("", "/*")]
        assert not any(fnmatch(preset.login_file, pattern) for pattern in patterns)
