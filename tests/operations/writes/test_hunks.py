"""Applying some hunks, letting one side win, and following a move."""

import random
import re

import pytest

from snapstore import ConflictError, InputError
from support.files import Executable, changes, read, write
from support.processes import git
from support.sampling import sample

TEXT = "".join(f"line {number}\n" for number in range(40))


def staged(project, files, removed=()):
    run = project.copy_in()
    for path in removed:
        (run.workspace / path).unlink()
    write(run.workspace, files)
    run.copy_out(allow_empty=True)
    return run


def edited(text, *numbers, to="run"):
    for number in numbers:
        text = text.replace(f"line {number}\n", f"{to} {number}\n")
    return text


def hunk_ids(run, **options):
    return [hunk.id for change in run.diff() for hunk in change.hunks(**options)]


def two_versions(rng):
    end = rng.choice(["\n", "\r\n"])
    old = [f"{rng.choice([number, number, 'same'])}{end}" for number in range(rng.randint(1, 80))]
    new = list(old)
    for _ in range(rng.randint(1, 6)):
        at = rng.choice([0, len(new), rng.randint(0, len(new)), rng.randint(0, len(new))])
        new[at : at + rng.randint(0, 2)] = [
            f"new {rng.random()}{rng.choice([end, end, chr(10)])}"
        ] * rng.randint(0, 2)
    return ["".join(lines).encode()[: rng.choice([None, None, -len(end)])] for lines in (old, new)]


@pytest.mark.parametrize("seed", sample(range(40), 8))
def test_any_subset_is_what_git_applies_and_the_rest_gives_the_result(project, host, tmp_path, seed):
    rng = random.Random(seed)
    versions = {name: two_versions(rng) for name in ("a", "d/b")}
    before = read(write(host, {name: old for name, (old, _) in versions.items()}))
    run = staged(project, {name: new for name, (_, new) in versions.items()})
    chosen, rest, patch = [], [], b""
    for change in run.diff():
        head, *texts = re.split(rb"(?m)^(?=@@ )", b"".join(change.patch()))
        taken = []
        for hunk, text in zip(change.hunks(), texts, strict=True):
            is_taken = rng.random() < 0.5
            (chosen if is_taken else rest).append(hunk.id)
            taken += [text] * is_taken
        patch += head + b"".join(taken) if taken else b""
    twin = write(tmp_path / "twin", before)
    if patch:
        git("apply", "--whitespace=nowarn", "-", cwd=twin, input=patch)

    run.apply(hunks=chosen)
    assert read(host) == read(twin)
    if rest:
        run.apply(hunks=rest if seed % 2 else None)
        assert read(host) == read(run.workspace) and run.state == "applied"
        run.undo()
        assert read(host) == read(twin)
    if chosen:
        run.undo()
    assert read(host) == before and sorted(hunk_ids(run)) == sorted(chosen + rest)


def test_an_id_of_another_result_or_of_an_applied_hunk_is_refused(project, host):
    write(host, {"f": TEXT})
    run = staged(project, {"f": edited(TEXT, 1, 30)})
    old_ids = hunk_ids(run)
    write(run.workspace, {"other": "1"})
    run.copy_out()
    first = hunk_ids(run)[0]
    run.apply(hunks=[first])
    for id in (old_ids[1], first, "nonsense", first.replace("-1-2", "-1-31"), ""):
        with pytest.raises(ConflictError, match="not among the staged"):
            run.apply(hunks=[hunk_ids(run)[0], id])
    assert run.apply(hunks=[]).applied == () and read(host) == {"f": edited(TEXT, 1).encode()}


def test_a_hunk_without_context_is_a_part_of_the_usual_one(project, host):
    write(host, {"f": TEXT})
    run = staged(project, {"f": edited(TEXT, 10, 12)})
    assert len(hunk_ids(run)) == 1
    run.apply(hunks=hunk_ids(run, context=0)[1:])
    assert (host / "f").read_text() == edited(TEXT, 12)


def test_whole_changes_are_chosen_by_their_ids_and_protected_ones_stay_protected(project, host):
    write(host, {"d/one": "1", "d/two": "2", "tool": "x"})
    run = staged(
        project, {"image": b"\0", "tool": Executable(b"x"), ".vscode/tasks.json": "{}"}, ["d/one", "d/two"]
    )
    (run.workspace / "d").rmdir()
    run.copy_out()
    ids = {change.path: change.id for change in run.diff()}
    applied = run.apply(hunks=[ids["image"], ids["d/one"], ids[".vscode/tasks.json"]])
    assert [item.reason for item in applied.skipped] == ["protected"]
    assert read(host) == {"d/two": b"2", "tool": b"x", "image": b"\0"}
    run.apply(hunks=[ids["d/two"], ids["tool"]])
    assert read(host) == {"tool": Executable(b"x"), "image": b"\0"}
    assert changes(run.diff()) == [("added", ".vscode/tasks.json")]


