"""`landlock` and `seatbelt`, which mount nothing. On a Mac, these tests run under `seatbelt`."""

import json
import os
import subprocess
import sys

import pytest

from snapstore import InputError, MachineError, SandboxOptions
from snapstore.sandbox.policy.loading import Places
from snapstore.sandbox.policy.merging import merge
from snapstore.sandbox.policy.model import Layers
from snapstore.sandbox.process.supervision import Launch
from snapstore.sandbox.providers import rulesets, seatbelt
from snapstore.sandbox.providers.confined import Limits
from snapstore.sandbox.providers.interface import Job, SandboxPaths
from support import needs
from support.files import Executable, Link, read, write
from support.git_runs import subjects
from support.processes import command, commit_all, finish, on_terminal, snap

PROVIDER = "seatbelt" if sys.platform == "darwin" else "landlock"
NO_PROVIDER = {"PATH": "/nowhere", "SNAPSTORE_LANDLOCK_ABI": "0"}
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux")


@pytest.fixture
def confined(host, config):
    if PROVIDER == "landlock":
        needs.landlock()
    write(config, {"settings.toml": f'sandbox.provider = "{PROVIDER}"'})
    return write(host, {"file": "canary\n"})


def sh(folder, script, *flags, **options):
    return snap("run", *flags, "--", "sh", "-ec", script, cwd=folder, **options)


def working(folder, *scripts, flags=()):
    loop = 'for script; do if sh -c "$script" >/dev/null 2>&1; then echo yes; else echo no; fi; done'
    done = snap("run", *flags, "--", "sh", "-c", loop, "sh", *scripts, cwd=folder)
    return [word == "yes" for word in done.out.split()]


@pytest.mark.parametrize("network", [[], ["--network", "block"], ["--allow-host", "example.com"]])
def test_policy_check_passes_and_says_what_is_not_stopped(confined, network):
    if PROVIDER == "seatbelt" and "--allow-host" in network:
        assert "cannot enforce a list of hosts" in snap("policy", "check", *network, cwd=confined, code=2).err
        return
    report = snap("policy", "check", *network, "--json", cwd=confined).json
    assert report["ok"] and {check["observed"] for check in report["checks"]} == {"allowed", "refused"}
    assert any("whether any path exists" in phrase for phrase in report["not_stopped"])


def test_exit_codes_variables_and_streams(confined, tmp_path):
    sh(confined, "exit 7", code=7)
    sh(confined, "kill -TERM $$", code=143)
    assert "cannot start ./file" in snap("run", "--", "./file", cwd=confined, code=125).err
    script = 'echo "$HOME:${TOKEN-}" > /dev/stdout; cat /dev/stdin >> /dev/stdout; touch "$TMPDIR/left"'
    with open(tmp_path / "out", "w") as out, open(confined / "file") as given:
        variables = {**os.environ, "TOKEN": "secret"}
        subprocess.run(
            command(["run", "--", "sh", "-ec", script]),
            cwd=confined,
            stdin=given,
            stdout=out,
            env=variables,
            check=True,
        )
    home, rest = (tmp_path / "out").read_text().split(":")
    assert home.startswith(str(tmp_path / "store")) and rest == "\ncanary\n"
    assert not list((tmp_path / "store").rglob("left"))


def test_a_writable_path_around_them_opens_neither_project_nor_store_nor_settings(confined, config, tmp_path):
    write(tmp_path, {"open/file": "", "fixed/file": ""})
    rules = {"additionalReadwritePaths": [str(tmp_path)], "additionalReadonlyPaths": [f"{tmp_path}/fixed"]}
    write(config, {"sandbox.json": json.dumps(rules)})
    allowed = [f"touch {tmp_path}/open/new", f"cat {tmp_path}/fixed/file", "touch new"]
    refused = [
        f"echo x >> {place}"
        for place in (confined / "file", config / "settings.toml", tmp_path / "fixed/file")
    ]
    refused += [
        f"cat {tmp_path}/store/snapstore.json",
        f"mv {confined} {tmp_path}/open/",
        f"mv {tmp_path}/home {tmp_path}/open/",
    ]
    assert working(confined, *allowed, *refused) == [True] * 3 + [False] * 6


@pytest.mark.parametrize("provider", [PROVIDER, "bwrap"])
def test_a_writable_home_does_not_open_cursors_settings(confined, config, tmp_path, provider):
    if provider == "bwrap":
        needs.bubblewrap()
    home, flags = write(tmp_path / "home", {"open/file": ""}), ["--provider", provider]
    write(config, {"sandbox.json": '{"additionalReadwritePaths": ["~"]}'})
    assert working(confined, f"touch {home}/open/new", flags=flags) == [True]
    assert not (home / ".cursor").exists()
    cursor = write(home / ".cursor", {"sandbox.json": "{}", "other": ""})
    scripts = [f"echo >> {cursor}/{name}" for name in ("other", "sandbox.json")]
    scripts += [f"rm {cursor}/sandbox.json", f"mv {cursor} {home}/open/"]
    assert working(confined, *scripts, flags=flags) == [True, False, False, False]


