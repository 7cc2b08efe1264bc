"""A kept overlay in a store that was copied without its extended attributes."""

import os
from pathlib import Path

import pytest

from support import needs
from support.files import read, write
from support.processes import snap

pytestmark = pytest.mark.slow


def drop_attributes(store):
    for folder, _, _ in os.walk(Path(store.path, "workspaces")):
        for name in os.listxattr(folder):
            if name.startswith("user."):
                os.removexattr(folder, name)


@pytest.mark.parametrize("refill", ["mkdir src/util", "mkdir src/util; echo new > src/util/new.c"])
def test_a_deleted_file_does_not_return(store, host, refill):
    needs.bubblewrap()
    write(host, {"src/util/old.c": "old\n", "src/main.c": "main\n"})
    options = ("--provider", "bwrap", "--copy", "overlay", "--keep")
    snap("run", *options, "--", "sh", "-c", f"rm -r src/util; {refill}", cwd=host)
    drop_attributes(store)
    assert (
        "lost the extended attributes of src" in snap("exec", "--", "ls", "src/util", cwd=host, code=125).err
    )
    for command in (["out"], ["stop", "--yes"]):
        assert "lost the extended attributes of src" in snap(*command, cwd=host, code=2).err
    snap("stop", "--force", "--yes", cwd=host)
    snap("apply", "--yes", cwd=host)
    assert "src/util/old.c" not in read(host) and "src/main.c" in read(host)
    assert snap("run", *options, "--", "find", "-name", "old.c", cwd=host).out == ""