def test_a_hunk_is_merged_with_the_users_edit_and_moves_with_its_file(project, host):
    write(host, {"f": TEXT})
    run = staged(project, {"g": edited(TEXT, 1, 30)}, ["f"])
    write(host, {"f": edited(TEXT, 15, to="mine")})
    (change,) = run.diff(renames=True)
    run.apply(hunks=[next(change.hunks()).id], merge=True)
    assert read(host) == {"g": edited(edited(TEXT, 1), 15, to="mine").encode()}
    run.apply(merge=True)
    assert read(host) == {"g": edited(edited(TEXT, 1, 30), 15, to="mine").encode()}


@pytest.mark.parametrize("winner", ["ours", "theirs"])
def test_one_side_wins_every_conflict_and_undo_takes_that_back(project, host, winner):
    write(host, {"both": "0", "gone here": "0", "gone there": "0", "calm": "0"})
    run = staged(project, {"both": "run", "gone here": "run", "added": "run", "calm": "run"}, ["gone there"])
    (host / "gone here").unlink()
    mine = read(write(host, {"both": "mine", "gone there": "mine", "added": "mine"}))
    outcome = run.apply(on_conflict=winner)
    assert (len(outcome.resolved), outcome.conflicts, run.state) == (4, (), "applied")
    assert read(host) == ({**mine, "calm": b"run"} if winner == "ours" else read(run.workspace))
    run.undo()
    assert read(host) == mine and run.info().pending == 5


def test_theirs_never_replaces_a_folder(project, host):
    run = staged(project, {"name": "file"})
    write(host, {"name/mine": "1"})
    assert [conflict.reason for conflict in run.apply(on_conflict="theirs").conflicts] == ["in_the_way"]
    assert read(host) == {"name/mine": b"1"}


def test_a_merge_follows_a_move_and_a_conflict_names_it(project, host):
    write(host, {"old": TEXT})
    run = staged(project, {"d/new": edited(TEXT, 1)}, ["old"])
    mine = read(write(host, {"old": edited(TEXT, 30, to="mine")}))
    (host / "old").chmod(0o600)
    with pytest.raises(ConflictError) as raised:
        run.apply()
    assert [(item.path, item.moved_to) for item in raised.value.conflicts] == [("old", "d/new")]
    assert [item.path for item in run.apply(merge=True).merged] == ["d/new"] and run.state == "applied"
    assert read(host) == {"d/new": edited(edited(TEXT, 1), 30, to="mine").encode()}
    assert (host / "d/new").stat().st_mode & 0o777 == 0o600
    run.undo()
    assert read(host) == mine

    write(host, {"d": "in the way"})
    run.apply(merge=True, on_conflict="skip")
    assert read(host)["old"] == mine["old"]
    (host / "d").unlink()
    write(host, {"old": edited(TEXT, 1, to="mine")})
    assert [(item.path, item.reason) for item in run.apply(on_conflict="markers").conflicts] == [
        ("d/new", "marked")
    ]
    assert "mine 1" in (host / "d/new").read_text() and not (host / "old").exists()


def test_a_move_that_conflicts_is_made_whole_or_not_at_all_and_a_follow_up_follows_it(project, host):
    write(host, {"old": TEXT, "other": ""})
    run = staged(project, {"new": edited(TEXT, 1)}, ["old"])
    mine = read(write(host, {"old": edited(TEXT, 30, to="mine")}))
    for way, pending in (("skip", 2), ("ours", 0)):
        run.apply(on_conflict=way)
        assert (read(host), run.info().pending) == (mine, pending)
    run.undo()
    project.copy_in(continue_run=run.name)
    assert read(run.workspace) == {"new": edited(edited(TEXT, 1), 30, to="mine").encode(), "other": b""}


def test_theirs_is_refused_where_it_would_drop_edits_unseen_or_for_good(project, host):
    write(host, {"f": TEXT})
    run = staged(project, {"f": edited(TEXT, 1, 30)})
    mine = read(write(host, {"f": edited(TEXT, 15, to="mine")}))
    with pytest.raises(InputError, match="only some hunks"):
        run.apply(hunks=hunk_ids(run)[:1], on_conflict="theirs")
    assert read(host) == mine
    run.apply(hunks=hunk_ids(run), on_conflict="theirs")
    write(host, {"f": "later"})
    with pytest.raises(InputError, match="not a way to handle conflicts"):
        run.undo(on_conflict="theirs")
