"""A private repository that is damaged or hostile: a clear error, nothing run, and the user's stays sound."""

import pytest

from support import needs
from support.files import read, write
from support.git_runs import conflicts, run, says, subjects
from support.processes import commit_all, snap

pytestmark = pytest.mark.slow

COMMIT = """echo new > b; git commit -qam Own; blob=$(git rev-parse HEAD:b)
    loose=.git/objects/$(echo $blob | sed 's,..,&/,')"""
TREE = """tree=$( {} | git hash-object -w -t tree --literally --stdin)
    git update-ref refs/heads/odd $(git commit-tree -m Odd $tree)"""
ENTRY = "(printf '100644 {}\\0'; head -c 20 /dev/zero | tr '\\0' x)"

DAMAGE = {
    "garbage in an object": ("rm -f $loose; echo garbage > $loose", "corrupt|inflate|unable"),
    "a missing object": ("rm -f $loose", "unable to read|missing|bad"),
    "another object's content": (
        "o=$(echo z | git hash-object -w --stdin | sed 's,..,&/,'); cp -f .git/objects/$o $loose",
        "did not receive",
    ),
    "a pipe for an object": ("rm -f $loose; mkfifo $loose", "not a regular file"),
    "a link for an object": ("rm -f $loose; ln -s /etc/hostname $loose", "not a regular file"),
    "a link for the refs": ("rm -r .git/refs; ln -s /etc .git/refs", "Not a directory|symbolic links"),
    "a bad ref name": ("git rev-parse HEAD > '.git/refs/heads/a b'", "not a valid name"),
    "a ref name that climbs": (
        'echo "$(git rev-parse HEAD) refs/../../config" >> .git/packed-refs',
        "not a valid name",
    ),
    "an escape in a ref name": (
        "git rev-parse HEAD > \"$(printf '.git/refs/heads/\\033[2J')\"",
        "not a valid name",
    ),
    "a ref to nothing": ("printf '%040d\\n' 1 > .git/refs/heads/odd", "bad object"),
    "a branch at a blob": ("echo $blob > .git/refs/heads/odd", "names no commit"),
    "an option for a HEAD": ("echo --output=x > .git/HEAD", "HEAD names no commit"),
    "a HEAD in a circle": ("echo 'ref: refs/heads/main' > .git/refs/heads/main", "circle"),
    "a tree with .git": (TREE.format(ENTRY.format(".git")), "unable to read|hasDotgit"),
    "a tree with ..": (
        "t=$(git rev-parse HEAD^{tree}); "
        + TREE.format("(printf '40000 ..\\0'; echo $t | sed 's/../\\\\\\\\x&/g' | xargs /usr/bin/printf)"),
        "hasDotdot",
    ),
    "a pointer elsewhere": ("mv .git .old; echo gitdir: /etc > .git; rm -rf .old", "leads elsewhere"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_named_and_keeps_the_sandbox(repo, damage, cause):
    before = read(repo)
    done = run(repo, f"{COMMIT}; {damage}", "--branch", "x", "--name", "job", "--json", code=4)
    [skipped] = done.json["skipped"]
    assert skipped["path"] == ".git" and any(part in skipped["detail"] for part in cause.split("|")), skipped
    assert "\x1b" not in done.err and snap("ps", "--json", cwd=repo).json["runs"][0]["has_sandbox"]
    assert "its Git work is not stored" in snap("apply", "--branch", "x", cwd=repo, code=2).err
    assert conflicts(snap("apply", "--yes", "--json", cwd=repo, code=3)) == {("left_history", ".")}
    assert read(repo) == before


def test_a_command_can_repair_it(repo):
    run(repo, f"{COMMIT}; {DAMAGE['a bad ref name'][0]}", "--name", "job", code=4)
    snap("exec", "job", "--branch", "x", "--", "rm", ".git/refs/heads/a b", cwd=repo)
    assert subjects(repo, "x") == ["Own", "first"] and says(repo, "fsck --no-dangling") == ""


def test_hooks_and_settings_start_nothing_outside_the_sandbox(repo, tmp_path):
    needs.bubblewrap()
    trap = f"touch {tmp_path}/escaped"
    keys = """core.fsmonitor core.pager core.sshCommand core.editor core.alternateRefsCommand gpg.program \
        uploadpack.packObjectsHook filter.x.clean filter.x.smudge diff.external merge.x.driver"""
    hooks = "reference-transaction post-index-change post-checkout pre-auto-gc post-commit"
    script = f"""echo '* filter=x merge=x diff=x' > .gitattributes; git add -A; {COMMIT}; echo left > a
        git branch -- '$(id);x'; git rev-parse HEAD > .git/refs/heads/--upload-pack=x; mkdir .git/hooks
        for hook in {hooks}; do printf '#!/bin/sh\\n{trap}' > .git/hooks/$hook; done; chmod +x .git/hooks/*
        for key in {keys}; do git config $key '{trap}'; done"""
    run(repo, script, "--name", "job", "--keep")
    settings = {
        name: content for name, content in read(repo / ".git").items() if name.startswith(("config", "hooks"))
    }
    commit_all(write(repo, {"mine": ""}), "Mine")
    run(repo, "true", "--continue", "job", "--branch", "x")
    snap("apply", "--branch", "y", "--ref=--upload-pack=x", cwd=repo)
    snap("apply", "--yes", cwd=repo)
    assert not (tmp_path / "escaped").exists() and says(repo, "fsck --no-dangling") == ""
    assert settings.items() <= read(repo / ".git").items()


def test_alternates_that_the_command_wrote_bring_in_no_other_repository(repo, tmp_path):
    other = commit_all(write(tmp_path / "other", {"secret": "secret"}))
    script = f"""echo {other}/.git/objects >> .git/objects/info/alternates
        echo {says(other, "rev-parse HEAD")} > .git/refs/heads/stolen"""
    assert "bad object" in run(repo, script, code=4).err


def test_links_in_a_kept_repository_do_not_lead_a_follow_up_outside(repo, tmp_path):
    outside = write(tmp_path / "outside", {"index": "mine", "packed-refs": "mine"})
    links = (
        f"rm .git/index; ln -s {outside}/index .git/index; ln -s {outside}/packed-refs .git/packed-refs.lock"
    )
    run(repo, f"{COMMIT}; {links}; ln -s {outside} .git/filtered", "--name", "job", "--keep")
    commit_all(write(repo, {"mine": ""}), "Mine")
    assert run(repo, "git status --porcelain", "--continue", "job").out == ""
    assert read(outside) == {"index": b"mine", "packed-refs": b"mine"}
