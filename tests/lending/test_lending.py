"""`--deps`, `--with` and `--setup`."""

import os
import random
import shutil

import pytest

from snapstore import InputError, SandboxOptions, Store
from snapstore.sandbox.providers import overlays
from support import needs
from support.files import Executable, Link, disk_usage, let_clock_move, read, stats, write
from support.processes import commit_all, finish, on_terminal, snap

PROJECT = {
    ".gitignore": "node_modules\n.env*\n*.log\nbuild\n",
    "app.js": "app\n",
    ".env": "TOKEN=1\n",
    "node_modules/left/index.js": "left 1\n",
    "node_modules/gone/index.js": "gone\n",
    "packages/a/package.json": "{}",
    "packages/a/node_modules/left/index.js": "left 2\n",
    "tools/py/.gitignore": "*\n",
    "tools/py/pyvenv.cfg": "",
    "tools/py/bin/tool": "tool\n",
}
DEPENDENCIES = ["node_modules", "packages/a/node_modules", "tools/py"]


def lent(run):
    return {item.path: item.how for item in run.copied_in.lent}


def sh(run, script):
    return run.execute(["sh", "-ec", script]).exit_code


@pytest.mark.slow
def test_lent_folders_are_private_last_for_their_run_and_never_come_back(runner, host):
    write(host, PROJECT)
    before = read(host), stats(host)
    script = """
        cat node_modules/left/index.js packages/a/node_modules/left/index.js tools/py/bin/tool >&2
        test ! -e .env
        echo changed > node_modules/left/index.js; rm -r node_modules/gone; echo new > tools/py/new
        echo edit >> app.js; pwd >&2"""
    first = runner.sh(script, "--deps", "--keep", "--json")
    how = "overlay" if runner.provider == "bwrap" else "copy"
    assert first.json["lent"] == [{"path": path, "how": how} for path in DEPENDENCIES]
    assert "left 1\nleft 2\ntool\n" in first.err and (f"\n{host}\n" in first.err) == (how == "overlay")
    assert [change["path"] for change in first.json["changes"]] == ["app.js"] and first.json["skipped"] == []
    assert "left out: .env (8 B)\n" in first.err

    look = "cat node_modules/left/index.js; ls node_modules tools/py"
    assert runner.snap("exec", "--", "sh", "-c", look).out.split()[:3] == ["changed", "node_modules:", "left"]
    runner.snap("stop", "--yes")
    again = runner.sh(look, "--deps")
    assert "reused" in again.err and "left 1" in again.out and "gone" in again.out and "new" not in again.out
    assert runner.sh("find . -type f | sort").out.split() == [
        "./.gitignore",
        "./app.js",
        "./packages/a/package.json",
    ]
    assert (read(host), stats(host)) == before


def test_without_the_flag_a_run_gets_a_hint_and_nothing_else(host):
    commit_all(write(host, PROJECT))
    result = snap("run", "--", "ls", "-A", cwd=host)
    assert result.out.split() == [".gitignore", "app.js", "packages"]
    assert (
        "lacks node_modules, the Git repository, tools/py and packages/a/node_modules; `--dev`" in result.err
    )
    assert "--dev" not in snap("run", "--no-dev", "--", "true", cwd=host).err


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_terminal_is_asked_once(host, answer):
    write(host, PROJECT)
    terminal = on_terminal("run", "--keep", "--", "test", "-d", "node_modules", cwd=host)
    terminal.expect_exact("later runs? [y/N]")
    terminal.sendline(answer)
    assert finish(terminal)[1] == (answer == "n")
    output, code = finish(on_terminal("run", "--keep", "--", "test", "-d", "node_modules", cwd=host))
    assert code == (answer == "n") and "[y/N]" not in output and "lacks" not in output
    snap("run", "--no-git", "--", "test", "-d", "node_modules", cwd=host, code=int(answer == "n"))
    snap("run", "--no-dev", "--", "test", "!", "-d", "node_modules", cwd=host)


