import subprocess
import uuid
from pathlib import Path

import pytest

from snapstore import InputError
from support.files import write
from support.processes import commit_all, snap


@pytest.fixture(autouse=True)
def in_the_project(host, project, monkeypatch):
    write(host, {"config/key": "secret", "deep/config/key": "secret"})
    project.snapshot()
    monkeypatch.chdir(host)


@pytest.mark.parametrize("word", ["config", "deep/config"])
def test_a_str_is_never_taken_for_a_folder_by_a_call_that_stores_uploads_or_writes(
    store, project, tmp_path, word
):
    run = project.copy_in(workspace=False)
    for call in (
        lambda: project.push(word, f"file://{tmp_path}/remote"),
        lambda: project.export(word),
        lambda: project.export("@", since=word),
        lambda: project.tag("name", word),
        lambda: project.checkout(word, tmp_path / "out"),
        lambda: store.checkout(word, tmp_path / "out"),
        lambda: project.restore(word),
        lambda: project.apply_between("@", word),
        lambda: project.copy_in(source=word),
        lambda: run.copy_out(word),
    ):
        with pytest.raises(InputError, match="no stored tree is named") as raised:
            call()
        assert raised.value.kind == "unknown_ref"
    assert not (tmp_path / "out").exists() and not list(tmp_path.glob("remote/*"))


def test_a_path_is_on_the_disk_and_a_tag_wins_over_a_folder_of_its_name(project, host, tmp_path):
    url, folder = f"file://{tmp_path}/remote", project.resolve("@:config")
    for ref in (Path("config"), "./config", str(host / "config"), project.parse_ref("config")):
        assert project.push(ref, url).id == folder
    assert snap("push", "config", url, cwd=host).out.strip() == folder
    whole = project.tag("config")
    assert project.push("config", url).id == whole
    assert "both a ref and a path" in snap("push", "config", url, cwd=host, code=2).err


def test_an_import_is_the_latest_tree_and_a_namespace_takes_any_tag(store, project, space, tmp_path):
    tar = tmp_path / "a.tar"
    tar.write_bytes(b"".join(project.export("@")))
    fresh = store.project(tmp_path, id="fresh")
    assert fresh.import_tree(tar).id == fresh.resolve("@")
    tree = space.import_tar(tar)
    assert space.tree("@") == tree
    for tag in (uuid.uuid4().hex, "user/head"):
        space.tag(tag, tree)
        assert space.tree(tag) == tree
        with pytest.raises(InputError, match="cannot name a tag"):
            project.tag(tag)


def test_the_command_line_starts_a_run_from_a_bare_path_or_a_revision_with_a_slash(project, host):
    commit_all(host)
    subprocess.run(["git", "branch", "feature/x"], check=True)
    for word, ref in (("deep/config", "@:deep/config"), ("config", "@:config"), ("feature/x", "@")):
        assert snap("in", "--from", word, "--json", cwd=host).json["base"] == project.resolve(ref)
