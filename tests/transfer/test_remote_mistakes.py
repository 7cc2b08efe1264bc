"""What a remote says after a person or an expiry rule has made a mistake."""

import re
import shlex

import pytest

from snapstore import DamageError, InputError
from support.files import read, write
from support.processes import snap

pytestmark = pytest.mark.slow


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "remote"


@pytest.fixture
def url(folder):
    return f"file://{folder}"


@pytest.fixture
def pushed(project, host, folder, url):
    """The ids of two trees, of which the second relies on the first, and the first one's pack."""
    first = project.push(write(host, {"old": "1"}), url).id
    [pack] = (folder / "packs").iterdir()
    return first, project.push(write(host, {"new": "2"}), url).id, pack


@pytest.mark.parametrize("files", [{}, {"newest": "3"}])
@pytest.mark.parametrize("damage", [lambda pack: pack.unlink(), lambda pack: pack.write_bytes(b"cut")])
def test_a_push_does_not_rely_on_a_pack_that_has_expired(store, project, host, url, pushed, damage, files):
    first, second, pack = pushed
    damage(pack)
    with pytest.raises(DamageError, match=f"{second[:12]} is not whole, since the pack {pack.name}"):
        project.push(write(host, files), url, tag="main")
    remote = store.remote(url)
    assert remote.tags() == {}
    with pytest.raises(DamageError, match=f"{first[:12]} is not whole.*also damaged: {second[:12]}"):
        remote.gc()
    remote.forget([first, second])
    remote.gc()
    project.push(host, url, tag="main")
    assert remote.tree("main").read("old") == b"1"


def test_a_pull_names_the_damaged_tree(url, pushed, tmp_path):
    _, second, pack = pushed
    pack.unlink()
    assert f"the tree {second[:12]} is not whole" in snap("--store", "other", "pull", second, url, code=5).err


@pytest.mark.parametrize("damage", [lambda head: head.unlink(), lambda head: head.write_bytes(b"")])
def test_a_remote_that_has_lost_its_head_is_not_started_afresh(host, folder, url, pushed, damage):
    damage(folder / "snapstore-remote.json")
    commands = ("remote", "ls"), ("remote", "gc"), ("push", ".")
    [said] = {snap(*command, url, cwd=host, code=5).err for command in commands}
    assert "snapstore-remote.json" in said and "backup" in said


def test_a_remote_leaves_the_other_files_of_its_folder_alone(store, project, host, folder, url):
    mine = {"clock": b"1", "lock": b"2", "catalog/spring": b"3"}
    write(folder, mine)
    project.push(write(host, {"f": ""}), url)
    store.remote(url).gc()
    assert mine.items() <= read(folder).items()


def test_a_folder_with_files_that_gc_would_delete_does_not_become_a_remote(project, host, folder, url):
    write(folder, {f"catalog/{'a' * 32}": "mine"})
    with pytest.raises(DamageError, match="has files in catalog/"):
        project.push(host, url)


def test_the_hints_of_a_stale_push_keep_the_work_of_both_hosts(project, host, url, tmp_path):
    project.push(write(host, {"f": "1\n2\n3\n4\n5\n"}), url, tag="main")
    far, there = write(tmp_path / "far", {}), ("--store", tmp_path / "other-store")
    snap(*there, "restore", snap(*there, "pull", "main", url, cwd=far).out.strip(), "--yes", cwd=far)
    project.push(write(host, {"f": "one\n2\n3\n4\n5\n"}), url, tag="main")
    write(far, {"f": "1\n2\n3\n4\nfive\n"})
    hint = snap(*there, "push", ".", url, "--tag", "main", cwd=far, code=3).err
    _, merged = (snap(*there, *shlex.split(each), cwd=far).out for each in re.findall("`snap (.*?)`", hint))
    snap(*there, "push", merged.strip(), url, "--tag", "main", cwd=far)
    assert b"".join(project.cat(f"{project.pull('main', url).id}:f")) == b"one\n2\n3\n4\nfive\n"


def test_a_path_in_place_of_a_url_gets_its_url_as_a_hint(store, folder, url, pushed):
    assert f"that folder is {url}\n" in snap("remote", "ls", folder, code=2).err
    with pytest.raises(InputError, match="is not a remote's URL"):
        store.remote(folder)
    assert "%23" in snap("remote", "ls", f"{url}#1", code=2).err


def test_a_missing_part_gets_a_hint_about_the_remote(url, pushed):
    assert f"`snap pull @1 {url}`" in snap("pull", "@1:nothing", url, code=2).err


def test_an_age_at_which_things_are_deleted_needs_a_unit(host, url, pushed, config):
    for command in (["remote", "forget", url], ["forget"], ["discard"]):
        assert "such as 90s" in snap(*command, "--older-than", "30", cwd=host, code=2).err
    assert snap("remote", "forget", url, "--older-than", "0").out == "Forgot 1 entry and 0 tags\n"
    write(config, {"settings.toml": '[checkpoints]\nmax_age = "30"\n'})
    assert "max_age" in snap("policy", "show", cwd=host, code=2).err