def test_the_library_follows_the_saved_answer_where_a_command_is_to_run(project, host):
    write(host, PROJECT)
    project.remember_dev_answer(True)
    assert lent(project.copy_in(sandbox=SandboxOptions())).keys() == set(DEPENDENCIES)
    assert {item.path for item in project.preview_copy_in(sandbox=SandboxOptions()).lent} == set(DEPENDENCIES)
    assert not lent(project.copy_in(sandbox=SandboxOptions(deps=False)))
    assert not lent(project.copy_in())


def test_patterns_and_the_projects_own_list_choose_further_paths(project, host):
    extra = {".env.local": "", "packages/a/.env": "", "build/keys/a.pem": "", "build/big": "", "x.log": ""}
    write(host, PROJECT | extra)
    assert lent(project.copy_in(with_paths=[".env*", "!.env.local", "build/keys/*.pem"])).keys() == {
        ".env",
        "packages/a/.env",
        "build/keys/a.pem",
    }
    assert lent(project.copy_in(with_paths=[".env", "tools/py"])).keys() == {".env", "tools/py"}
    with pytest.raises(InputError, match=r"--with \*\.pdf matches nothing"):
        project.copy_in(with_paths=["*.pdf"])

    listed = b"\xef\xbb\xbf# local files\r\n/.env\r\n*.log\r\napp.js\r\n"
    write(host, {".worktreeinclude": listed, ".snapignore": "*.log\n"})
    project.trust(project.policy(SandboxOptions(deps=True)))
    run = project.copy_in(deps=True, exclude=["build"])
    assert lent(run).keys() == {*DEPENDENCIES, ".env"}
    assert [secret.path for secret in run.copied_in.secrets] == [".env"]


def test_a_copy_names_the_workspace_where_the_original_named_the_project(project, host):
    others = f"{host}-other {host}/../x /other{host}"
    mentions = f"#!{host}/env/bin/python\n-I{host}/src file://{host} {others} '{host}'\n"
    package = "env/lib/python3/site-packages"
    files = {"env/bin/pip": Executable(mentions.encode()), f"{package}/app.pth": f"{host}/src\n"}
    untouched = {f"{package}/six/data.py": str(host), "env/binary": f"\0{host}", "env/pyvenv.cfg": ""}
    write(host, {".gitignore": "env\n", "env/link": Link(f"{host}/src"), **files, **untouched})
    there = project.copy_in(with_paths=["env"]).workspace
    expected = f"#!{there}/env/bin/python\n-I{there}/src file://{there} {others} '{there}'\n"
    assert read(there / "env", "env/") == {
        "env/bin/pip": Executable(expected.encode()),
        f"{package}/app.pth": f"{there}/src\n".encode(),
        "env/link": Link(f"{there}/src"),
        **{path: text.encode() for path, text in untouched.items()},
    }


@pytest.mark.parametrize("seed", range(4))
def test_the_pool_keeps_a_copy_equal_to_the_original_whatever_happens_to_either(project, host, seed):
    rng = random.Random(seed)
    names = [f"{a}/{b}" for a in ("p", "q", "p/r") for b in "xyz"] + ["p", "q"]

    def disturb(folder):
        for name in rng.sample(names, 3):
            path = folder / name
            if any(above.is_symlink() or above.is_file() for above in path.parents):
                continue
            if path.is_file() and not path.is_symlink() and rng.random() < 0.5:
                before = path.stat()
                path.write_bytes(rng.randbytes(before.st_size))
                os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
                continue
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)
            if content := rng.choice([None, rng.randbytes(4), Link(".."), Executable(b"run")]):
                write(folder, {name: content})

    write(host, {".gitignore": "node_modules\n", "node_modules/same": "same"})
    let_clock_move()
    stamps = set()
    for _ in range(8):
        disturb(host / "node_modules")
        run = project.copy_in(deps=True)
        assert read(run.workspace) == read(host)
        stamps.add(stats(run.workspace)[run.workspace / "node_modules/same"])
        let_clock_move()
        disturb(run.workspace / "node_modules")
        run.stop()
    assert len(stamps) == 1


