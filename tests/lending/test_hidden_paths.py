"""Hidden paths in lent folders and in Git."""

import pytest

from snapstore import Store
from snapstore.git import history_search
from snapstore.operations.runs import hidden_history
from support import needs
from support.files import read, write
from support.git_runs import says
from support.processes import commit_all, git, snap

PACKAGES = {
    "node_modules/pkg/dist/index.js": "",
    "node_modules/pkg/node_modules/inner/index.js": "",
    "node_modules/pkg/key.pem": "private",
}


def has_git(project, **options):
    return ".git" in [item.path for item in project.copy_in(dev=True, **options).copied_in.lent]


def test_a_rule_that_names_a_tools_folder_masks_nothing(runner, host):
    write(host, PACKAGES | {".snapignore": "node_modules\ndist/\n", ".cursorignore": "**/dist/**\n*.pem\n"})
    done = runner.sh("find node_modules -type f | sort", "--deps")
    assert done.out.split() == list(PACKAGES)[:2] and "lack node_modules/pkg/key.pem" in done.err
    assert runner.sh("cat node_modules/pkg/key.pem", "--deps", "--with", "node_modules/pkg/key.pem").out


def test_a_mask_holds_for_each_command_and_the_run_can_write_there(runner, host):
    write(host, {f"web/{path}": text for path, text in PACKAGES.items()})
    write(host, {".gitignore": "node_modules\n", ".snapignore": "*.pem\n", "web/a": ""})
    before, key = read(host), "web/node_modules/pkg/key.pem"
    runner.sh("mv web old; mkdir -p web/node_modules", "--deps", "--keep", "--name", "r")
    runner.snap("exec", "r", "--", "sh", "-ec", f"test ! -e {key}; mkdir -p ${{0%/*}}; echo own > $0", key)
    assert runner.snap("exec", "r", "--", "cat", key).out == "own\n" and read(host) == before


def test_a_reflinked_folder_is_masked(tmp_path):
    with needs.reflinking_file_system(tmp_path / "disk") as disk, Store.open(disk / "store") as store:
        host = write(disk / "host", PACKAGES | {".snapignore": "node_modules\n*.pem\n"})
        run = store.project(host).copy_in(deps=True)
        assert [item.how for item in run.copied_in.lent] == ["reflink"]
        assert sorted(path.name for path in run.workspace.glob("node_modules/pkg/*")) == [
            "dist",
            "node_modules",
        ]


def test_what_lies_in_a_hidden_folder_or_is_tracked_is_not_lent(project, host):
    commit_all(write(host, {".gitignore": "node_modules\n", "vendor/ours.c": "", "private/a": ""}))
    write(host, {"private/node_modules/x": "", "node_modules/x": "", ".cursorignore": "private\nvendor\n"})
    assert [item.path for item in project.copy_in(deps=True).copied_in.lent] == ["node_modules"]


@pytest.mark.parametrize("flags", [[], ["--from", "HEAD"]])
@pytest.mark.parametrize("rules", [".snapignore", ".cursorignore"])
def test_dev_goes_on_without_git_and_still_delivers_a_branch(host, flags, rules):
    commit_all(write(host, {"a": "1\n", "private": "private\n", rules: "private\n"}))
    script = "test ! -e .git -a ! -e private; echo 2 > a"
    done = snap("run", "--dev", *flags, "--branch", "fix", "--", "sh", "-ec", script, cwd=host)
    assert "no Git repository: it holds private" in done.err
    assert says(host, "diff --name-status HEAD fix") == "M\ta"
    done = snap("run", "--dev", "--git", *flags, "--", "git", "status", "--porcelain", cwd=host)
    assert done.out == "" and "history holds private" in done.err


def test_the_search_goes_on_from_the_last_one_and_notices_a_purge(project, host, monkeypatch):
    commit_all(write(host, {".snapignore": "private\n"}))
    commit_all(write(host, {"old": "old"}))
    compared, real = [], history_search.git

    def counting(folder, *arguments, **options):
        compared.extend(options["input"].split() if arguments[0] == "diff-tree" else [])
        return real(folder, *arguments, **options)

    monkeypatch.setattr(history_search, "git", counting)
    assert has_git(project) and has_git(project) and len(compared) == 2
    commit_all(write(host, {"sub/private": "private"}))
    assert not has_git(project) and len(compared) == 3
    git("reset", "-q", "--hard", "HEAD^", cwd=host)
    assert not has_git(project)
    git("reflog", "expire", "--expire=now", "--all", cwd=host)
    git("gc", "-q", "--prune=now", cwd=host)
    assert has_git(project) and not has_git(project, exclude=["old"]) and has_git(project)


def test_an_unfinished_search_proves_nothing(project, host, monkeypatch):
    commit_all(write(host, {".snapignore": "private\n", "private": "private"}))
    git("rm", "-q", "private", cwd=host)
    commit_all(host, "remove")
    monkeypatch.setattr(hidden_history, "_SECONDS_FOR_A_WARNING", 0)
    assert "may show" in project.copy_in(git=True).copied_in.warnings[0]
    assert not has_git(project)


