"""Lent folders with parts that belong to another group, which an overlay cannot always copy up."""

import os
import subprocess
import sys

import pytest

from support import needs
from support.files import read, stats, write

FILES = {"pkg/shared/deep/old": "old\n", "pkg/shared/gone": "", "pkg/file": "old\n", "pkg/own": "own\n"}
EDIT = "cd pkg; echo more >> shared/deep/old; echo more >> file; touch shared/new; rm shared/gone"
IN_OVERLAY = """
import os, subprocess, sys
from snapstore.sandbox.providers import interface, overlays
folders = map(os.path.abspath, ("lower", "upper", "work"))
with overlays.mounting([interface.Overlay(*folders)]) as (mounter, fds):
    subprocess.run([*mounter, "/bin/sh", "-ec", sys.argv[1]], pass_fds=fds, check=True)
"""


def give_to_another_group(folder):
    groups = {4321} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("the user has no second group")
    subprocess.run(["chgrp", "-R", str(min(groups)), "pkg/shared", "pkg/file"], cwd=folder, check=True)


@pytest.mark.slow
def test_a_subfolder_of_another_group_can_be_written(runner, host):
    write(host, {".gitignore": "node_modules\n"})
    give_to_another_group(write(host / "node_modules", FILES))
    before = read(host), stats(host)
    done = runner.sh(f"cd node_modules; {EDIT}; cat shared/deep/old file", "--deps")
    assert done.out == "old\nmore\n" * 2 and (read(host), stats(host)) == before


@pytest.mark.parametrize("ordinary", [False, True])
def test_any_overlay_can_write_there_and_keeps_what_was_done(tmp_path, ordinary):
    needs.bubblewrap()
    give_to_another_group(lower := write(tmp_path / "lower", FILES))
    (upper := tmp_path / "upper").mkdir()
    before, prefix = read(lower), needs.ordinary_user() if ordinary else []

    def sh(script):
        words = [*prefix, sys.executable, "-c", IN_OVERLAY, f"cd upper; {script}"]
        return subprocess.check_output(words, cwd=tmp_path, text=True)

    sh(EDIT)
    assert sh("cat pkg/file; ls pkg/shared").split() == ["old", "more", "deep", "new"]
    assert read(lower) == before and not (upper / "pkg/own").exists()