@pytest.mark.slow
def test_a_copy_is_a_reflink_where_the_file_system_has_them(tmp_path):
    with needs.reflinking_file_system(tmp_path / "xfs") as disk, Store.open(disk / "store") as store:
        folder = write(disk / "host", {".gitignore": "target\n", "target/big": os.urandom(20 << 20)})
        free = shutil.disk_usage(disk).free
        run = store.project(folder).copy_in(deps=True)
        assert lent(run) == {"target": "reflink"} and free - shutil.disk_usage(disk).free < 5 << 20
        original = read(folder)
        assert read(run.workspace) == original
        with (run.workspace / "target/big").open("r+b") as file:
            file.write(b"changed")
        assert read(folder) == original


def test_where_overlays_are_refused_bubblewrap_gets_a_copy_at_the_projects_path(project, host, monkeypatch):
    needs.bubblewrap()
    monkeypatch.setattr(overlays, "problem", lambda _: "refused")
    write(host, PROJECT | {"node_modules/.bin/tool": Link(f"{host}/app.js")})
    run = project.copy_in(deps=True, sandbox=SandboxOptions(provider="bwrap"))
    assert set(lent(run).values()) == {"copy"}
    assert sh(run, f'test "$PWD" = {host}; echo edit > node_modules/.bin/tool') == 0
    assert (run.workspace / "app.js").read_text() == "edit\n" and (host / "app.js").read_text() == "app\n"
    with pytest.raises(InputError, match="lent for bwrap"):
        run.execute(["true"], sandbox=SandboxOptions(provider="local"))


def test_a_link_that_a_command_left_leads_no_overlay_out_of_the_workspace(project, host, tmp_path):
    needs.bubblewrap()
    outside = write(tmp_path / "outside", {"node_modules/own": "mine"})
    write(host, PROJECT)
    run = project.copy_in(deps=True, sandbox=SandboxOptions(provider="bwrap"))
    assert sh(run, f"mv packages/a packages/b; ln -s {outside} packages/a") == 0
    assert sh(run, "echo x > packages/a/node_modules/own") != 0
    assert read(outside) == {"node_modules/own": b"mine"}


@pytest.mark.slow
def test_a_file_that_is_moved_into_a_lent_folder_is_not_lost(runner, host):
    write(host, {".gitignore": "deps\n", "gen.py": "def generate():\n    return 1\n", "deps/old.o": ""})
    assert "deps/gen.py may be gen.py" in runner.sh("mv gen.py deps/", "--deps", "--yes", code=4).err
    runner.snap("out", "--include", "/deps/gen.py")
    runner.snap("apply", "--yes")
    assert read(host).keys() == {".gitignore", "deps/gen.py", "deps/old.o"}


@pytest.mark.slow
def test_a_build_script_can_remove_its_output_folder(runner, host):
    write(host, {".gitignore": "dist\n", "dist/app.js": "old\n"})
    for _ in range(2):
        assert (
            runner.sh("cat dist/app.js; rm -r dist; mkdir dist; echo new > dist/app.js", "--deps").out
            == "old\n"
        )


def test_a_lent_build_is_never_taken_for_newer_than_a_reused_workspace(project, host):
    write(host, {".gitignore": "build\n", "main.c": "original\n", "build/main.o": "original"})
    first = project.copy_in(name="job", deps=True)
    write(first.workspace, {"main.c": "the run's\n"})
    first.stop()
    let_clock_move()
    write(host, {"build/main.o": "rebuilt"})
    let_clock_move()
    there = project.copy_in(continue_run="job").workspace
    assert (there / "main.c").stat().st_mtime_ns > (there / "build/main.o").stat().st_mtime_ns


@pytest.mark.slow
def test_setup_runs_before_the_first_command_of_each_run(runner, host):
    write(host, {".gitignore": "build\n", "a": ""})
    setup = ("--setup", "mkdir -p build; echo ran >> build/log; echo noise")
    assert runner.sh("cat build/log", *setup, "--keep").out == "ran\n"
    assert runner.snap("exec", "--", "cat", "build/log").out == "ran\n"
    runner.snap("stop", "--yes")
    assert runner.sh("cat build/log", *setup).out == "ran\nran\n"

    failed = runner.sh("echo started", "--setup", "exit 3", "--name", "failed", code=125)
    assert failed.out == "" and "`exit 3` exited with 3" in failed.err
    assert "failed" not in runner.snap("ps").out