@on_linux
def test_java_finds_its_temporary_folder_and_its_home(confined, tmp_path):
    needs.program("javac")
    source = """class A { public static void main(String[] words) throws Exception {
        java.io.File.createTempFile("own", "");
        java.io.File.createTempFile("own", "", new java.io.File(System.getProperty("user.home")));
    } }"""
    write(confined, {"A.java": source})
    sh(confined, 'java A.java; ls "$TMPDIR"/own* ~/own*', env={"SNAPSTORE_DIR": str(tmp_path / "Al's store")})


def test_rustups_toolchains_come_with_any_run_that_has_rustup_on_its_path(confined, tmp_path):
    write(tmp_path, {"home/.rustup/settings.toml": "", "bin/rustup": Executable(b"#!/bin/sh\n")})
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "RUSTUP_HOME": ""}
    script = f'cat {tmp_path}/home/.rustup/settings.toml; test -d "$RUSTUP_HOME"'
    sh(confined, script, env=variables)
    sh(confined, f"set -e; {script}", env=variables | {"PATH": "/usr/bin:/bin"}, code=1)


@on_linux
def test_a_process_that_forbids_tracing_can_signal_only_its_own(confined):
    script = """
import ctypes, os
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
os.kill(os.getpid(), 0)
try:
    os.kill(os.getppid(), 0)
except PermissionError:
    print("refused")"""
    words = ["run", "--", sys.executable, "-c", script]
    assert snap(*words, cwd=confined, env={"SNAPSTORE_LANDLOCK_ABI": "4"}, ordinary=True).out == "refused\n"


def test_a_ban_on_temporary_files_and_the_build_cache(confined, config):
    write(config, {"sandbox.json": '{"disableTmpWrite": true, "enableSharedBuildCache": true}'})
    assert working(confined, 'touch "$TMPDIR/x"', 'mkdir "$PIP_CACHE_DIR"') == [False, True]


@pytest.mark.parametrize("rules", [{"type": "workspace_readonly"}, {"additionalReadonlyPaths": ["../home"]}])
def test_what_needs_a_mount_is_refused(confined, config, rules):
    write(config, {"sandbox.json": json.dumps(rules)})
    assert f"{PROVIDER} cannot enforce" in sh(confined, "true", code=125).err


def test_a_workspace_that_was_replaced_by_a_link_opens_nothing(confined, tmp_path):
    secret = write(tmp_path / "private", {"secret": "secret"})
    sh(
        confined,
        f'cd ..; mv "$SNAPSTORE_WORKSPACE" gone; ln -s {secret} "$SNAPSTORE_WORKSPACE"',
        "--keep",
        code=2,
    )
    assert snap("exec", "--", "cat", "secret", cwd=confined, code=125).out == ""


def test_dev_lends_dependencies_and_git_and_the_originals_stay(confined):
    files = {
        ".gitignore": "node_modules\n",
        "node_modules/tool": Executable(f"#!/bin/sh\ncat {confined}/file\n".encode()),
    }
    commit_all(write(confined, files | {"node_modules/.bin/tool": Link("../tool")}))
    before = read(confined / "node_modules")
    script = "echo new > file; git commit -qam New; git log --format=%s; touch node_modules/more"
    assert sh(confined, script, "--dev", "--branch", "x").out == "New\nfirst\n"
    assert subjects(confined, "x") == ["New", "first"] and read(confined / "node_modules") == before


def test_it_has_a_terminal_of_its_own_with_ctrl_c(confined):
    script = (
        "trap 'echo caught; exit 5' INT; echo ready > /dev/tty; read word; echo got $word; sleep 60 & wait"
    )
    terminal = on_terminal("run", "--yes", "--", "sh", "-c", script, cwd=confined)
    terminal.expect("ready")
    terminal.sendline("this")
    terminal.expect("got this")
    terminal.sendintr()
    output, code = finish(terminal)
    assert "caught" in output and code == 5


