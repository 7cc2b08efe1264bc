"""What someone is told when bubblewrap cannot run."""

import sys

import pytest

from snapstore import MachineError
from snapstore.sandbox.providers import bubblewrap
from support.files import Executable, write


def failure(monkeypatch, folder, platform="linux"):
    with monkeypatch.context() as patch, pytest.raises(MachineError) as raised:
        patch.setenv("PATH", str(folder))
        patch.setattr(sys, "platform", platform)
        bubblewrap.Bubblewrap().check_working()
    return raised.value


def test_on_a_mac_no_package_is_offered(monkeypatch, tmp_path):
    error = failure(monkeypatch, tmp_path, "darwin")
    assert error.message == "bwrap runs only on Linux" and "install" not in error.command_hint


@pytest.mark.parametrize("switch", ["1\n", "0\n", None])
def test_the_apparmor_profile_is_named_only_where_apparmor_restricts(monkeypatch, tmp_path, switch):
    refusal = b"#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n"
    write(tmp_path, {"bwrap": Executable(refusal), **({"switch": switch} if switch else {})})
    monkeypatch.setattr(bubblewrap, "_APPARMOR_SWITCH", str(tmp_path / "switch"))
    error = failure(monkeypatch, tmp_path)
    assert "setting up uid map" in error.message
    assert ("bwrap-userns-restrict" if switch == "1\n" else "user.max_user_namespaces") in error.hint
