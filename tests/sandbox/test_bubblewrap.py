import os
import signal
import subprocess
import sys

import pytest

from support import needs
from support.files import Executable, Link, read, write
from support.processes import command, snap

pytestmark = pytest.mark.slow


def test_the_workspace_is_in_reach_and_the_rest_of_the_machine_is_not(box, tmp_path):
    write(tmp_path, {"other/file": "canary", "home/file": "canary"})
    box.snap("snapshot", tmp_path / "other")
    outside = [
        box.host / "file",
        tmp_path / "store/snapstore.json",
        tmp_path / "other/file",
        tmp_path / "home/file",
    ]
    assert box.works("cat file", *(f"cat {path}" for path in outside)) == [True] + [False] * 4
    targets = [*outside, "/new", "/usr/new", "/etc/new", "/dev/new"]
    assert box.works("echo x >> file", *(f"echo x >> {path}" for path in targets)) == [True] + [False] * 8
    assert (box.host / "file").read_text() == "canary\n"
    # Root keeps only CAP_SETFCAP.
    rights = "0" * 8 + ("80000000" if os.geteuid() == 0 and not box.ordinary else "0" * 8)
    assert box.works("cat /etc/passwd", f"grep -q '^CapEff:.{rights}$' /proc/self/status") == [True, True]
    assert box.works("kill -0 $$", f"kill -0 {os.getpid()}") == [True, False]


def test_root_does_not_bring_its_files_along(host, config):
    if os.geteuid() != 0:
        needs.unavailable("only root owns /etc/shadow")
    snap("run", "--", "sh", "-c", "test -r /etc/passwd && ! head -c0 /etc/shadow", cwd=host)


def test_the_layout_and_the_variables(box):
    script = 'echo "$PWD $HOME $SNAPSTORE_SANDBOX_ROOT $SNAPSTORE_RUN $LANG [$SECRET] $PASSED $GIVEN"'
    script += "; cat /proc/1/environ"
    flags = ["--name", "r", "--env", "PASSED", "--env", "GIVEN=a b"]
    result = box.sh(script, flags=flags, env={"SECRET": "canary", "PASSED": "yes", "LANG": "C"})
    assert (
        result.out.startswith("/sandbox/host /sandbox /sandbox r C [] yes a b\n")
        and "canary" not in result.out
    )
    assert "provider bwrap: writes stay in the workspace, network open" in result.err


def test_the_home_stays_out_of_the_diff_and_out_of_the_next_run(box):
    done = box.sh("echo kept > ~/.history; echo x > new", flags=["--json"]).json
    assert (done["provider"], [change["path"] for change in done["changes"]]) == ("bwrap", ["new"])
    assert box.works("cat ~/.history") == [False]


def test_a_read_only_workspace(box, tmp_path):
    box.policy(type="workspace_readonly", additionalReadwritePaths=[str(tmp_path / "home")])
    scripts = ["cat file", "touch /tmp/x", "echo x >> file", "touch new", f"touch {tmp_path}/home/new"]
    assert box.works(*scripts) == [True, True, False, False, False]


def test_insecure_none_opens_the_machine_but_under_bwrap_not_the_project_or_the_store(box, tmp_path):
    box.policy(type="insecure_none")
    scripts = [f"touch {tmp_path}/new", f"touch {box.host}/new", f"cat {tmp_path}/store/snapstore.json"]
    assert box.works(*scripts, flags=["--provider", "bwrap"]) == [True, False, False]
    assert box.works(*scripts) == [True, True, True]


def test_extra_paths(box, tmp_path):
    write(tmp_path, {"ro/file": "", "rw/file": "", "home/notes": "", "near/file": "", "link": Link("ro")})
    write(box.host, {".gitignore": "data/\n", "data/sets/big": ""})
    box.policy(
        additionalReadonlyPaths=[str(tmp_path / "link"), "~/notes", "../near", "data/sets", "/no/such/path"],
        additionalReadwritePaths=[str(tmp_path / "rw")],
    )
    readable = [
        tmp_path / "link/file",
        tmp_path / "home/notes",
        "../near/file",
        "data/sets/big",
        tmp_path / "rw/file",
    ]
    assert box.works(*(f"cat {path}" for path in readable)) == [True] * 5
    assert box.works(*(f"echo x >> {path}" for path in readable)) == [False] * 4 + [True]
    assert (tmp_path / "rw/file").read_text() == "x\n"


