"""A project whose tests pass offline with tools from the home folder passes them under `--dev` too."""

import hashlib
import os
import shlex
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

from support import needs
from support.processes import SNAP, commit_all
from support.registry import make_registry
from support.toolchains import SECRET, TOOLCHAINS, Toolchain, offline, set_up

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


class User(NamedTuple):
    toolchain: Toolchain
    home: Path
    project: Path
    variables: dict[str, str]

    def outside(self, script):
        return offline(script, self.project, self.variables)

    def inside(self, script, provider):
        run, command = [*SNAP, "run", "--provider", provider, "--dev"], ["--", "sh", "-ec", script]
        variables = self.variables | {"SNAPSTORE_DIR": str(self.home.with_name("store"))}
        if provider == "landlock" and self.toolchain.needs_loopback:
            # There, a blocked network has no loopback interface either.
            return offline(shlex.join([*run, *command]), self.project, variables)
        done = subprocess.run(
            [*run, "--network", "block", *command],
            cwd=self.project,
            env=variables,
            input="",
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
        return done.stdout


@pytest.fixture(scope="module", params=TOOLCHAINS)
def user(request, tmp_path_factory):
    """The registry is gone by now, so that only the home folder has the project's dependency."""
    toolchain, top = TOOLCHAINS[request.param], tmp_path_factory.mktemp("user")
    home, project = top / "home", top / "home/src/app"
    try:
        variables = set_up(toolchain, home, project, make_registry(top / "registry"))
        shutil.rmtree(top / "registry")
        commit_all(project)
        offline(toolchain.test, project, variables)
        yield User(toolchain, home, project, variables)
    finally:
        # A home has up to a gigabyte, and Go's part of it is read-only.
        subprocess.run(["chmod", "-R", "u+rwX", top], check=True)
        shutil.rmtree(top)


@pytest.fixture(params=["bwrap", "landlock"])
def provider(request):
    {"bwrap": needs.bubblewrap, "landlock": needs.landlock}[request.param]()
    return request.param


def contents(home):
    """Without snap's own folder, where it notes that a provider has passed its first trial."""
    (own := home / ".cache/snapstore").mkdir(parents=True, exist_ok=True)

    def content(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_file() and hashlib.sha1(path.read_bytes()).digest()

    paths = (path for path in home.rglob("*") if not str(path).startswith(f"{own}/"))
    return {(str(path), path.lstat().st_mode, content(path)) for path in paths}


def search(*paths):
    """A script that prints the files with a credential. It does not spell one out itself."""
    return f"grep -rls '[{SECRET[0]}]{SECRET[1:]}' \"$HOME\" {shlex.join(map(str, paths))} || test $? -le 2"


def test_outside_the_search_finds_each_credential(user):
    found = user.outside(search()).splitlines()
    assert {str(user.home / name) for name in user.toolchain.settings} <= set(found)


def test_inside_the_tests_pass_with_the_same_tool_no_credential_and_the_home_untouched(user, provider):
    version = user.outside(user.toolchain.version)
    # A sandbox may be able to read a file in a folder that it cannot list.
    credentials = user.outside(search()).splitlines()
    before = contents(user.home)

    script = f"""
        ({user.toolchain.test}) >&2
        {user.toolchain.version}
        echo Credentials:
        env | grep '[{SECRET[0]}]{SECRET[1:]}' || true
        {search(user.home, *credentials)}"""
    assert user.inside(script, provider) == f"{version}Credentials:\n"
    assert sorted({path for path, *_ in before ^ contents(user.home)}) == []
