"""The calls that Landlock's supervisor carries out itself. The kernel's own answers are the oracle."""

import json
import os
import sys
from pathlib import Path

import pytest

from support import needs
from support.files import write
from support.processes import snap

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is about Linux")
CALLS = Path(needs.__file__).with_name("metadata_calls.py")


@pytest.fixture(autouse=True)
def landlock():
    needs.landlock()


def python(host, script, *arguments, provider="landlock", **options):
    words = ["run", "--provider", provider, "--", sys.executable, "-I", "-S", "-c", script, *arguments]
    return snap(*words, cwd=host, **options).out


def test_each_call_ends_as_it_does_without_a_supervisor(host):
    ours, kernels = (
        python(host, CALLS.read_text(), provider=provider, ordinary=True).splitlines()
        for provider in ("landlock", "local")
    )
    assert ours == kernels and len(ours) > 40


def test_the_supervisor_lends_the_command_none_of_roots_rights(host):
    script = """
import os
os.makedirs("closed/inner")
os.chmod("closed", 0)
for change in (lambda: os.chown(".", 12345, -1), lambda: os.chmod("closed/inner", 0o700)):
    try:
        change()
    except PermissionError:
        print("refused")
os.chmod("closed", 0o700)"""
    assert python(host, script).split() == ["refused"] * 2


def test_a_link_that_keeps_changing_never_leads_outside(host, tmp_path):
    outside = write(tmp_path / "outside", {"file": ""}) / "file"
    before = outside.stat().st_ctime_ns
    script = """
import os, sys
open("own", "w").close()
os.symlink("own", "link")
if (child := os.fork()) == 0:
    while True:
        for target in (sys.argv[1], "own"):
            os.symlink(target, "next")
            os.rename("next", "link")
seen = {"changed": 0, "refused": 0}
while min(seen.values()) < 200:
    try:
        os.chmod("link", 0o604)
        seen["changed"] += 1
    except OSError:
        seen["refused"] += 1
os.kill(child, 9)"""
    python(host, script, str(outside))
    assert outside.stat().st_ctime_ns == before


def test_a_writable_path_excludes_its_hidden_parts_and_the_folders_above_them(host, config, tmp_path):
    write(tmp_path, {"open/file": "", "fixed/file": ""})
    rules = {"additionalReadwritePaths": [str(tmp_path)], "additionalReadonlyPaths": [f"{tmp_path}/fixed"]}
    write(config, {"sandbox.json": json.dumps(rules)})
    script = """
import os, sys
for path in sys.argv[1:]:
    try:
        os.chmod(path, 0o700)
        print(path)
    except PermissionError:
        pass"""
    paths = [tmp_path / name for name in ("open/file", "fixed/file", "open/../fixed", "store", "")]
    assert python(host, script, *paths, host, config).splitlines() == [os.fspath(paths[0])]


def test_a_script_can_touch_dev_null_and_its_own_folders_in_a_store_behind_a_link(host, tmp_path):
    (tmp_path / "link").symlink_to(write(tmp_path / "real", {}))
    words = ["run", "--provider", "landlock", "--", "sh", "-c", 'touch /dev/null . ~ "$TMPDIR" && echo done']
    assert snap(*words, cwd=host, env={"SNAPSTORE_DIR": str(tmp_path / "link/store")}).out == "done\n"
