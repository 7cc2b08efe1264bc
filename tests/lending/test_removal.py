"""Removing a lent folder, which under bubblewrap is a mount point."""

import pytest

from support import needs
from support.files import read, stats, write
from support.processes import commit_all
from support.runner import Runner

pytestmark = pytest.mark.slow

PROJECT = {
    ".gitignore": "node_modules\n",
    ".snapignore": "*.pem\n",
    "web/app.js": "",
    "node_modules/left/index.js": "left\n",
    "node_modules/left/key.pem": "private\n",
    "web/node_modules/right/index.js": "right\n",
}


def under_bwrap(host, script, *flags, **options):
    needs.bubblewrap()
    return Runner(host, "bwrap", ordinary=False).sh(script, "--deps", *flags, **options)


def test_a_removed_folder_stays_removed_for_its_run_and_returns_for_the_next(runner, host):
    before = read(write(host, PROJECT)), stats(host)
    script = 'rm -r node_modules "$PWD/web/node_modules/"; test ! -e node_modules; mkdir -p node_modules/new'
    done = runner.sh(script, "--deps", "--keep", "--json")
    assert done.json["changes"] == done.json["skipped"] == []
    later = runner.snap("exec", "--", "ls", "-A", "node_modules", "web")
    assert later.out.split() == ["node_modules:", "new", "web:", "app.js"] and "no longer" not in later.err
    runner.snap("stop", "--yes")
    again = runner.sh("ls node_modules/* web/node_modules", "--deps")
    assert "reused" in again.err and again.out.split()[1::2] == ["index.js", "right"]
    assert (read(host), stats(host)) == before


@pytest.mark.parametrize("copy", ["plain", "overlay"])
@pytest.mark.parametrize("landlock", ["", "1"], ids=["shared network", "sockets passed in"])
def test_git_cleans_lent_folders_away(host, copy, landlock):
    commit_all(write(host, PROJECT))
    script = "git clean -xfdq; mkdir node_modules; touch node_modules/new; ls -A . node_modules web"
    done = under_bwrap(host, script, "--git", "--copy", copy, env={"SNAPSTORE_LANDLOCK_ABI": landlock})
    top = [".git", ".gitignore", ".snapignore", "node_modules", "web"]
    assert done.out.split() == [".:", *top, "node_modules:", "new", "web:", "app.js"]


def test_node_removes_a_lent_folder(host):
    needs.program("node")
    script = """node -e 'fs.rmSync("node_modules", {recursive: true})'; ls"""
    assert under_bwrap(write(host, PROJECT), script).out == "web\n"


def test_only_an_empty_lent_folder_goes(host):
    script = """
        LC_ALL=C rmdir node_modules 2>&1 | grep -q 'not empty'; cat node_modules/left/index.js
        mkdir -p own/node_modules; rmdir own/node_modules own
        mv web moved; rm -r moved/node_modules; ls moved"""
    assert under_bwrap(write(host, PROJECT), script).out == "left\napp.js\n"


def test_a_process_that_is_still_in_a_removed_folder_finds_nothing_there(host):
    script = 'top=$PWD; cd node_modules; rm -r "$top/node_modules"; ls -A; test ! -e left/key.pem'
    assert under_bwrap(write(host, PROJECT), script).out == ""


def test_a_granted_folder_of_the_same_name_stays(host, tmp_path):
    (granted := tmp_path / "shared/node_modules").mkdir(parents=True)
    under_bwrap(write(host, PROJECT), f"! rmdir {granted}; test -d {granted}", "--ro", granted)
    assert granted.is_dir()