def test_a_mount_point_in_the_workspace_is_no_change(box):
    write(box.host, {"big/data": "canary"})
    done = box.sh("cat big/data", flags=["--json", "--exclude", "data", "--ro", "big/data"])
    assert "canary" in done.err and done.json["changes"] == []


def test_a_writable_path_around_them_opens_neither_project_nor_store_nor_settings(box, tmp_path):
    box.policy(
        additionalReadwritePaths=[str(tmp_path), str(box.host / "file"), str(tmp_path / "store/packs")]
    )
    scripts = [
        f"touch {tmp_path}/new && cat {box.host}/file",
        f"echo x >> {box.host}/file",
        f"mv {box.host} {tmp_path}/moved",
        f"ls {tmp_path}/store/packs",
        f"touch {tmp_path}/store/new",
        f"echo x >> {box.config}/sandbox.json",
        f"mv {box.config.parent} {tmp_path}/moved",
    ]
    assert box.works(*scripts) == [True] + [False] * 6


def test_a_writable_path_cannot_make_or_redirect_the_settings(box, tmp_path):
    box.config.rmdir()
    write(box.host, {".snapstore/sandbox.json": '{"additionalReadwritePaths": ["~/.config", "~/dots"]}'})
    write(tmp_path, {"home/dots/settings": ""})
    scripts = [f"touch {box.config.parent}/other", f"mkdir -p {box.config}; touch {box.config}/sandbox.json"]
    assert box.works(*scripts, flags=["--trust"]) == [True, False]
    (box.config / "settings.toml").symlink_to(tmp_path / "home/dots/settings")
    assert box.works(f"touch {tmp_path}/home/dots/other", f"echo >> {tmp_path}/home/dots/settings") == [
        True,
        False,
    ]
    box.config.rename(tmp_path / "real")
    box.config.symlink_to(tmp_path / "real")
    assert "a link to the settings" in box.sh("true", code=125).err


def test_a_read_only_path_stays_so_however_a_writable_one_is_spelled(box, tmp_path):
    write(
        tmp_path, {"lib/sub/file": "", "elsewhere/file": "", "host/data": Link(str(tmp_path / "elsewhere"))}
    )
    box.policy(additionalReadwritePaths=["../lib", ".", "file"])
    scripts = ["touch ../lib/new file && cat data/file", "touch ../lib/sub/new"]
    assert box.works(*scripts, flags=["--ro", tmp_path / "lib/sub", "--ro", "data"]) == [True, False]
    assert box.works("mktemp", "touch ../lib/new", flags=["--ro", "/", "--ro", "../lib"]) == [True, False]


def test_temporary_folders_are_private_or_not_writable(box):
    scripts = [f"touch {folder}/snapstore-test-canary" for folder in ("/tmp", "/var/tmp", "/dev/shm")]
    assert box.works(*scripts) == [True] * 3 and not os.path.exists("/tmp/snapstore-test-canary")
    box.policy(disableTmpWrite=True)
    assert box.works(*scripts, "touch new") == [False] * 3 + [True]


def test_temporary_files_are_on_the_stores_disk_and_go_with_the_command(box, tmp_path):
    devices = box.sh(
        "touch /tmp/left /var/tmp/left; stat -c %d /tmp /var/tmp . /dev/shm", flags=["--keep"]
    ).out.split()
    assert devices[0] == devices[1] == devices[2] != devices[3] and not list(
        (tmp_path / "store").rglob("left")
    )