@on_linux
def test_it_refuses_to_run_where_another_sandbox_answers_system_calls(confined):
    sh(confined, "true")
    outer = """
import os, sys
from snapstore.sandbox.providers import seccomp
from snapstore.sandbox.supervisor import kernel
nothing = seccomp.asking_for(internet_sockets=False, folder_removals=False)
os.set_inheritable(kernel.add_filter(nothing, listens=True), True)
os.execv(sys.argv[1], sys.argv[1:])"""
    words = [sys.executable, "-c", outer, *command(["run", "--", "cat", "file"])]
    done = subprocess.run(words, cwd=confined, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (125, "") and "already answers its system calls" in done.stderr


class TestProof:
    def test_it_is_remembered_for_each_version(self, confined, tmp_path):
        proofs = tmp_path / "home/.cache/snapstore/proofs"
        sh(confined, "true")
        [first] = proofs.iterdir()
        made = first.stat().st_mtime_ns
        sh(confined, "true")
        assert first.stat().st_mtime_ns == made
        if rulesets.abi() > 2:
            sh(confined, "true", env={"SNAPSTORE_LANDLOCK_ABI": "2"})
            assert len(list(proofs.iterdir())) == 2

    @on_linux
    def test_a_landlock_that_lets_too_much_through_is_refused(self, confined, project, monkeypatch, tmp_path):
        allow = rulesets.Ruleset.allow
        monkeypatch.setattr(
            rulesets.Ruleset, "allow", lambda self, *_, **__: allow(self, ["/"], rulesets.WRITE)
        )
        assert "a command could write" in str(self.refusal(project, "landlock"))
        assert not (tmp_path / "home/.cache/snapstore/proofs").exists()

    @pytest.mark.parametrize(
        ("body", "cause"), [('shift 3; exec "$@"', "a command could "), ("exit 65", "no command could")]
    )
    def test_a_seatbelt_that_confines_nothing_or_fails_is_refused(
        self, project, monkeypatch, tmp_path, body, cause
    ):
        write(tmp_path, {"sandbox-exec": Executable(f"#!/bin/sh\n{body}\n".encode())})
        monkeypatch.setattr(seatbelt, "PROGRAM", str(tmp_path / "sandbox-exec"))
        assert cause in self.refusal(project, "seatbelt").message

    def refusal(self, project, provider):
        with pytest.raises(MachineError) as raised:
            project.copy_in(sandbox=SandboxOptions(provider=provider))
        return raised.value


def test_the_seatbelt_profile_quotes_paths_and_puts_the_innermost_rule_last():
    odd = '/w/a") (allow default) \\'
    access = {"/w/store/home": "write", "/w": "write", "/w/store": "none", odd: "read"}
    paths = SandboxPaths("/w/store/home/p", "/w/store/home", "", Places("/p", "/w/store"))
    job = Job("run", Launch(["true"]), merge(Layers(), SandboxOptions(network="block")), paths)
    rules = list(seatbelt.profile(Limits(job, access, "/scratch"), []))
    assert [rule for rule in rules if "file-write* (subpath" in rule] == [
        '(allow file-write* (subpath "/w"))',
        '(deny file-write* (subpath "/w/store"))',
        '(deny file-write* (subpath "/w/a\\") (allow default) \\\\"))',
        '(allow file-write* (subpath "/w/store/home"))',
    ]
    assert '(deny file-write-unlink (literal "/w"))' in rules and not any(
        "remote ip" in rule for rule in rules
    )


@on_linux
class TestDefault:
    @pytest.fixture(autouse=True)
    def no_provider_named(self, config):
        (config / "settings.toml").unlink(missing_ok=True)

    def test_with_nothing_that_isolates_a_run_is_refused_with_the_remedies(self, host):
        done = snap("run", "--json", "--", "/bin/touch", host / "ran", cwd=host, env=NO_PROVIDER, code=125)
        assert done.json["error"]["kind"] == "unenforceable" and read(host) == {}
        for remedy in ("apt install bubblewrap", "Linux 5.19", "--provider docker", "--provider local"):
            assert remedy in done.json["error"]["hint"]
        assert "no run can start" in snap("policy", "show", cwd=host, env=NO_PROVIDER).err
        snap("run", "--provider", "local", "--", "/bin/sh", "-c", ":", cwd=host, env=NO_PROVIDER)

    def test_the_library_refuses_too(self, project, monkeypatch):
        for name, value in NO_PROVIDER.items():
            monkeypatch.setenv(name, value)
        with pytest.raises(InputError, match="nothing here can isolate"):
            project.copy_in().execute(["/bin/true"])

    def test_a_project_cannot_choose_local_even_when_trusted(self, host, config):
        write(host, {".snapstore/settings.toml": 'sandbox.provider = "local"'})
        assert "cannot choose to run without" in snap("run", "--trust", "--", "true", cwd=host, code=125).err
        write(host, {".snapstore/settings.toml": "", ".snapstore/sandbox.json": '{"type": "insecure_none"}'})
        snap("run", "--trust", "--", "/bin/true", cwd=host, env=NO_PROVIDER, code=125)
        write(config, {"settings.toml": 'sandbox.provider = "local"'})
        snap("run", "--trust", "--", "/bin/true", cwd=host, env=NO_PROVIDER)
