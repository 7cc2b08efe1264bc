"""Small projects, built with the real tools and no network, whose tests run through `--dev`."""

import os
import subprocess

import pytest

from support import needs
from support.files import read, write
from support.processes import commit_all
from support.sampling import EXHAUSTIVE
from support.small_projects import PYTHON, TOOLCHAINS, fill_shelf

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", TOOLCHAINS if EXHAUSTIVE else ["uv", "npm"])
def test_the_suite_passes_breaks_and_takes_a_package_and_the_original_is_untouched(
    runner, host, name, monkeypatch
):
    tools = TOOLCHAINS[name]
    for program in tools.programs:
        needs.program(program)
    write(
        host, tools.files | {".gitignore": "node_modules\nbuild\n__pycache__\n" + ".venv\n" * (name == "pip")}
    )
    write(host, {".npmrc": "audit=false\nfund=false\nupdate-notifier=false\n"})
    fill_shelf(host / "shelf")
    subprocess.run(["sh", "-ec", tools.install], cwd=host, check=True, capture_output=True)
    commit_all(host)
    if name == "pip":
        monkeypatch.setenv("VIRTUAL_ENV", f"{host}/.venv")
        monkeypatch.setenv("PATH", f"{host}/.venv/bin:{os.environ['PATH']}")
        if runner.provider == "local":
            assert "app.pth leads Python to the project itself" in runner.sh("true", code=125).err
    before = read(host)

    script = f"""
        {tools.test}
        {tools.add}
        {tools.test}
        sed -i s/good/bad/ {tools.source}
        if ({tools.test}) 2>/dev/null; then exit 9; fi
        git commit -qam Broken"""
    done = runner.sh(
        script, "--dev", "--json", *(["--network", "block"] if runner.provider == "bwrap" else [])
    )
    assert tools.source in [change["path"] for change in done.json["changes"]] and "warnings" not in done.json
    assert [commit["subject"] for commit in done.json["commits"]] == ["Broken"]
    assert read(host) == before


def test_a_virtualenv_that_is_named_with_with_installs_into_its_copy(runner, host):
    write(host, PYTHON | {".gitignore": "__pycache__\n"})
    fill_shelf(host / "shelf")
    subprocess.run(["sh", "-ec", TOOLCHAINS["pip"].install], cwd=host, check=True, capture_output=True)
    before = read(write(host, {".venv/.gitignore": "*\n"}))
    script = (
        ".venv/bin/pip install -q --no-index shelf/*.whl; .venv/bin/python -c 'import extra'; .venv/bin/check"
    )
    runner.sh(
        f"{script}; echo 'raise OSError' >> src/app.py; ! .venv/bin/check 2>/dev/null", "--with", ".venv"
    )
    assert read(host) == before
