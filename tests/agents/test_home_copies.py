"""Links in what `--home-copy` copies."""

import os

from support.files import Executable, write
from support.processes import snap


def in_a_copy(script, host, *paths):
    flags = [f"--home-copy=~/{path}" for path in paths or [".tool"]]
    return snap("run", *flags, "--", "sh", "-c", f"cd ~/.tool && {script}", cwd=write(host, {"a": ""})).out


def link(home, links):
    for path, target in links.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).symlink_to(target)


def test_linked_folders_and_files_are_copied_once_and_the_originals_stay(host, tmp_path):
    home = write(
        tmp_path / "home", {"dots/skills/tidy.md": "tidy\n", "dots/big": "big\n", ".tool/own": "own\n"}
    )
    links = {"a-skills": "../dots/skills", "b-skills": home / "dots/skills", "big1": "../dots/big"}
    links |= {"big2": home / "dots/big", "inner": home / ".tool/own", "gone": "nowhere", "loop": "loop"}
    link(home / ".tool", links)
    link(home, {"dots/skills/back": "../skills"})
    script = (
        "cat a-skills/tidy.md b-skills/back/tidy.md big1 big2 inner; find . -type f | sort; echo x > inner"
    )
    expected = ["tidy", "tidy", "big", "big", "own", "./a-skills/tidy.md", "./big1", "./own"]
    assert in_a_copy(script, host).split() == expected
    assert (home / ".tool/own").read_text() == "own\n"


def test_a_link_brings_in_no_program_key_or_whole_home(host, tmp_path):
    program = Executable(os.urandom(2 << 20))
    files = {"opt/agent": program, "opt/hook": Executable(b"#!/bin/sh\n"), ".ssh/id": "key", "private": "x"}
    home = write(tmp_path / "home", files)
    links = {
        "agent": "../opt/agent",
        "hook": "../opt/hook",
        "keys": "../.ssh",
        "key": "../.ssh/id",
        "up": "..",
    }
    link(home / ".tool", links | {"root": "/", "store": tmp_path / "store"})
    assert in_a_copy("find . -type f; readlink agent", host).split() == ["./hook", str(home / "opt/agent")]


def test_a_link_into_another_copied_path_leads_to_that_copy(host, tmp_path):
    home = write(tmp_path / "home", {".shared/skills/tidy.md": "tidy\n"})
    link(home, {".tool/skills": home / ".shared/skills"})
    script = "echo new > skills/tidy.md; cat ~/.shared/skills/tidy.md"
    assert in_a_copy(script, host, ".tool", ".shared", ".shared/skills") == "new\n"
