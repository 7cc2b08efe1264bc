"""`.worktreeinclude` comes with the project, so it lends a secret only once the user has allowed that."""

import json
import os

import pytest

from snapstore import InputError, SandboxOptions, TaskBoard
from support.files import Link, write
from support.processes import finish, on_terminal, snap

KEY = "-----BEGIN PRIVATE KEY-----\n"
PROJECT = {".gitignore": ".env*\nlocal\nnode_modules\n", ".worktreeinclude": ".env*\nlocal\n", ".env": "A=1"}
DEPS = SandboxOptions(deps=True)


@pytest.mark.parametrize(
    "files",
    [{".env": "A=1"}, {"local/deep/.env": ""}, {"local/server.pem": KEY}, {".env": Link("a"), "a": "A=1"}],
)
def test_a_secret_is_lent_only_with_trust(project, host, files):
    write(host, {name: PROJECT[name] for name in (".gitignore", ".worktreeinclude")} | files)
    secret = next(iter(files))
    with pytest.raises(InputError, match=f"worktreeinclude would .* get the ignored file {secret}"):
        project.copy_in(deps=True)
    assert not project.runs(all=True) and not project.policy().untrusted
    assert not (project.copy_in().workspace / secret).exists()
    project.trust(project.policy(DEPS))
    run = project.copy_in(deps=True)
    assert (run.workspace / secret).exists() and [item.path for item in run.copied_in.secrets] == [secret]


def test_trust_covers_only_the_files_that_were_named(project, host):
    write(host, PROJECT)
    project.trust(project.policy(DEPS))
    run = project.copy_in(deps=True, name="first")
    write(host, {".env.production": ""})
    for options in ({"deps": True}, {"fork": "first"}):
        run.copy_out()
        with pytest.raises(InputError, match=r"\.env\.production") as refusal:
            project.copy_in(**options)
    assert "`--with .env.production`" in refusal.value.command_hint
    assert (project.copy_in(deps=True, with_paths=[".env.production"]).workspace / ".env.production").exists()


def test_other_files_and_dependencies_need_no_trust(project, host):
    files = {"local/notes": "", ".env.example": "", "node_modules/a/test.key": KEY}
    write(host, {".gitignore": PROJECT[".gitignore"], ".worktreeinclude": "*\n", **files})
    assert not project.policy(DEPS).untrusted
    workspace = project.copy_in(deps=True).workspace
    assert all((workspace / path).exists() for path in files)


@pytest.mark.parametrize("words", [["in"], ["run", "--provider", "local", "--", "test", "-f", ".env"]])
def test_the_flag_gives_trust(host, words):
    write(host, PROJECT)
    assert "--trust" in snap(words[0], "--dev", *words[1:], cwd=host, code=None).err
    assert "get the ignored file .env" in snap(words[0], "--dev", "--trust", *words[1:], cwd=host).err
    snap(words[0], "--dev", *words[1:], cwd=host)


def test_the_flag_gives_trust_to_a_fork_that_inherits_the_lending(host):
    write(host, PROJECT)
    snap("in", "--dev", "--trust", "--name", "first", cwd=host)
    snap("out", "first", cwd=host)
    write(host, {".env.production": ""})
    snap("in", "--fork", "first", cwd=host, code=2)
    assert ".env.production" in snap("in", "--fork", "first", "--trust", cwd=host).err


def test_a_task_needs_trust_too(project, host, tmp_path):
    write(host, PROJECT)
    sandbox = {"provider": "local", "dev": True}
    tasks = [{"task_id": "a", "command": ["test", "-f", ".env"], "sandbox": sandbox}]
    plan = write(tmp_path, {"plan.json": json.dumps(tasks)}) / "plan.json"
    refused = snap("tasks", "run", plan, cwd=host, code=None)
    assert refused.code != 0 and "get the ignored file .env" in refused.out + refused.err
    snap("tasks", "run", "--trust", cwd=host)
    assert [task.status for task in TaskBoard(project).status().tasks] == ["completed"]


def test_yes_to_lending_leads_to_the_question_of_trust(host):
    write(host, PROJECT | {"node_modules/a": ""})
    started = on_terminal("run", "--keep", "--provider", "local", "--", "cat", ".env", cwd=host)
    for question in ("Lend them", r"get the ignored file \.env.*Allow that"):
        started.expect(question)
        started.sendline("y")
    output, code = finish(started)
    assert "A=1" in output and code == 0


def test_a_worktree_for_an_agent_names_the_command_that_gives_trust(host):
    write(host, PROJECT)
    event = json.dumps({"hook_event_name": "WorktreeCreate", "name": "w", "cwd": str(host)}).encode()
    assert "snap policy show --dev --trust" in snap("hook", "run", input=event).err
    snap("policy", "show", "--dev", "--trust", cwd=host)
    assert os.path.exists(os.path.join(snap("hook", "run", input=event).out.strip(), ".env"))