def test_a_history_that_cannot_be_searched_is_not_lent(project, host):
    commit_all(write(host, {".snapignore": "private\n"}))
    tree = says(host, "rev-parse HEAD^{tree}")
    commit_all(write(host, {"a": ""}))
    (host / ".git/objects" / tree[:2] / tree[2:]).unlink()
    assert not has_git(project)


@pytest.mark.parametrize("kind", ["tree:0", "blob:none"])
def test_a_partial_clone_keeps_git_unless_it_has_the_content(store, host, tmp_path, kind):
    commit_all(write(host, {"gone": "gone", "here": "here"}))
    git("rm", "-q", "gone", cwd=host)
    commit_all(host, "remove")
    git("config", "uploadpack.allowFilter", "true", cwd=host)
    git("clone", "-q", f"--filter={kind}", host.as_uri(), "clone", cwd=tmp_path)
    clone = store.project(tmp_path / "clone")
    assert has_git(clone, exclude=["gone"]) and not has_git(clone, exclude=["here"])


def test_a_subfolder_and_a_nested_repository_are_searched(store, host):
    commit_all(write(host, {"app [1]/keys/a": "a", "app [1]/b": "", "other/c": "c"}))
    commit_all(write(host / "app [1]/lib", {"d/e": "e", "f": ""}))
    project = store.project(host / "app [1]")
    assert has_git(project, exclude=["c"])
    assert not has_git(project, exclude=["/keys/a"]) and not has_git(project, exclude=["lib/d/e"])


@pytest.mark.parametrize(
    ("path", "old", "is_lent"),
    [
        (".env", "KEY=1\n", False),
        (".env", "", True),
        (".npmrc", "_auth=1\n", False),
        (".npmrc", "fund=false\n", True),
    ],
)
def test_an_older_version_of_a_secret_costs_git_if_it_is_a_secret_too(project, host, path, old, is_lent):
    commit_all(write(host, {path: old, "a": ""}))
    git("rm", "-q", "--cached", path, cwd=host)
    git("commit", "-qm", "remove", cwd=host)
    write(host, {path: old + "_authToken=2\n"})
    assert has_git(project) == is_lent


def test_a_copy_of_the_template_does_not_cost_git(project, host):
    commit_all(write(host, {".env.example": "example"}))
    write(host, {".env": "example"})
    assert has_git(project)


def test_an_env_file_that_a_build_has_copied_is_masked(runner, host):
    built = [".next/.env.example", ".next/standalone/.env", ".next/standalone/server.js"]
    write(host, {".gitignore": ".next\n", **dict.fromkeys(built, "made")})
    look = "find .next -type f | LC_ALL=C sort"
    done = runner.sh(look, "--deps")
    assert done.out.split() == built[::2] and f"lack {built[1]}" in done.err
    assert runner.sh(look, "--deps", "--with", built[1]).out.split() == built


@pytest.mark.parametrize("flag", ["--with", "--include"])
def test_build_output_of_a_run_with_a_secret_reaches_only_runs_with_that_secret(runner, host, flag):
    write(host, {".gitignore": "dist\n.env\n", ".env": "MARK"})
    runner.sh("mkdir dist; cp .env dist/bundle.js", flag, ".env")
    assert runner.sh("cat dist/bundle.js", flag, ".env").out == "MARK"
    assert "reused" in runner.sh("test ! -e dist").err


@pytest.mark.parametrize("keep", [[], ["--keep"]])
@pytest.mark.parametrize("script", ["git add -A", "git add -A; git commit -qm all"])
def test_a_follow_up_lacks_what_the_run_gave_to_git_before_it_was_hidden(host, keep, script):
    commit_all(write(host, {"a": ""}))
    write(host, {"notes": "MARK"})
    snap("run", "--dev", "--name", "r", *keep, "--", "sh", "-ec", script, cwd=host)
    write(host, {".snapignore": "notes\n"})
    search = "cat *; test ! -e .git || git cat-file --batch-all-objects --batch"
    assert "MARK" not in snap("run", "--continue", "r", "--", "sh", "-c", search, cwd=host).out


@pytest.mark.parametrize("rule", ["/node_modules/pkg/key.pem", "/kept/node_modules/pkg/key.pem"])
def test_a_linked_folder_is_masked_under_either_name(project, host, rule):
    write(host, {f"kept/{path}": text for path, text in PACKAGES.items()})
    write(host, {".gitignore": "node_modules\n/kept\n", ".snapignore": rule})
    (host / "node_modules").symlink_to("kept/node_modules")
    package = project.copy_in(with_paths=["node_modules"]).workspace / "node_modules/pkg"
    assert sorted(path.name for path in package.iterdir()) == ["dist", "node_modules"]