@pytest.mark.slow
def test_a_path_that_reaches_the_project_through_a_link_leads_to_the_workspace_too(runner, host, tmp_path):
    alias = write(tmp_path, {"alias": Link("host")}) / "alias"
    pth = ".venv/lib/python3/site-packages/app.pth"
    write(
        host, {".gitignore": ".venv\n", ".venv/pyvenv.cfg": "", pth: f"{alias}/src\n", "src/app": "original"}
    )
    assert runner.sh(f'echo edited > src/app; cat "$(cat {pth})/app"', "--dev").out == "edited\n"
    plain = runner.sh('echo "$PYTHONPATH"', env={"VIRTUAL_ENV": f"{alias}/.venv"}, code=None)
    assert "app.pth leads Python" in plain.err if runner.provider == "local" else plain.out.endswith("/src\n")


@pytest.mark.usefixtures("local_provider")
def test_with_alone_changes_no_file_of_the_users_own_but_names_it(host):
    write(host, {".gitignore": ".env\n", ".env": f"ROOT={host}\n"})
    done = snap(
        "run", "--with", ".env", "--", "sh", "-c", 'cat .env; echo "$OUT"', cwd=host, env={"OUT": str(host)}
    )
    assert done.out == f"ROOT={host}\n{host}\n" and ".env names the project itself" in done.err


def test_a_projects_settings_need_trust_and_the_flags_outrank_them(host, tmp_path):
    settings = '[workspace]\ndeps = true\nwith = [".env", "*.missing"]\nsetup = "touch ready.log"\n'
    write(host, PROJECT | {".snapstore/settings.toml": settings})
    for command in (["in"], ["run", "--", "true"]):
        assert "workspace.deps in" in snap(*command, cwd=host, code=None).err
    assert "the setup command `touch ready.log`" in snap("in", "--trust", cwd=host).err
    snap("run", "--", "ls", "node_modules", ".env", "ready.log", cwd=host)
    assert snap("run", "--no-deps", "--json", "--", "true", cwd=host).json["lent"] == [
        {"path": ".env", "how": "copy"}
    ]

    shutil.rmtree(host / ".snapstore")
    agent = '[sandbox]\nprovider = "local"\n[agents.qa]\ncommand = ["ls", "node_modules"]\ndev = true\n'
    write(tmp_path, {"home/.config/snapstore/settings.toml": agent})
    assert snap("run", "--agent", "qa", cwd=host).out == "gone\nleft\n"


def test_gc_and_release_leave_nothing_of_a_loan(project, host, store, tmp_path):
    commit_all(write(host, PROJECT))
    held, own = project.copy_in(dev=True), project.copy_in(dev=True, to=tmp_path / "own")
    project.copy_in(dev=True).stop()
    store.gc()
    assert len(os.listdir(tmp_path / "store/lent")) == 2
    assert sh(held, "git log") == sh(own, "git log") == 0
    held.stop(delete=True)
    own.stop()
    assert disk_usage(tmp_path / "store/lent") == 0
    commit_all(tmp_path / "own", "the folder's repository outlives the run")


def test_harmless_files_are_not_called_secrets(project, host):
    harmless = {".npmrc": "save-exact=true\n//example.com/:_authToken=${NPM_TOKEN}\n", ".env.d.ts": ""}
    write(host, harmless | {"web/.npmrc": "//example.com/:_authToken=abc\r\n"})
    assert [secret.path for secret in project.copy_in().copied_in.secrets] == ["web/.npmrc"]


def test_a_folder_that_was_not_measured_to_the_end_gets_no_size(host):
    write(host, {".gitignore": "cache\n", **{f"cache/{number}": "x" for number in range(600)}})
    assert "left out: cache (too many files to measure)" in snap("in", cwd=host).err
    assert "left out" not in snap("in", "--with", "cache", cwd=host).err


@pytest.mark.usefixtures("local_provider")
def test_a_failure_below_a_hidden_folder_names_that_folder(host, tmp_path):
    write(host, PROJECT)
    for store, is_named in ((".hidden/store", True), ("store", False)):
        said = snap("--store", tmp_path / store, "run", "--dev", "--", "false", cwd=host, code=1).err
        assert ("below a hidden folder" in said) == is_named