def test_the_build_cache_outlives_a_fresh_sandbox(box):
    fresh = ["--isolation", "fresh"]
    box.policy(enableSharedBuildCache=True)
    box.sh('mkdir "$PIP_CACHE_DIR" && echo wheel > "$PIP_CACHE_DIR/x"', flags=fresh)
    cached = box.sh('echo "$PIP_CACHE_DIR/x"; cat "$PIP_CACHE_DIR/x"', flags=fresh).out.split()
    assert cached[1] == "wheel"
    box.policy()
    assert box.works(f"cat {cached[0]}", flags=fresh) == [False]


def test_protected_paths_are_read_only(box):
    protected = [
        ".snapignore",
        ".vscode/tasks.json",
        "sub/deep/.idea/x",
        ".cursor/mcp.json",
        "a.code-workspace",
    ]
    write(box.host, dict.fromkeys([*protected, ".cursor/rules.md"], ""))
    moves = ["mv .cursor moved", "mv sub/deep/.idea moved", "rm .snapignore", "touch .vscode/new"]
    assert box.works(*(f"echo x >> {path}" for path in protected), *moves) == [False] * 9
    write(box.host, {".mcp.json": ""})
    assert box.works("echo x >> .cursor/rules.md", "touch sub/new", "echo x >> .mcp.json") == [
        True,
        True,
        False,
    ]


def test_a_folder_with_a_protected_path_can_be_renamed_and_that_path_stays_read_only(box):
    write(box.host, {"web/.vscode/tasks.json": "", "web/app.js": "app"})
    scripts = ["mv web frontend", "echo x >> frontend/.vscode/tasks.json"]
    assert box.works(*scripts) == [True, False]
    box.snap("apply", "--yes", code=4)
    assert read(box.host).keys() == {"file", "web/.vscode/tasks.json", "frontend/app.js"}


def test_links_that_a_command_left_lead_no_later_mount_or_copy_out_of_the_sandbox(box, tmp_path):
    write(
        tmp_path, {"secret/key": "canary", "home/.config/tool/login": "", "host/.vscode/x": "", "near/x": ""}
    )
    workspace = box.snap("in").out.strip()
    os.rename(f"{workspace}/.vscode", f"{workspace}/old")
    write(
        workspace, {".vscode": Link(str(tmp_path / "secret")), "../.config": Link(str(tmp_path / "secret"))}
    )
    write(workspace, {"script": Executable(f"#!{tmp_path}/secret/key\n".encode()), "../near": Link("/usr")})
    (tmp_path / "secret/key").chmod(0o755)
    box.snap(
        "exec", "--home-copy", "~/.config/tool", "--", "sh", "-c", "! cat .vscode/key && ls ~/.config/tool"
    )
    assert "could not run it" in box.snap("exec", "--", "./script", code=125).err
    assert "is in the way" in box.snap("exec", "--ro", "../near", "--", "true", code=125).err
    assert list(read(tmp_path / "secret")) == ["key"]


@pytest.mark.parametrize("provider", ["bwrap", "local"])
def test_a_home_copy_is_private_lasts_for_its_run_and_never_comes_back(box, tmp_path, provider):
    write(tmp_path, {"home/dots/login": "first\n", "home/.config/tool/login": Link("../../dots/login")})
    flags = ["--provider", provider, "--home-copy", tmp_path / "home/.config/tool", "--keep"]
    assert (
        box.sh("cat ~/.config/tool/login; echo renewed > ~/.config/tool/login", flags=flags).out == "first\n"
    )
    assert box.snap("exec", "--", "sh", "-c", "cat ~/.config/tool/login").out == "renewed\n"
    box.snap("stop", "--yes")
    assert (tmp_path / "home/.config/tool/login").read_text() == "first\n"
    assert box.works("test -d ~", "test -e ~/.config") == [True, False]


def test_a_folder_of_the_callers_can_be_the_workspace(box, tmp_path):
    assert box.sh("touch new ~/x; pwd", flags=["--to", tmp_path / "box"]).out == "/sandbox/box\n"
    assert sorted(read(tmp_path / "box")) == ["file", "new"]


