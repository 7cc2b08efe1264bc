"""A lent path that is a link in the project."""

import os

import pytest

from snapstore import InputError
from support.files import Executable, Link, read, stats, write
from support.processes import commit_all, git, snap


def lent(run):
    return [item.path for item in run.copied_in.lent]


@pytest.mark.slow
def test_the_target_is_lent_and_the_original_never_changes(runner, host, tmp_path):
    outside = tmp_path / "elsewhere"
    pip = Executable(f"#!/bin/sh\necho new > {outside}/env/installed\n".encode())
    write(outside, {"node_modules/left": "left\n", "env/pyvenv.cfg": "", "env/bin/pip": pip})
    links = {"node_modules": Link("../elsewhere/node_modules"), ".venv": Link(f"{outside}/env")}
    write(host, {".gitignore": "node_modules\n.venv\n", **links})
    before = read(host), read(outside), stats(outside)
    script = "cat node_modules/left; echo x > node_modules/left"
    script += "; test ! -e .venv/installed; pip; cat .venv/installed"
    activated = {"PATH": f"{outside}/env/bin:{os.environ['PATH']}"}
    for _ in range(2):
        assert runner.sh(script, "--deps", env=activated).out == "left\nnew\n"
    assert (read(host), read(outside), stats(outside)) == before


def test_a_link_that_was_cloned_is_followed_only_once_its_target_is_named(project, host, tmp_path):
    target = write(tmp_path / "home/other/node_modules", {"private": "mine"})
    commit_all(write(host, {".gitignore": "node_modules\n", "node_modules": Link(str(target))}))
    assert lent(project.copy_in(deps=True)) == ["node_modules"]
    git("add", "--force", "node_modules", cwd=host)
    for asked in {"deps": True}, {"with_paths": ["node_modules"]}:
        with pytest.raises(InputError, match="may have come with the project"):
            project.copy_in(**asked)
    done = snap("in", "--dev", "--no-git", cwd=host)
    assert f"--with {target}" in done.err and not os.path.lexists(f"{done.out.strip()}/node_modules")
    there = snap("in", "--deps", "--with", target, cwd=host).out.strip()
    assert read(there)["node_modules/private"] == b"mine"


@pytest.mark.parametrize("target", ["../home/.ssh", "../home/dist", "../other/node_modules", "hidden"])
def test_a_link_of_unknown_origin_leads_to_nothing_of_the_users(project, host, tmp_path, target):
    write(tmp_path, {"other/package.json": "{}", os.path.normpath(f"host/{target}/key"): "mine"})
    write(host, {".gitignore": "node_modules\nhidden\n", "node_modules": Link(target)})
    assert lent(project.copy_in(dev=True)) == []
    words = ["node_modules", "node_modules/key", os.path.realpath(host / target)]
    for word in words:
        write(host, {".snapstore/settings.toml": f'[workspace]\nwith = ["{word}"]'})
        there = snap("in", "--trust", cwd=host).out.strip()
        assert not os.path.lexists(f"{there}/node_modules")


@pytest.mark.parametrize("target", ["..", "../home", "../store", "/proc/self"])
def test_some_targets_are_never_lent(project, host, tmp_path, target):
    write(tmp_path, {"home/key": ""})
    write(host, {".gitignore": "data\n", "data": Link(target)})
    with pytest.raises(InputError, match="cannot be lent"):
        project.copy_in(with_paths=["data"])


def test_a_typed_link_gives_a_copy_unless_the_workspace_has_its_target(project, host, tmp_path):
    write(tmp_path, {"shared/env": "A=1"})
    links = {"l-env": Link("../shared/env"), "l-src": Link(f"{host}/src"), "l-gone": Link("nowhere")}
    write(host, {".gitignore": "l-*\n", "src/a": "", **links})
    there = project.copy_in(with_paths=list(links)).workspace
    assert [read(there)[name] for name in links] == [b"A=1", Link(f"{there}/src"), Link("nowhere")]


@pytest.mark.slow
@pytest.mark.parametrize("rules", ["node_modules/\n", ""])
def test_a_link_that_no_rule_ignores_is_lent_or_left_out_at_any_depth(runner, host, tmp_path, rules):
    outside = write(tmp_path / "elsewhere", {"node_modules/left": "left\n"})
    links = {"node_modules": Link("../elsewhere/node_modules")}
    links["web/node_modules"] = Link(f"{outside}/node_modules")
    write(host, {".gitignore": rules, "web/app": "", **links})
    before = read(host), read(outside)
    script = (
        "for m in node_modules web/node_modules; do cat $m/left || :; mkdir -p $m; echo x > $m/left; done"
    )
    assert runner.sh(script, "--deps", "--yes").out == "left\nleft\n"
    assert runner.sh(script, "--yes").out == ""
    assert (read(host), read(outside)) == before


def test_other_links_stay_in_the_tree(project, host, tmp_path):
    write(tmp_path, {"elsewhere/file": ""})
    links = {"build": Link(f"{tmp_path}/elsewhere"), "vendor": Link("third_party")}
    write(host, {".gitignore": "vendor/\n", "third_party/a": "", **links})
    there = read(project.copy_in(deps=True).workspace)
    assert {name: there[name] for name in links} == links


@pytest.mark.usefixtures("local_provider")
def test_a_tracked_link_to_dependencies_is_not_written_through(host, tmp_path):
    target = write(tmp_path / "elsewhere/node_modules", {"left": ""})
    commit_all(write(host, {"web/node_modules": Link(str(target))}))
    done = snap("run", "--", "touch", "web/node_modules/new", cwd=host, code=125)
    assert "web/node_modules" in done.err and os.listdir(target) == ["left"]
