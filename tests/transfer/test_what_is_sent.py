"""What stays out of an export, a push and a checkout."""

import stat
import tarfile

import pytest

from snapstore import InputError
from snapstore.history import refs
from snapstore.operations.snapshots import sources
from support.files import read, write
from support.processes import git, snap


def files_in(tar):
    with tarfile.open(tar) as opened:
        return {each.name.removeprefix("./"): each.mode for each in opened if each.isfile()}


def test_a_stored_tree_is_exported_and_checked_out_without_what_is_excluded(host, tmp_path):
    write(host, {"a.key": "1", "sub/b.key": "2", "sub/public.key": "3", "own": "4"})
    (host / "own").chmod(0o600)
    snap("snapshot", cwd=host)
    flags = "--exclude", "*.key", "--include", "public.key"
    snap("export", "@", *flags, "-o", tmp_path / "all.tar", cwd=host)
    assert files_in(tmp_path / "all.tar") == {"own": 0o600, "sub/public.key": 0o644}
    snap("export", "@:sub", "--exclude", "/b.key", "-o", tmp_path / "sub.tar", cwd=host)
    assert list(files_in(tmp_path / "sub.tar")) == ["public.key"]
    snap("checkout", "@", tmp_path / "copy", *flags, cwd=host)
    assert sorted(read(tmp_path / "copy")) == ["own", "sub/public.key"]
    assert stat.S_IMODE((tmp_path / "copy/own").stat().st_mode) == 0o600


def test_what_a_bundle_excludes_is_not_taken_for_deleted(host, far, tmp_path):
    write(host, {"a.key": "1", "f": "2"})
    snap("snapshot", cwd=host)
    snap("export", "@", "--exclude", "*.key", "-o", tmp_path / "tree.bundle", cwd=host)
    write(far.folder, {"a.key": "mine"})
    far.restore(far.import_tree(tmp_path / "tree.bundle").id)
    assert read(far.folder) == {"a.key": b"mine", "f": b"2"}


def test_a_bundle_says_nothing_of_what_is_in_an_excluded_folder(host, far, tmp_path):
    write(host, {"f": "", "hidden/merger": "", "hidden/.gitignore": "takeover\n"})
    (host / "hidden/merger").chmod(0o600)
    snap("snapshot", cwd=host)
    snap("export", "@", "--exclude", "hidden", "-o", tmp_path / "tree.bundle", cwd=host)
    session, id = far._session, far.import_tree(tmp_path / "tree.bundle").id
    with session.working():
        notes = session.load_notes(
            refs.rules_of(session.objects, session.project, sources.locate(session, id))
        )
    assert notes.options.exclude == (b"hidden",) and not (notes.private or b"takeover" in notes.to_blob())


def test_what_a_tar_of_changes_excludes_is_not_listed_as_deleted(project, host):
    write(host, {"a.key": "", "gone": ""})
    project.snapshot(tag="v1")
    (host / "gone").unlink()
    project.snapshot()
    assert project.export("@", since="v1", exclude=["*.key"]).deleted == ("gone",)


def test_an_exact_snapshot_refuses_to_exclude(host, tmp_path):
    write(host, {"a.key": "1"})
    snap("snapshot", "--exact", cwd=host)
    refused = snap("export", "@", "--exclude", "*.key", "-o", tmp_path / "a.tar", cwd=host, code=2)
    assert "exact snapshot" in refused.err and not (tmp_path / "a.tar").exists()


@pytest.mark.parametrize("has_git", [False, True])
def test_a_folder_that_is_sent_follows_the_rules_of_its_project(project, host, far, tmp_path, has_git):
    rules = {".gitignore": ".env\n*.log\n", ".snapignore": "./pkg/app/plan\n", "pkg/.snapignore": "*.key\n"}
    own = {".gitignore": "!kept.log\n!*.key\n", "f": "", "kept.log": ""}
    left_out = dict.fromkeys([".env", "a.log", "plan", "a.key"], "")
    write(write(host, rules) / "pkg/app", own | left_out)
    if has_git:
        git("init", cwd=host)
    app, url = host / "pkg/app", f"file://{tmp_path}/remote"
    project.push(app, url, tag="app")
    assert sorted(each.path for each in far.ls(far.pull("app", url).id)) == sorted(own)
    snap("snapshot", cwd=host)
    snap("export", "./pkg/app", "--include", ".env", "-o", tmp_path / "app.tar", cwd=host)
    assert sorted(files_in(tmp_path / "app.tar")) == sorted([*own, ".env"])


@pytest.mark.parametrize(("rules", "is_recorded"), [(".snapignore", False), (".gitignore", True)])
def test_the_rules_are_those_of_the_project_that_holds_the_folder(host, tmp_path, rules, is_recorded):
    write(host, {rules: "*.key\n", "app/a.key": "", "app/f": ""})
    if is_recorded:
        snap("snapshot", cwd=host)
    snap("export", host / "app", "-o", "app.tar", cwd=write(tmp_path / "elsewhere", {}))
    assert list(files_in(tmp_path / "elsewhere/app.tar")) == ["f"]


def test_the_home_folder_lends_no_rules(tmp_path):
    home = write(tmp_path / "home", {".gitignore": "*\n!README\n", "app/README": "", "app/f": ""})
    snap("export", "./app", "-o", tmp_path / "app.tar", cwd=home)
    assert sorted(files_in(tmp_path / "app.tar")) == ["README", "f"]


def test_an_ignored_folder_is_sent_if_it_is_named_unless_all_of_it_is_ignored(project, host, tmp_path):
    write(host, {".gitignore": "dist/\nout/*\n", "dist/a": "", "out/a": ""})
    url = f"file://{tmp_path}/remote"
    assert project.push(host / "dist", url).files == 1
    with pytest.raises(InputError, match="out is ignored"):
        project.push(host / "out", url)


def test_a_folder_is_not_sent_past_rules_of_its_project_that_cannot_be_read(project, host, tmp_path):
    write(host, {".snapignore": "plan\n".encode("utf-16"), "app/plan": ""})
    with pytest.raises(InputError, match="UTF-16"):
        project.push(host / "app", f"file://{tmp_path}/remote")


def test_an_archive_is_what_its_name_says(host, tmp_path):
    write(host, {"f": ""})
    assert "no zip" in snap("export", ".", "-o", tmp_path / "a.ZIP", cwd=host, code=2).err
    snap("export", ".", "-o", tmp_path / "a.bundle", cwd=host)
    refused = snap("diff", tmp_path / "a.bundle", ".", cwd=host, code=2)
    assert "is a bundle" in refused.err and "snap import" in refused.err
