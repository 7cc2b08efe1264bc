"""A tool in a run has the version that it has in the project, or the run is refused."""

import tomllib

import pytest

from support import needs
from support.files import Executable, Link, write
from support.processes import snap

# As pyenv's shims do: the nearest version file, or else the system's.
SHIM = Executable(b"""#!/bin/sh
folder=$PWD
while [ ! -f "$folder/.python-version" ] && [ -n "$folder" ]; do folder=${folder%/*}; done
cat "${PYENV_ROOT:-$HOME/.pyenv}/versions/$(cat "$folder/.python-version" || echo system)/name"
""")
PYENV = {".pyenv/shims/python": SHIM} | {
    f".pyenv/versions/{name}/name": name for name in ("1", "2", "system")
}


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path}/home/.pyenv/shims:{tmp_path}/home/bin:/usr/bin:/bin")
    return write(tmp_path / "home", PYENV)


@pytest.fixture(params=["in the home", "elsewhere"])
def host(request, home):
    return write((home if request.param == "in the home" else home.parent) / "work/app", {"a": ""})


@pytest.mark.parametrize("flags", [[], ["--dev"]])
def test_a_version_file_above_the_project_or_ignored_in_it_counts(runner, host, flags):
    write(host.parent, {".python-version": "1"})
    assert runner.sh("python", "--name", "a", *flags).out == "1"
    write(host, {".gitignore": ".python-version\n", ".python-version": "2"})
    assert runner.sh("python", "--continue", "a").out == "2"


@pytest.fixture
def default_provider():
    needs.bubblewrap()


def test_an_ignored_file_that_overrides_the_projects_is_lent_or_the_run_is_refused(
    default_provider, home, host
):
    write(home, {"bin/mise": Executable(b"#!/bin/sh\n")})
    write(
        host,
        {".gitignore": "*.local.toml\n", "mise.toml": "tools.node = '1'", "mise.local.toml": "env.A = 'b'"},
    )
    snap("run", "--dev", "--", "true", cwd=host)
    write(host, {"mise.local.toml": "tools.node = '2'"})
    assert "--with mise.local.toml" in snap("run", "--dev", "--", "true", cwd=host, code=125).err
    snap("run", "--dev", "--with", "mise.local.toml", "--", "true", cwd=host)


def test_files_above_the_project_are_joined_and_lose_their_variables(default_provider, home, host):
    write(home, {"bin/mise": Executable(b"#!/bin/sh\n"), ".tool-versions": "nodejs 1\r\ngo 1 # old\r\n"})
    write(host.parent, {"mise.toml": "\ufeff[env]\nTOKEN = 'secret'\n[tools]\nnode = '2'\n"})
    out = snap("run", "--", "cat", "../mise.toml", "../.tool-versions", cwd=host).out
    assert out == '"tools"."node" = "2"\ngo 1 # old\n'


def test_a_broken_version_file_of_the_project_can_be_repaired_in_a_run(runner, home, host):
    write(home, {"bin/mise": Executable(b"#!/bin/sh\n")})
    write(host, {"mise.toml": "[tools"})
    assert runner.sh("echo ] >> mise.toml; cat mise.toml").out == "[tools]\n"


def test_a_version_file_of_the_home_may_be_a_link_to_any_name(default_provider, home, host):
    write(
        home,
        {"bin/mise": Executable(b"#!/bin/sh\n"), "asdf.txt": "go 1\n", ".tool-versions": Link("asdf.txt")},
    )
    assert snap("run", "--", "cat", "../.tool-versions", cwd=host).out == "go 1\n"


@pytest.mark.parametrize("name", ["key", "mise.local.toml", "will-version-2.txt"])
def test_a_version_file_that_is_a_link_to_a_secret_is_not_read(default_provider, home, host, name):
    write(
        host,
        {".gitignore": ".python-version\n", ".python-version": Link(str(write(home, {name: "2"}) / name))},
    )
    assert snap("run", "--", "python", cwd=host).out == "system"


def test_an_ignored_program_of_the_project_is_not_replaced_by_the_next_on_the_path(
    default_provider, home, host
):
    write(host, {".gitignore": "tools\n", "tools/python": Executable(b"#!/bin/sh\necho own")})
    env = {"PATH": f"{host}/tools:{home}/.pyenv/shims:/usr/bin:/bin"}
    assert "--with tools" in snap("run", "--dev", "--", "sh", "-c", "python", cwd=host, env=env, code=125).err
    assert (
        snap("run", "--dev", "--with", "tools", "--", "sh", "-c", "python", cwd=host, env=env).out == "own\n"
    )


def test_rustups_override_for_the_projects_folder_holds_in_a_workspace_elsewhere(runner, home, host):
    write(
        home,
        {"bin/rustup": Executable(b"#!/bin/sh\n"), ".rustup/settings.toml": f'[overrides]\n"{host}" = "old"'},
    )
    assert runner.sh("echo $RUSTUP_TOOLCHAIN").out == "old\n"


def test_a_folder_of_the_callers_that_would_get_another_version_is_refused(host, tmp_path):
    write(host.parent, {".python-version": "1"})
    run = ["run", "--provider", "local", "--to"]
    assert ".python-version" in snap(*run, tmp_path / "far", "--", "python", cwd=host, code=125).err
    assert snap(*run, host.parent / "near", "--", "python", cwd=host).out == "1"


def test_each_of_mises_files_counts_in_its_order(default_provider, home, host):
    write(home, {"bin/mise": Executable(b"#!/bin/sh\n"), ".config/mise/conf.d/a.toml": "tools.go = '1'"})
    above = {
        "mise.ci.toml": "node = '2'",
        "mise.other.toml": "go = '3'",
        ".config/mise.toml": "node = '4'\nuv = '5'",
    }
    write(host.parent, {name: f"[tools]\n{text}" for name, text in above.items()})
    out = snap("run", "--", "cat", "../mise.toml", cwd=host, env={"MISE_ENV": "ci"}).out
    assert tomllib.loads(out) == {"tools": {"node": "2", "uv": "5", "go": "1"}}
