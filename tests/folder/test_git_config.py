"""Each way of setting `core.excludesFile` gives the files that Git itself leaves out."""

import os

import pytest

from snapstore import MachineError
from support import needs
from support.files import let_clock_move, paths, write
from support.processes import git, git_selection

USUAL = "[core]\nexcludesFile = ~/usual\n"


def include_if(condition, file="more"):
    return f'[includeIf "{condition}"]\npath = {file}\n'


@pytest.fixture
def home(host, tmp_path):
    """Each file of rules ignores the file of its own name."""
    write(host, dict.fromkeys(["default", "usual", "special", "SPECIAL"], ""))
    git("init", "--initial-branch=work/a", cwd=host)
    git("remote", "add", "origin", "https://example.com/work/app", cwd=host)
    rules = {".config/git/ignore": "default\n", "usual": "usual\n", "special": "special\n"}
    more = {"more": "[core]\nexcludesFile = ~/special\nignoreCase\n", "name": "[user]\nname = Tess\n"}
    return write(tmp_path / "home", rules | more | {"nested": "[include]\npath = more\n"})


@pytest.fixture(params=["first", "newest"])
def each_git(request, monkeypatch):
    if request.param == "newest":
        monkeypatch.setenv("PATH", f"{needs.git_with_fsmonitor()}:{os.environ['PATH']}")


def recorded(project):
    project.snapshot()
    return paths(project)


@pytest.mark.usefixtures("each_git")
@pytest.mark.parametrize(
    "config",
    [
        include_if("onbranch:work/"),
        include_if("onbranch:other"),
        include_if("onbranch:work/*", "nested"),
        include_if("hasconfig:remote.*.url:https://example.com/work/**"),
        include_if("hasconfig:remote.*.url:https://example.com/other/**"),
        include_if("worktree:**/host"),
        include_if("worktree/i:**/HOST"),
        include_if("worktree:**/other"),
        include_if("unheard-of:x"),
        include_if("onbranch:work/") + USUAL,
        "excludesFile = :(optional)~/special\n",
        "excludesFile = :(optional)~/missing\n",
        "excludesFile = :(optional)../home/special\n",
        "excludesFile = %(prefix)/missing\n",
        "[include]\npath = :(optional)more\n",
    ],
)
def test_a_setting_counts_when_it_does_for_git(project, host, home, config):
    write(home, {".gitconfig": USUAL + config})
    assert recorded(project) == git_selection(host)


@pytest.mark.usefixtures("each_git")
def test_a_scan_follows_each_change_of_what_the_setting_depends_on(project, host, home, monkeypatch):
    def left_out():
        found = recorded(project)
        assert found == git_selection(host)
        return {"default", "usual", "special"} - set(found)

    write(home, {".gitconfig": USUAL + include_if("onbranch:other")})
    let_clock_move()
    assert left_out() == {"usual"}
    git("symbolic-ref", "HEAD", "refs/heads/other", cwd=host)
    assert left_out() == {"special"}
    write(host, {".git/config.worktree": "[core]\nexcludesFile = ~/.config/git/ignore\n"})
    assert left_out() == {"special"}
    git("config", "extensions.worktreeConfig", "true", cwd=host)
    assert left_out() == {"default"}
    write(home, {".gitconfig": ""})
    write(host, {".git/config.worktree": ""})
    for name, value in {"COUNT": "1", "KEY_0": "core.excludesFile", "VALUE_0": "~/usual"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    assert left_out() == {"usual"}
    monkeypatch.delenv("GIT_CONFIG_COUNT")
    assert left_out() == {"default"}
    monkeypatch.setenv("GIT_CONFIG_PARAMETERS", f"'include.path'='{home}/more'")
    assert left_out() == {"special"}


def test_a_nested_repository_has_its_own_conditions(project, host, home):
    write(home, {".gitconfig": include_if("onbranch:other")})
    git("init", "--initial-branch=main", cwd=write(host / "inner", {"special": ""}))
    let_clock_move()
    assert {"special", "inner/special"} <= set(recorded(project))
    git("symbolic-ref", "HEAD", "refs/heads/other", cwd=host / "inner")
    assert {"special", "inner/special"} & set(recorded(project)) == {"special"}


def test_without_git_a_scan_is_refused_only_if_the_answer_matters(project, host, home, monkeypatch):
    monkeypatch.setenv("PATH", str(home))
    for name, value in {"COUNT": "1", "KEY_0": "safe.directory", "VALUE_0": "*"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    write(host, {".git/config.worktree": "[core]\nsparseCheckout\n"})
    write(home, {".gitconfig": USUAL + include_if("onbranch:work/", "name")})
    assert recorded(project) == ["SPECIAL", "default", "special"]
    write(home, {".gitconfig": USUAL + include_if("onbranch:work/")})
    with pytest.raises(MachineError, match=r"only Git can tell .* cannot be started"):
        project.snapshot()


def test_a_scan_is_refused_if_git_fails(project, home):
    write(home, {".gitconfig": include_if("onbranch:work/") + "[broken\n"})
    with pytest.raises(MachineError, match="bad config line"):
        project.snapshot()
