"""Paths that lead a command to the project instead of its copy are redirected, or the command is refused."""

import os
import venv

import pytest

from support.files import Executable, Link, read, write
from support.processes import snap

pytestmark = pytest.mark.slow

EDIT_AND_IMPORT = """echo 'print("edited")' > src/app/__init__.py; python -Bc 'import app'"""
FINDER = """
import sys
from importlib.util import spec_from_file_location
MAPPING = {'app': 'PROJECT/src/app'}
class Finder:
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, MAPPING[name] + '/__init__.py') if name in MAPPING else None
sys.meta_path.append(Finder)
"""
INSTALLS = {
    "path": {"app.pth": "PROJECT/src\n"},
    "finder": {"app.pth": "import __editable___app_finder\n", "__editable___app_finder.py": FINDER},
    "code": {"app.pth": "import sys; sys.path.insert(0, 'PROJECT/src')\n"},
}


def activated(host, folder, kind):
    write(host, {"src/app/__init__.py": 'print("original")\n'})
    venv.create(folder, symlinks=True)
    [site] = folder.glob("lib/*/site-packages")
    write(site, {name: text.replace("PROJECT", str(host)) for name, text in INSTALLS[kind].items()})
    return {"VIRTUAL_ENV": str(folder), "PATH": f"{folder}/bin:{os.environ['PATH']}"}


@pytest.mark.parametrize("flags", [[], ["--dev"]])
@pytest.mark.parametrize("kind", INSTALLS)
def test_an_editable_install_elsewhere_never_tests_the_original(runner, host, tmp_path, kind, flags):
    done = runner.sh(EDIT_AND_IMPORT, *flags, env=activated(host, tmp_path / "env", kind), code=None)
    is_at_project_path = runner.provider == "bwrap" and flags
    if runner.provider == "local" or (kind == "code" and not is_at_project_path):
        assert done.out == "" and done.err.count("leads Python to the project itself") == 1
        assert "--allow-project-paths" in done.err and runner.snap("ps", "--json").json["runs"] == []
    else:
        assert done.out == "edited\n" and "warning" not in done.err


@pytest.mark.usefixtures("local_provider")
def test_a_flag_starts_the_command_anyway_and_a_person_is_warned(host, tmp_path):
    variables = activated(host, tmp_path / "env", "path")
    done = snap("run", "--allow-project-paths", "--", "sh", "-c", EDIT_AND_IMPORT, cwd=host, env=variables)
    assert done.out == "original\n" and "against the original code" in done.err
    assert "against the original code" in snap("in", cwd=host, env=variables).err


@pytest.mark.usefixtures("local_provider")
def test_a_script_is_refused_for_the_environment_that_it_names(host, tmp_path):
    activated(host, tmp_path / "env", "path")
    write(tmp_path, {"tools/check": Executable(f"#!{tmp_path}/env/bin/python\nimport app\n".encode())})
    assert "app.pth leads Python" in snap("run", "--", tmp_path / "tools/check", cwd=host, code=125).err


def test_an_environment_elsewhere_works_once_the_project_links_to_it(runner, host, tmp_path):
    variables = activated(host, tmp_path / "env", "code")
    write(host, {".gitignore": ".venv\n", ".venv": Link("../env")})
    assert runner.sh(EDIT_AND_IMPORT, "--dev", env=variables).out == "edited\n"


@pytest.mark.usefixtures("local_provider")
def test_the_command_and_search_paths_lead_to_the_copy_though_nothing_is_lent(host):
    script = b'#!/bin/sh\ntouch "$0.ran" "$PYTHONPATH/new"; mkdir "$CARGO_TARGET_DIR"; other\n'
    write(host, {"bin/tool": Executable(script), "bin/other": Executable(b'#!/bin/sh\ntouch "$0.ran"\n')})
    before = read(host)
    variables = {"PYTHONPATH": str(host), "CARGO_TARGET_DIR": f"{host}/target"}
    variables["PATH"] = f"{host}/bin:{os.environ['PATH']}"
    done = snap("run", "--json", "--", host / "bin/tool", cwd=host, env=variables).json
    assert {"bin/other.ran", "bin/tool.ran", "new"} <= {change["path"] for change in done["changes"]}
    assert read(host) == before and done["notices"] == []


def test_a_link_to_the_project_is_never_written_through(runner, host):
    before = read(write(host, {"src/app": "original", "data": Link(f"{host}/src")}))
    done = runner.sh("echo edit > data/app", code=None)
    assert read(host) == before
    assert ("would change the project itself: data" in done.err) == (runner.provider == "local")


def test_a_virtualenv_that_is_not_ignored_is_named_once(runner, host):
    write(host, {"kept/bin/activate": f"VIRTUAL_ENV={host}/kept\n", "kept/pyvenv.cfg": ""})
    for flags in [], ["--dev"]:
        done = runner.sh("echo ran", *flags, code=None)
        assert done.err.count("the virtualenv kept is not ignored") == 1
        assert done.out == ("" if runner.provider == "local" else "ran\n")


@pytest.mark.usefixtures("local_provider")
@pytest.mark.parametrize("name", ["VIRTUAL_ENV", "PYTHONPATH", "PATH"])
def test_an_ignored_part_of_the_project_is_used_only_once_it_is_lent(host, name):
    tool = Executable(b'#!/bin/sh\ntouch "${VIRTUAL_ENV:-${PYTHONPATH:-${0%/*}}}/new"\n')
    write(host, {".gitignore": ".venv\n", ".venv/pyvenv.cfg": "", ".venv/tool": tool, "tool": tool})
    variables = {"VIRTUAL_ENV": "", "PYTHONPATH": "", name: f"{host}/.venv"}
    if name == "PATH":
        variables[name] += f":{os.environ['PATH']}"
    command, before = "tool" if name == "PATH" else "./tool", read(host)
    assert "--allow-project-paths" in snap("run", "--", command, cwd=host, env=variables, code=125).err
    snap("run", "--deps", "--", command, cwd=host, env=variables)
    assert read(host) == before


@pytest.mark.usefixtures("local_provider")
def test_a_meson_folder_that_would_build_the_original_is_refused(host):
    state = {"build/build.ninja": "", "build/meson-private/coredata.dat": f"\0{host}\0"}
    write(host, {".gitignore": "build\n", **state})
    assert "`--exclude /build`" in snap("run", "--deps", "--", "true", cwd=host, code=125).err
    snap("run", "--deps", "--exclude", "/build", "--", "true", cwd=host)