def test_a_store_or_a_home_on_the_path_stays_hidden(box, tmp_path):
    write(tmp_path, {"home/file": "", "home/bin/tool": Executable(b"#!/bin/sh\n")})
    path = f"{tmp_path}:{tmp_path}/home:{tmp_path}/home/bin:{tmp_path}/store:{box.host}:{os.environ['PATH']}"
    hidden = [tmp_path / "home/file", tmp_path / "store/snapstore.json", box.host / "file"]
    assert box.works("tool", *(f"cat {item}" for item in hidden), env={"PATH": path}) == [
        True,
        False,
        False,
        False,
    ]


def test_exit_codes_and_commands_that_never_start(box):
    write(box.host, {"broken": Executable(b"#!/no/such/shell\n")})
    box.sh("exit 1", code=1)
    box.sh("exit 127", code=127)
    box.sh("kill -TERM $$", code=128 + signal.SIGTERM)
    for program in ("no-such-program", "./broken", "./file"):
        assert f"cannot start {program}" in box.snap("run", "--", program, code=125).err


def test_a_time_out_lets_the_command_finish_its_work(box):
    script = "trap 'echo saved > file; exit' TERM; sleep 60 & wait"
    done = box.sh(script, flags=["--json", "--timeout", "2s"], code=124)
    assert [change["path"] for change in done.json["changes"]] == ["file"]


DAEMON = "(trap '' TERM HUP; exec setsid sleep 600) & echo ready;"


def start(host, script):
    """The pipe ends only when the last process that has it does."""
    process = subprocess.Popen(command(["run", "--", "sh", "-c", script]), cwd=host, stdout=subprocess.PIPE)
    assert process.stdout.readline() == b"ready\n"
    return process


@pytest.mark.parametrize("ending", ["exit", "stop", "kill"])
@pytest.mark.parametrize("provider", ["bwrap", "landlock"])
def test_no_process_outlives_the_run(host, config, ending, provider):
    needs.bubblewrap() if provider == "bwrap" else needs.landlock()
    write(config, {"settings.toml": f'sandbox.provider = "{provider}"'})
    write(host, {"file": ""})
    process = start(host, "trap 'touch saved; exit' TERM;" + DAEMON + ("" if ending == "exit" else "wait"))
    if ending == "stop":
        assert [change["path"] for change in snap("stop", "--yes", "--json", cwd=host).json["changes"]] == [
            "saved"
        ]
    elif ending == "kill":
        process.kill()
    assert process.communicate(timeout=60)[0] == b""


def test_name_lookup_works_where_resolv_conf_is_a_link(host, config, tmp_path):
    needs.bubblewrap()
    write(tmp_path, {"run/resolve/stub.conf": "nameserver 127.0.0.53\n", "run/other": ""})
    copied = [f"/etc/{name}" for name in ("hosts", "nsswitch.conf", "passwd", "alternatives")]
    shown = [word for path in copied for word in ("--ro-bind-try", path, path)]
    etc = ["--tmpfs", "/etc", *shown, "--symlink", f"..{tmp_path}/run/resolve/stub.conf", "/etc/resolv.conf"]
    script = f"cat /etc/resolv.conf && getent hosts localhost >/dev/null && ! test -e {tmp_path}/run/other"
    machine = ["bwrap", "--dev-bind", "/", "/", *etc]
    done = subprocess.run(
        [*machine, *command(["run", "--", "sh", "-c", script])], cwd=host, capture_output=True
    )
    assert (done.returncode, done.stdout) == (0, b"nameserver 127.0.0.53\n"), done.stderr


def test_the_library_isolates_too(project, host, config):
    needs.bubblewrap()
    run = project.copy_in()
    probe = f"import os, sys; sys.exit(os.path.exists({str(host)!r}) or os.environ['A'] != 'b')"
    assert run.execute([sys.executable, "-c", probe], env={"A": "b"}).exit_code == 0
    assert run.info().provider == "bwrap"
